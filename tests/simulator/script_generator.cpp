// The script that a seed gives to each epoch.
#include <algorithm>

#include "simulator/scenario.hpp"

namespace tutti::simulator {
namespace {

class ScriptGenerator {
 public:
  ScriptGenerator(const Scenario& scenario, int epoch, int members)
      : random_(mix(scenario.seed, epoch)),
        chunk_bytes_(static_cast<int>(scenario.hardware.geometry.chunk_bytes)),
        members_(members),
        is_lopsided_(scenario.is_lopsided) {}

  Script write() && {
    script_.groups.emplace_back(members_);
    std::iota(script_.groups[0].begin(), script_.groups[0].end(), 0);
    for (int left = random_.below(3); left > 0; --left) {
      script_.groups.push_back(random_.sample(random_.between(1, members_), members_));
    }
    script_.first_scope = static_cast<int>(script_.groups.size());
    const bool is_long = members_ <= most_ranks_for_long_scripts;
    const int bursts = random_.between(1, is_long ? 3 : 2);
    misuse_burst_ = random_.one_in(3) ? random_.below(bursts) : -1;
    for (; script_.bursts < bursts; ++script_.bursts) {
      const bool is_flood = is_long && random_.one_in(20);
      add_burst(is_flood ? 20 : random_.between(1, is_long ? 4 : 2), is_flood);
    }
    return std::move(script_);
  }

 private:
  using enum Verb;

  [[nodiscard]] int size_of(const Step& step) const { return static_cast<int>(script_.groups[step.group].size()); }

  Verb draw_verb(Verb first, Verb last) {
    return static_cast<Verb>(random_.between(static_cast<int>(first), static_cast<int>(last)));
  }

  Form draw_form(Verb verb) {
    using enum Form;
    switch (verb) {
      case all_reduce:
      case reduce:
      case reduce_scatter: return random_.pick({in_place, in_place, functional});
      case broadcast: return random_.pick({in_place, functional, object});
      case all_gather: return random_.pick({in_place, functional, dynamic, object});
      case gather:
      case scatter: return random_.pick({in_place, object});
      case all_to_all: return random_.pick({in_place, functional, dynamic});
      case permute: return functional;
      case send:
      case recv: return random_.pick({in_place, in_place, dynamic, object});
      default: return in_place;
    }
  }

  /// Draws a step's count. A call on one whole tensor is sometimes long enough for the hierarchical schedules to slice
  /// it, and one in a small group for its parts to be lent.
  std::int64_t draw_count(const Step& step) {
    if (members_ > most_ranks_for_dense_calls) return random_.below(8);
    if (step.is_whole() && chunk_bytes_ >= 4096 && random_.one_in(8)) return random_.between(8000, 40000);
    if (size_of(step) <= 4 && chunk_bytes_ >= 4096 && random_.one_in(16)) return random_.between(8000, 12000);
    const int few_chunks = std::min(chunk_bytes_ * 2, 2048) / (step.is_whole() ? 1 : (size_of(step) + 1) / 2);
    return random_.below(random_.pick({2, 20, few_chunks + 1, few_chunks + 1}));
  }

  /// Gives the step a form of `verb`, and takes away what that form cannot have.
  void set_verb(Step& step, Verb verb) {
    const bool is_huge = members_ > most_ranks_for_dense_calls;
    if (is_huge && verb != send && verb != recv && (verb == monitored_barrier || verb > broadcast)) {
      verb = random_.pick({barrier, all_reduce, reduce, broadcast});
    }
    step.verb = verb;
    step.form = is_huge ? Form::in_place : draw_form(verb);
    if (step.form == Form::functional && verb == reduce) step.op = ReduceOp::sum;
    if (step.is(monitored_barrier, split)) step.key = 0;
  }

  int draw_group() {
    if (burst_scopes_ > 0 && !random_.one_in(3))
      return static_cast<int>(script_.groups.size()) - 1 - random_.below(burst_scopes_);
    return random_.one_in(2) ? 0 : random_.below(script_.first_scope);
  }

  Step draw_step(Verb verb) {
    Step step{.group = draw_group(), .burst = script_.bursts};
    step.dtype = random_.one_in(4) ? DType::bf16 : DType::f32;
    step.op = random_.pick({ReduceOp::sum, ReduceOp::sum, ReduceOp::avg, ReduceOp::max});
    step.key = random_.one_in(3) ? random_.between(1, 2) : 0;
    set_verb(step, verb);
    step.count = draw_count(step);
    step.root = random_.below(size_of(step));
    step.destination = random_.below(size_of(step));
    step.salt = random_.bits();
    const bool takes_splits =
        step.verb == all_to_all || (step.is(all_gather, reduce_scatter) && step.form == Form::in_place);
    step.is_uneven = (takes_splits && random_.one_in(2)) || (step.has_dynamic_sizes() && !step.is_whole());
    step.is_mapped = step.count >= 2048 && random_.one_in(2);
    return step;
  }

  /// Makes `step` coalesced if it may be. Its two calls then have one outcome, which would not tell the checker how
  /// many calls with key 0 have succeeded.
  static void try_to_coalesce(Step& step) {
    const bool has_form =
        step.is(all_reduce, all_gather, reduce_scatter) || (step.verb == broadcast && step.form == Form::in_place);
    step.is_coalesced = has_form && step.key != 0 && !step.is_uneven && !step.has_dynamic_sizes();
  }

  /// How many elements the result of step `index` has, if every rank gets as many and a call may take them as input.
  [[nodiscard]] std::optional<std::int64_t> result_count(int index) const {
    const Step& step = script_.steps[index];
    const bool is_taken = std::ranges::count(script_.steps, index, &Step::producer) > 0;
    const bool gives_tensor = step.verb >= all_reduce && step.verb <= permute && step.verb != gather;
    if (!gives_tensor || is_taken || step.is_uneven || step.is_coalesced || step.has_dynamic_sizes())
      return std::nullopt;
    if (step.burst != script_.bursts || index == script_.misuse.step) return std::nullopt;
    return step.count * (step.collects() ? size_of(step) : 1);
  }

  void try_to_chain(Step& step) {
    constexpr std::int64_t longest_input = 40000;
    if (script_.steps.empty() || step.form == Form::object || step.verb <= barrier || step.verb == split) return;
    const int index =
        static_cast<int>(script_.steps.size()) - 1 - random_.below(std::min<std::size_t>(script_.steps.size(), 2));
    const std::optional<std::int64_t> count = result_count(index);
    const Step& producer = script_.steps[index];
    Step chained = step;
    // A failed input fails its consumer's group, which would hide what the checker expects of a misuse there.
    if (producer.group != 0 || misuse_burst_ >= 0) chained.group = producer.group;
    const int size = size_of(chained);
    if (!count || *count * (step.collects() ? size : 1) > longest_input) return;
    if (step.has_part_for_each() && *count % size != 0) return;
    chained.producer = index;
    chained.count = step.has_part_for_each() ? *count / size : *count;
    chained.dtype = producer.dtype;
    chained.root %= size;
    chained.destination %= size;
    chained.is_uneven = false;
    step = chained;
  }

  void add_call(bool is_short) {
    Step step = draw_step(random_.one_in(5) ? all_reduce : draw_verb(monitored_barrier, recv));
    if (is_short) step.count %= 50;
    if (random_.one_in(2)) try_to_chain(step);
    if (step.producer < 0 && random_.one_in(3)) try_to_coalesce(step);
    if (!step.is_message()) return script_.steps.push_back(step);
    // A receive from any source has a tag of its own, or it could rightly take another's message. It does not wait
    // for its own rank to send once all others have left.
    step.is_from_any = random_.one_in(3) && step.root != step.destination;
    step.key = step.is_from_any ? 100 + script_.steps.size() : step.key + (3 * script_.bursts);
    for (const Verb half : {send, recv}) {
      step.verb = half;
      script_.steps.push_back(step);
    }
  }

  /// Adds a call that is cut into a piece for each local leader of the fullest host.
  void add_call_of_many_flows() {
    Step step = draw_step(random_.one_in(8) ? random_.pick({all_reduce, reduce}) : broadcast);
    if (step.verb == broadcast && !random_.one_in(4)) step.form = Form::object;
    step.group = 0;
    step.root = random_.below(members_);
    // An object is cut as bytes, and so needs a quarter of the floats.
    step.count = random_.between(100'000, 170'000) / (step.form == Form::object ? 4 : 1);
    script_.steps.push_back(step);
  }

  void add_burst(int calls, bool are_short) {
    using enum Misuse::Kind;
    const Misuse::Kind misuse =
        script_.bursts != misuse_burst_
            ? none
            : random_.pick({mismatch, mismatch, absence, absence, abort, early_close, early_shrink});
    burst_scopes_ = random_.pick({0, 0, 0, 1, 3});
    script_.groups.insert(script_.groups.end(), burst_scopes_, std::vector(script_.groups[0]));
    if (misuse == absence) return add_misuse(misuse);
    if (is_lopsided_ && random_.one_in(2)) add_call_of_many_flows();
    const int place = random_.below(calls);
    for (int call = 0; call < calls; ++call) {
      if (misuse != none && call == place) add_misuse(misuse);
      add_call(are_short);
    }
  }

  Step vary(Step step) {
    const int field = random_.below(7);
    const bool has_tensors = !step.is(barrier, split) && step.form != Form::object;
    if (field == 0 && has_tensors && !step.has_dynamic_sizes() && step.verb != permute) {
      step.count = (step.count * random_.between(1, 2)) + 1;
    } else if (field == 1 && has_tensors) {
      step.dtype = step.dtype == DType::f32 ? DType::bf16 : DType::f32;
    } else if (field == 2 && step.is(reduce, broadcast, gather, scatter)) {
      step.root = (step.root + 1) % size_of(step);
    } else if (field == 3 &&
               (step.is(all_reduce, reduce_scatter) || (step.verb == reduce && step.form == Form::in_place))) {
      step.op = step.op == ReduceOp::sum ? ReduceOp::max : ReduceOp::sum;
    } else if (field == 4 && step.has_dynamic_sizes()) {
      step.form = Form::in_place;
    } else if (field == 5) {
      step.follows_refusal = true;
    } else {
      step.count %= 500;
      // A permute is an all_to_all to the world.
      const auto kind_of = [](Verb verb) { return verb == permute ? all_to_all : verb; };
      for (const Verb own = step.verb; kind_of(step.verb) == kind_of(own);) set_verb(step, draw_verb(barrier, permute));
    }
    return step;
  }

  [[nodiscard]] bool can_follow(const Step& last) const {
    return !last.is_message() && (last.burst == script_.bursts || !script_.is_scope(last.group));
  }

  void add_misuse(Misuse::Kind kind) {
    using enum Misuse::Kind;
    const bool is_monitored = kind == absence && random_.one_in(2);
    Step step = draw_step(is_monitored ? monitored_barrier : draw_verb(barrier, kind == absence ? permute : split));
    // The step is ordered behind the call before it, so that the ranks may be at different calls when they find out.
    if (!script_.steps.empty() && can_follow(script_.steps.back()) && !step.is(monitored_barrier, split) &&
        random_.one_in(2)) {
      step.group = script_.steps.back().group;
      step.key = script_.steps.back().key;
      step.root %= size_of(step);
    }
    if (size_of(step) == 1) return;
    step.is_uneven = false;
    if (kind == absence) step.timeout = 5s;
    Misuse& misuse = script_.misuse;
    misuse.kind = kind;
    misuse.step = static_cast<int>(script_.steps.size());
    misuse.ranks = random_.sample(kind == absence ? random_.between(1, size_of(step) - 1) : 1, size_of(step));
    std::ranges::sort(misuse.ranks);
    if (kind == mismatch) misuse.variant = vary(step);
    script_.steps.push_back(step);
    // The odd rank's next call is then just what the others are waiting for.
    step.salt = random_.bits();
    if (kind == mismatch && random_.one_in(2)) script_.steps.push_back(step);
  }

  Random random_;
  int chunk_bytes_;
  int members_;
  bool is_lopsided_;
  int misuse_burst_ = -1;
  int burst_scopes_ = 0;  // The last groups of the script are the scopes of the present burst.
  Script script_;
};

}  // namespace

Script Scenario::script_for(int epoch, int members) const { return ScriptGenerator(*this, epoch, members).write(); }

}  // namespace tutti::simulator
