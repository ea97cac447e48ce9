// What a rank does: it follows each epoch's script, and shrinks the group between epochs.
#include <tutti/batch.hpp>

#include <algorithm>
#include <cstring>
#include <map>

#include "simulator/calls.hpp"
#include "simulator/simulation.hpp"

namespace tutti::simulator {
namespace {

constexpr int most_shrink_attempts = 3;

bool have_same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
}

}  // namespace

class Program {
 public:
  Program(Simulation& simulation, Group world)
      : simulation_(simulation),
        world_rank_(world.rank()),
        process_(simulation.processes[world_rank_]),
        random_(mix(~simulation.scenario.seed, world_rank_)),
        group_(std::move(world)) {}

  Routine run() {
    for (int number = 0; group_; ++number) {
      epoch_ = &simulation_.enter(number, group_.global_ranks());
      if (epoch_->members != group_.global_ranks()) break;  // The checker reports this.
      ++epoch_->arrivals;
      simulation_.reach(world_rank_, number, /*is_in_vote=*/false);
      co_await follow_script();
      if (is_leaving_ || number + 1 == simulation_.scenario.epochs) break;
      simulation_.reach(world_rank_, number, /*is_in_vote=*/true);
      co_await shrink();
    }
    if (group_) close(group_);
    for (const Group& old : kept_) close(old);
    co_await process_.settle();
  }

 private:
  void close(const Group& group) { process_.watch(group.close(), epoch_->closings.emplace_back()); }

  /// The group of `step`, which for a scope that this rank has yet to open is one with the same ranks.
  [[nodiscard]] const Group& members_of(const Step& step) const {
    return epoch_->script.is_scope(step.group) ? group_ : groups_[step.group];
  }

  /// A rank opens a scope just before its first call there, which may be after the scope has failed, or never.
  const Group& group_of(const Step& step) {
    Group& group = groups_[step.group];
    if (!group) group = group_.scope(step.group, {.timeout = step.timeout});
    return group;
  }

  void end_scopes() {
    for (Group& scope : std::span(groups_).subspan(epoch_->script.first_scope)) {
      if (scope && random_.one_in(2)) close(scope);
      scope = {};
    }
  }

  [[nodiscard]] bool misuses(Misuse::Kind kind, int step) const {
    const Misuse& misuse = epoch_->script.misuse;
    return misuse.kind == kind && misuse.step == step &&
           std::ranges::binary_search(misuse.ranks, members_of(epoch_->script.steps[step]).rank());
  }

  /// This rank's steps of a burst, shuffled as far as the rules of matching allow.
  std::vector<int> order_of(int burst) {
    std::map<std::tuple<int, Verb, std::uint64_t>, std::deque<int>> queues;
    for (int index = 0; index < std::ssize(epoch_->script.steps); ++index) {
      const Step& step = epoch_->script.steps[index];
      if (step.burst != burst || !members_of(step) || !step.is_made_by(members_of(step).rank())) continue;
      queues[{step.group, step.is_message() ? step.verb : Verb::barrier, step.key}].push_back(index);
    }
    std::vector<int> order;
    while (!queues.empty()) {
      const auto queue = std::next(queues.begin(), random_.below(queues.size()));
      const int producer = epoch_->script.steps[queue->second.front()].producer;
      if (producer >= 0 && std::ranges::count(order, producer) == 0) continue;
      order.push_back(queue->second.front());
      queue->second.pop_front();
      if (queue->second.empty()) queues.erase(queue);
    }
    return order;
  }

  void submit_batch() {
    if (batch_) std::ignore = batch_->submit();
    batch_.reset();
  }

  /// The group or the batch on which to make `step`. Each rank decides for itself which calls to batch.
  const AllocatingCalls& calls_for(const Step& step) {
    const Group& group = groups_[step.group];
    if (step.group != batch_group_ || !can_be_batched(step) || random_.one_in(4)) submit_batch();
    if (!batch_ && can_be_batched(step) && random_.one_in(4)) batch_.emplace(group.batch());
    batch_group_ = step.group;
    return batch_ ? static_cast<const AllocatingCalls&>(*batch_) : group;
  }

  /// The result of the step's producer. As often as not, the step is then left with the only handle of it.
  std::optional<AsyncTensor> take_input(const Step& step) {
    if (step.producer < 0 || step.verb == Verb::recv) return std::nullopt;
    const auto result = results_.extract(step.producer);
    if (result.empty()) return std::nullopt;  // This rank aborted the group in its place.
    const Step& producer = epoch_->script.steps[step.producer];
    if (random_.one_in(2)) process_.drop_handle(epoch_->outcomes[step.producer][groups_[producer.group].rank()]);
    return result.mapped();
  }

  void make_call(int index) {
    const std::vector<Step>& steps = epoch_->script.steps;
    const Group& group = group_of(steps[index]);
    if (misuses(Misuse::Kind::abort, index)) return group.abort("a misuse");
    const Step& step = misuses(Misuse::Kind::mismatch, index) ? epoch_->script.misuse.variant : steps[index];
    const AllocatingCalls& calls = calls_for(step);
    const Started call = start(step, group, calls, take_input(step), random_);
    const auto consumer = std::ranges::find(steps, index, &Step::producer);
    if (consumer != steps.end()) results_.emplace(index, AsyncTensor(call.work, call.tensor));
    const bool is_overwritten =
        consumer != steps.end() && consumer->form == Form::in_place && consumer->is_whole() && !consumer->is_message();
    if (call.memory) borrowed_.push_back(call.memory);
    Outcome& outcome = epoch_->outcomes[index][group.rank()];
    process_.watch(
        call.work, outcome,
        [&outcome, &expected = epoch_->expectations[index], rank = group.rank(), output = call.output, is_overwritten] {
          outcome.has_wrong_output = !is_overwritten && !have_same_bits(output(), expected.output_of(rank));
        });
  }

  /// Makes this rank absent from `step`. Only a monitored barrier promises to name all of several ranks that die or
  /// close.
  Routine stay_away(const Step& step) {
    const Duration length = step.timeout + 3s;
    const int manner = random_.below(step.verb == Verb::monitored_barrier ? 4 : 2);
    if (manner == 0) simulation_.inject({.kind = Fault::Kind::freeze, .rank = world_rank_, .length = length}, true);
    co_await process_.compute(manner < 2 ? length : step.timeout / 2);
    if (manner == 2) simulation_.inject({.kind = Fault::Kind::kill, .rank = world_rank_}, true);
    is_leaving_ = manner >= 2;
  }

  /// Makes the script's sub-groups, and leaves room for its scopes.
  void make_groups(const Script& script) {
    groups_.assign(1, group_);
    for (const std::vector<int>& ranks : std::span(script.groups).subspan(1, script.first_scope - 1)) {
      groups_.push_back(group_.new_group(ranks).future().get());
    }
    groups_.resize(script.groups.size());
  }

  Routine follow_script() {
    const Script& script = epoch_->script;
    make_groups(script);
    // The world then sleeps between calls, and is not idle. It would also report a death before a monitored barrier
    // does.
    if (script.misuse.kind != Misuse::Kind::absence && random_.one_in(8)) std::ignore = group_.ended();
    for (int burst = 0; burst < script.bursts; ++burst) {
      const std::vector<int> order = order_of(burst);
      for (const int index : order) {
        if (misuses(Misuse::Kind::absence, index)) co_await stay_away(script.steps[index]);
        if (is_leaving_) break;
        const int pause = random_.below(8);
        if (pause < 2) submit_batch();
        if (pause == 0) co_await process_.compute(random_.up_to(5ms));
        if (pause == 1) co_await process_.sleep(random_.up_to(5ms));
        make_call(index);
      }
      submit_batch();
      results_.clear();
      const int misused = script.misuse.step;
      const bool has_misused = std::ranges::count(order, misused) > 0;
      is_leaving_ |= has_misused && misuses(Misuse::Kind::early_close, misused);
      if (is_leaving_ || (has_misused && misuses(Misuse::Kind::early_shrink, misused))) break;
      if (random_.one_in(2)) end_scopes();
      co_await process_.settle();
      end_scopes();
      borrowed_.clear();
    }
    for (const Group& part : std::span(groups_).subspan(1)) {
      if (part) close(part);
    }
    groups_.clear();
  }

  /// The ranks that a timeout has named, as a user would give them, or now and then any rank.
  std::vector<int> choose_exclusions() {
    if (random_.one_in(40)) return {random_.below(group_.size())};
    const std::optional<Error> error = random_.one_in(2) ? group_.error() : std::nullopt;
    return error && error->code() == errc::timeout ? error->ranks() : std::vector<int>();
  }

  void begin_attempt(Attempt& attempt, Group& next) {
    // A rank that shrinks early never opens the later scopes, in which its peers would wait out their deadlines.
    const Async<Group> result =
        group_.shrink({.exclude = attempt.excluded,
                       .timeout = simulation_.scenario.shrink_timeout,
                       .with_subgroups = epoch_->script.misuse.kind == Misuse::Kind::early_shrink});
    process_.watch(result.work(), attempt.outcome, [this, &attempt, &next, result] {
      next = result.future().get();
      if (!next) return;
      for (const int member : next.global_ranks()) attempt.survivors.push_back(group_.group_rank(member).value());
      attempt.resume_point = next.resume_point();
    });
  }

  Routine shrink() {
    Group next;
    for (int attempts = random_.between(1, most_shrink_attempts); attempts > 0; --attempts) {
      Attempt& attempt = epoch_->attempts.emplace_back(Attempt{.rank = group_.rank(), .excluded = choose_exclusions()});
      begin_attempt(attempt, next);
      co_await process_.settle();
      if (!attempt.outcome.has_failed_with(errc::timeout)) break;
    }
    random_.one_in(2) ? close(group_) : kept_.push_back(group_);
    group_ = next;
  }

  Simulation& simulation_;
  int world_rank_;
  Process& process_;
  Random random_;
  std::vector<std::shared_ptr<void>> borrowed_;  // What the pending calls' borrowed tensors lie in.
  Group group_;
  Epoch* epoch_ = nullptr;
  std::vector<Group> groups_;   // The script's groups. Those that this rank is not in are empty.
  std::vector<Group> kept_;     // Shrunk, but not closed until the end.
  std::optional<Batch> batch_;  // Calls of one group that have been made and not submitted.
  int batch_group_ = 0;
  std::map<int, AsyncTensor> results_;  // The results of this burst's steps, until a later one takes them.
  bool is_leaving_ = false;
};

Routine run_rank(Simulation& simulation, Group world) {
  Program program(simulation, std::move(world));
  co_await program.run();
}

}  // namespace tutti::simulator
