// Runs the production `Admission`, vote and `shrink` for all members of a group, while joiners come and faults strike.
//
//   growing SEEDS [FIRST]
#include <fmt/format.h>
#include <sched.h>

#include <set>

#include "base/assert.hpp"
#include "base/text.hpp"
#include "simulator/checker.hpp"
#include "simulator/joiners.hpp"
#include "simulator/scenario.hpp"

namespace tutti::simulator {
namespace {

/// How one member has gone on. What it does after it has been killed is not recorded.
struct Fate {
  std::uint64_t grown_into = 0;  ///< A world, by the token of its root.
  bool has_same_group = false;   ///< That is what its grow gave.
  bool has_summed = false;       ///< The old group worked after that.
  std::vector<int> survivors;    ///< The result of a shrink of the old group.
  std::optional<Error> error;    ///< Its grow's.
};

class GrowingJob {
 public:
  explicit GrowingJob(std::uint64_t seed) : random_(~seed), hardware_(Scenario(seed, draw_size()).hardware) {
    for (int left = random_.between(1, 3); left > 0; --left) {
      using enum Joiners::Conduct;
      const auto conduct = random_.one_in(5) ? random_.pick({dies_when_invited, dies_in_start_up, stalls}) : sound;
      joiners_.add(conduct, timeline_.now() + random_.up_to(random_.pick<Duration>({0s, 0s, 5ms, 2s})));
    }
    request_.rules = {
        .min_size = size() + random_.below(2), .max_size = size() + random_.between(1, 3), .replaces_dead = false};
    for (int rank = 0; rank < size(); ++rank) {
      processes_.emplace_back(cluster_, rank, [this, rank](const Group& group) { take_part(rank, group); });
    }
    for (int left = random_.pick({0, 1, 1, 2, 3, 4}); left > 0; --left) arm_fault();
  }

  void run(Tally& tally) {
    timeline_.run_all();
    for (int rank = 0; rank < size(); ++rank) {
      if (processes_[rank].is_running()) throw Violation(fmt::format("rank {} hangs", rank));
      if (processes_[rank].has_world()) throw Violation(fmt::format("rank {} has leaked its world", rank));
    }
    check_one_membership();
    if (!has_member_fault_) check_unharmed();
    for (const Fate& fate : fates_) {
      tally["members that grew"] += fate.grown_into != 0 ? 1 : 0;
      tally["members that kept their group"] += fate.has_same_group ? 1 : 0;
      tally["members that shrank"] += fate.survivors.empty() ? 0 : 1;
      tally["members put out of the job"] += fate.error && fate.error->code() == errc::aborted ? 1 : 0;
    }
    for (const Joiners::Joiner& joiner : joiners_.joiners) tally["joiners admitted"] += joiner.admitted_to != 0 ? 1 : 0;
    tally["runs with a fault among the members"] += has_member_fault_ ? 1 : 0;
  }

 private:
  int draw_size() { return random_.one_in(50) ? random_.between(9, 12) : random_.between(1, 6); }
  [[nodiscard]] int size() const noexcept { return cluster_.size(); }

  /// A program that grows, and shrinks if that or its next call fails.
  void take_part(int rank, const Group& group) {
    Fate fate;
    const auto record = [&] {
      if (!cluster_.is_killed(rank)) fates_[rank] = fate;
    };
    Joiners::Io io(joiners_, processes_[rank], rank);
    try {
      group.barrier().wait();  // It stands for the short call with which a grow begins.
      const bool has_grown = detail::Admission(group, request_, io, 1).run();
      fate.grown_into = has_grown ? io.world() : 0;
      fate.has_same_group = !has_grown;
      record();
      if (has_grown) return;
      group.barrier().wait();
      fate.has_summed = true;
    } catch (const Error& error) {
      if (!fate.has_same_group) fate.error = error;
    }
    record();
    for (int tries = 0; tries < 2 && !fate.has_summed && fate.survivors.empty(); ++tries) {
      try {
        fate.survivors = group.shrink().wait().global_ranks();
      } catch (const Error& error) {
        if (error.code() != errc::timeout) break;
      }
    }
    record();
  }

  /// A fault comes after some time, at one of a rank's messages, or at one that follows a step of its start-up.
  void arm_fault() {
    const int rank = random_.below(size());
    const auto fault = [this, rank] { inject_fault(rank); };
    const int trigger = random_.below(4);
    if (trigger == 0) return timeline_.in(random_.up_to(random_.pick<Duration>({2ms, 50ms, 6s})), fault);
    if (trigger == 1) return cluster_.arm_countdown(rank, random_.between(1, 8 * size()), fault);
    joiners_.on_step = [=, this, others = joiners_.on_step, steps = random_.between(1, 2),
                        actions = random_.below(4 * size())](int stepping) mutable {
      others(stepping);
      if (stepping != rank || --steps != 0) return;
      actions == 0 ? fault() : cluster_.arm_countdown(rank, actions, fault);
    };
  }

  void inject_fault(int rank) {
    if (cluster_.has_ended(rank)) return;
    has_member_fault_ = joiners_.has_fault = true;
    const Duration length = random_.up_to(random_.pick<Duration>({100ms, 10s, 2 * group_timeout, 200s}));
    const int peer = random_.below(size());
    switch (random_.below(7)) {
      case 0:
      case 1: return cluster_.kill(rank);
      case 2: return cluster_.freeze(rank, length);
      case 3:
        if (!cluster_.share_host(rank, peer)) cluster_.cut(rank, peer, timeline_.now() + length);
        return;
      default: cluster_.partition(rank, timeline_.now() + length);
    }
  }

  void check_one_membership() const {
    std::set<std::uint64_t> worlds;
    std::set<std::vector<int>> shrunk_groups;
    bool has_old_group = false;
    for (const Joiners::Joiner& joiner : joiners_.joiners) worlds.insert(joiner.admitted_to);
    for (const Fate& fate : fates_) {
      worlds.insert(fate.grown_into);
      shrunk_groups.insert(fate.survivors);
      has_old_group |= fate.has_same_group || !fate.survivors.empty();
    }
    worlds.erase(0);
    shrunk_groups.erase(std::vector<int>());
    if (worlds.size() + (has_old_group ? 1 : 0) > 1 || shrunk_groups.size() > 1) {
      throw Violation(fmt::format("the membership has split: there are {} grown worlds and {} shrunk groups{}",
                                  worlds.size(), shrunk_groups.size(),
                                  has_old_group ? ", and some member has not grown" : ""));
    }
  }

  /// Whatever joiners do, the members grow, go on as they were, or agree that too few have come.
  void check_unharmed() const {
    const bool must_grow = request_.rules.min_size > size() && !joiners_.has_fault;
    for (int rank = 0; rank < size(); ++rank) {
      const Fate& fate = fates_[rank];
      const bool lacks_joiners = fate.error && fate.error->code() == errc::timeout && fate.error->ranks().empty() &&
                                 std::ranges::all_of(joiners_.joiners, &Joiners::Joiner::is_gone);
      if (fate.grown_into != 0 || (!must_grow && (fate.has_summed || lacks_joiners))) continue;
      throw Violation(fmt::format("rank {} did not grow, with no fault among the members: {}", rank,
                                  fate.error ? fate.error->what() : "its group failed"));
    }
  }

  Random random_;
  const Hardware hardware_;
  Timeline timeline_{10'000'000};
  Cluster cluster_{hardware_, timeline_, random_.bits()};
  Joiners joiners_{cluster_};
  // Most seeds look at the old group far less often than production does, which makes a long wait cheap.
  detail::GrowRequest request_{.name = "grow",
                               .rules = {},
                               .only_waits = false,
                               .timeout = 8s + (elastic::start_up_limit(size() + 3) * 3),
                               .site = {},
                               .check_interval = random_.one_in(20) ? 20ms : 500ms};
  bool has_member_fault_ = false;
  std::vector<Fate> fates_ = std::vector<Fate>(size());
  std::deque<BlockingProcess> processes_;
};

/// Only one thread runs at a time, and handing over is far quicker on one CPU.
void stay_on_this_cpu() {
  cpu_set_t cpus{};
  CPU_SET(::sched_getcpu(), &cpus);
  ::sched_setaffinity(0, sizeof cpus, &cpus);
}

int run_seeds(int first, int seeds) {
  constexpr int most_failures = 5;
  assertions_are_on = true;
  stay_on_this_cpu();
  Tally tally;
  int failed = 0;
  int seed = first;
  for (; seed - first < seeds && failed < most_failures; ++seed) {
    try {
      GrowingJob(seed).run(tally);
    } catch (const std::exception& error) {
      fmt::print("seed {} failed: {}\n", seed, error.what());
      ++failed;
    }
  }
  for (const auto& [what, count] : tally) fmt::print("{:>10} {}\n", count, what);
  fmt::print("{} passed, {} failed\n", seed - first - failed, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::simulator

int main(int argc, char** argv) {
  const std::optional<int> seeds = tutti::parse_integer<int>(argc > 1 ? argv[1] : "");
  const std::optional<int> first = tutti::parse_integer<int>(argc > 2 ? argv[2] : "0");
  if (seeds && first && argc <= 3) return tutti::simulator::run_seeds(*first, *seeds);
  fmt::print(stderr, "Usage: growing SEEDS [FIRST]\n");
  return 2;
}
