// What a rank does: it follows each epoch's script, and shrinks the group between epochs.
#include <algorithm>
#include <cstring>
#include <map>

#include "simulator/stage.hpp"

namespace tutti::simulator {
namespace {

constexpr int most_shrink_attempts = 3;

bool have_same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
}

}  // namespace

class Program {
 public:
  Program(Stage& stage, Group world)
      : stage_(stage),
        world_rank_(world.rank()),
        process_(stage.processes[world_rank_]),
        random_(mix(~stage.scenario.seed, world_rank_)),
        group_(std::move(world)) {}

  Routine run() {
    for (int number = 0; group_; ++number) {
      epoch_ = &stage_.enter(number, group_.global_ranks());
      if (epoch_->members != group_.global_ranks()) break;  // The judge will have more to say.
      ++epoch_->arrivals;
      stage_.reach(world_rank_, number, /*is_in_vote=*/false);
      co_await follow_script();
      if (is_leaving_ || number + 1 == stage_.scenario.epochs) break;
      stage_.reach(world_rank_, number, /*is_in_vote=*/true);
      co_await shrink();
    }
    if (group_) close(group_);
    for (const Group& old : kept_) close(old);
    co_await process_.settle();
  }

 private:
  void close(const Group& group) { process_.watch(group.close(), epoch_->closings.emplace_back()); }

  [[nodiscard]] bool slips(Slip::Kind kind, int step) const {
    const Slip& slip = epoch_->script.slip;
    return slip.kind == kind && slip.step == step &&
           std::ranges::binary_search(slip.ranks, groups_[epoch_->script.steps[step].group].rank());
  }

  /// This rank's steps of a burst, shuffled as far as the rules of matching allow.
  std::vector<int> order_of(int burst) {
    std::map<std::tuple<int, Verb, std::uint64_t>, std::deque<int>> lanes;
    for (int index = 0; index < std::ssize(epoch_->script.steps); ++index) {
      const Step& step = epoch_->script.steps[index];
      if (step.burst != burst || !groups_[step.group] || !step.is_made_by(groups_[step.group].rank())) continue;
      lanes[{step.group, step.is_message() ? step.verb : Verb::barrier, step.key}].push_back(index);
    }
    std::vector<int> order;
    while (!lanes.empty()) {
      const auto lane = std::next(lanes.begin(), random_.below(lanes.size()));
      order.push_back(lane->second.front());
      lane->second.pop_front();
      if (lane->second.empty()) lanes.erase(lane);
    }
    return order;
  }

  void make_call(int index) {
    const Step& step = epoch_->script.steps[index];
    const Group& group = groups_[step.group];
    if (slips(Slip::Kind::abort, index)) return group.abort("a slip");
    Started call = start(slips(Slip::Kind::mismatch, index) ? epoch_->script.slip.variant : step, group, random_);
    Outcome& outcome = epoch_->outcomes[index][group.rank()];
    process_.watch(call.work, outcome,
                   [&outcome, &expected = epoch_->expectations[index], rank = group.rank(), output = call.output] {
                     outcome.has_wrong_output = !have_same_bits(output(), expected.output_of(rank));
                   });
  }

  /// Only a monitored barrier promises to name all of several ranks that die or close.
  Routine stay_away(const Step& step) {
    const Duration length = step.timeout + 3s;
    const int manner = random_.below(step.verb == Verb::monitored_barrier ? 4 : 2);
    if (manner == 0) stage_.strike({.kind = Fault::Kind::freeze, .rank = world_rank_, .length = length}, true);
    co_await process_.compute(manner < 2 ? length : step.timeout / 2);
    if (manner == 2) stage_.strike({.kind = Fault::Kind::kill, .rank = world_rank_}, true);
    is_leaving_ = manner >= 2;
  }

  Routine follow_script() {
    const Script& script = epoch_->script;
    groups_.assign(1, group_);
    for (const std::vector<int>& ranks : std::span(script.groups).subspan(1)) {
      groups_.push_back(group_.new_group(ranks).future().get());
    }
    for (int burst = 0; burst < script.bursts; ++burst) {
      const std::vector<int> order = order_of(burst);
      for (const int index : order) {
        if (slips(Slip::Kind::absence, index)) co_await stay_away(script.steps[index]);
        if (is_leaving_) break;
        const int pause = random_.below(8);
        if (pause == 0) co_await process_.compute(random_.up_to(5ms));
        if (pause == 1) co_await process_.sleep(random_.up_to(5ms));
        make_call(index);
      }
      const int slipped = script.slip.step;
      const bool has_slipped = std::ranges::count(order, slipped) > 0;
      is_leaving_ |= has_slipped && slips(Slip::Kind::early_close, slipped);
      if (is_leaving_ || (has_slipped && slips(Slip::Kind::early_shrink, slipped))) break;
      co_await process_.settle();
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
    const Async<Group> result = group_.shrink({.exclude = attempt.excluded, .timeout = stage_.scenario.shrink_timeout});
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

  Stage& stage_;
  int world_rank_;
  Process& process_;
  Random random_;
  Group group_;
  Epoch* epoch_ = nullptr;
  std::vector<Group> groups_;  // The script's. Those that this rank is not in are empty.
  std::vector<Group> kept_;    // Shrunk, but not closed until the end.
  bool is_leaving_ = false;
};

Routine live(Stage& stage, Group world) {
  Program program(stage, std::move(world));
  co_await program.run();
}

}  // namespace tutti::simulator
