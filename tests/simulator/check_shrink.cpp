// What is promised of `Group::shrink`. Ranks are those of the group that shrinks.
#include <fmt/format.h>

#include <map>

#include "base/text.hpp"
#include "simulator/checker.hpp"

namespace tutti::simulator {
namespace {

class ShrinkChecker {
 public:
  ShrinkChecker(const History& history, int number, Duration timeout, Tally& tally)
      : number_(number),
        epoch_(history.epochs[number]),
        size_(static_cast<int>(epoch_.members.size())),
        timeout_(timeout),
        voting_(std::min<Duration>(timeout / 2, 10s)),
        tally_(tally) {
    const auto first = std::ranges::find_if(epoch_.attempts, [](const Attempt& one) { return !one.survivors.empty(); });
    if (first != epoch_.attempts.end()) decision_ = &*first;
    for (const InjectedFault& injected : history.injected_faults) {
      faults_.emplace(std::minmax(injected.rank, injected.peer), &injected);
    }
  }

  void check() const {
    for (const Attempt& attempt : epoch_.attempts) {
      if (attempt.outcome.ended == never) continue;
      require(is_punctual(attempt.outcome, timeout_), attempt, "outlasted its deadline");
      if (!attempt.survivors.empty()) {
        check_survivor(attempt);
      } else if (attempt.outcome.has_failed_with(errc::timeout)) {
        require(!had_quorum(attempt), attempt, "timed out in a connected quorum");
        ++tally_["shrinks without a quorum"];
      } else {
        check_excluded(attempt);
      }
    }
    if (decision_ != nullptr) check_decision();
  }

 private:
  void require(bool holds, const Attempt& attempt, std::string_view otherwise) const {
    if (holds) return;
    const std::optional<Error>& error = attempt.outcome.error;
    throw Violation(fmt::format("shrink of epoch {} on its rank {} {} ({})", number_, attempt.rank, otherwise,
                                error ? error->what() : "it gave [" + joined(attempt.survivors) + "]"));
  }

  void check_survivor(const Attempt& attempt) const {
    require(attempt.survivors == decision_->survivors && attempt.resume_point == decision_->resume_point, attempt,
            fmt::format("split the membership: rank {} got [{}]", decision_->rank, joined(decision_->survivors)));
    ++tally_["survivors agreed"];
  }

  void check_excluded(const Attempt& attempt) const {
    const Outcome& outcome = attempt.outcome;
    require(outcome.error ? outcome.has_failed_with(errc::aborted) : contains(attempt.excluded, attempt.rank), attempt,
            "ended in a way that it may not");
    require(decision_ == nullptr || !contains(decision_->survivors, attempt.rank), attempt,
            "split the membership: others count it in");
    bool has_reason = outcome.began > epoch_.attempts.front().outcome.began + (timeout_ - voting_) / 2;
    for (const Attempt& other : epoch_.attempts) has_reason |= contains(other.excluded, attempt.rank);
    for (int peer = 0; peer < size_; ++peer) has_reason |= has_fault(attempt.rank, peer, {}, outcome.ended);
    require(has_reason, attempt, "was voted out for no reason");
    ++tally_["outcasts refused"];
  }

  void check_decision() const {
    std::int64_t resume_point = std::numeric_limits<std::int64_t>::max();
    for (const int rank : decision_->survivors) {
      bool has_accepted_all = false;
      for (const Attempt& attempt : epoch_.attempts) {
        const auto is_in = [&](int excluded) { return contains(decision_->survivors, excluded); };
        has_accepted_all |= attempt.rank == rank && std::ranges::none_of(attempt.excluded, is_in);
      }
      require(has_accepted_all, *decision_, fmt::format("kept rank {}, which did not call or excluded another", rank));
      resume_point = std::min(resume_point, calls_completed(rank));
    }
    require(decision_->resume_point == resume_point, *decision_,
            fmt::format("resumes at {}, and not at {}", decision_->resume_point, resume_point));
  }

  [[nodiscard]] std::int64_t calls_completed(int rank) const {
    std::int64_t completed = 0;
    for (std::size_t index = 0; index < epoch_.outcomes.size(); ++index) {
      const Step& step = epoch_.script.steps[index];
      if (step.group != 0 || step.key != 0 || step.is_message()) continue;
      if (!epoch_.outcomes[index][rank].has_succeeded()) break;
      ++completed;
    }
    return completed;
  }

  /// Whether `holds` for a fault of the link between two ranks, or of the rank itself if they are the same.
  [[nodiscard]] bool any_fault(int a, int b, const auto& holds) const {
    const auto [first, end] = faults_.equal_range(std::minmax(epoch_.members[a], epoch_.members[b]));
    return std::any_of(first, end, [&](const auto& entry) { return holds(*entry.second); });
  }

  [[nodiscard]] bool has_fault(int a, int b, Instant from, Instant until) const {
    return any_fault(a, b, [=](const InjectedFault& one) { return one.began <= until && one.ended >= from; });
  }

  [[nodiscard]] bool is_killed_by(int rank, Instant when) const {
    return any_fault(rank, rank,
                     [=](const InjectedFault& one) { return one.kind == Fault::Kind::kill && one.began <= when; });
  }

  /// Whether enough ranks were waiting, running and in touch with each other in the part of an attempt that is kept for
  /// voting. Whatever befell the others meanwhile, and these before, is no excuse.
  [[nodiscard]] bool had_quorum(const Attempt& failed) const {
    const Instant deadline = failed.outcome.began + timeout_;
    const Instant opening = deadline - voting_;
    std::vector<int> voters;
    const auto is_in_touch = [&](int rank) {
      return std::ranges::none_of(voters, [&](int voter) { return has_fault(rank, voter, opening, deadline); });
    };
    const auto add_voter = [&](const Attempt& attempt) {
      const bool is_waiting =
          attempt.outcome.began <= opening && attempt.outcome.began + timeout_ >= deadline - (voting_ / 16);
      if (!is_waiting || contains(voters, attempt.rank) || !is_in_touch(attempt.rank)) return;
      if (!has_fault(attempt.rank, attempt.rank, opening, deadline)) voters.push_back(attempt.rank);
    };
    add_voter(failed);
    if (voters.empty()) return false;
    std::ranges::for_each(epoch_.attempts, add_voter);
    int counted = 0;
    int lowest = 0;
    for (int rank = size_ - 1; rank >= 0; --rank) {
      if (is_killed_by(rank, opening) && is_in_touch(rank)) continue;
      ++counted;
      lowest = rank;
    }
    return (std::ssize(voters) * 2) + (contains(voters, lowest) ? 1 : 0) > counted;
  }

  std::multimap<std::pair<int, int>, const InjectedFault*> faults_;  // By the ends of their links, lowest first.
  int number_;
  const Epoch& epoch_;
  int size_;
  Duration timeout_;
  Duration voting_;
  Tally& tally_;
  const Attempt* decision_ = nullptr;  // An attempt that gave a group.
};

}  // namespace

void check_shrink(const History& history, int epoch, Duration timeout, Tally& tally) {
  ShrinkChecker(history, epoch, timeout, tally).check();
}

}  // namespace tutti::simulator
