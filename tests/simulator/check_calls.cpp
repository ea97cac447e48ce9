// What is promised of collectives, messages and closing.
#include <fmt/format.h>

#include "base/text.hpp"
#include "simulator/checker.hpp"

namespace tutti::simulator {
namespace {

/// With nothing frozen or cut off, a call ends within this of when its last rank made it.
constexpr Duration promptly = 2s;

class CallChecker {
 public:
  CallChecker(const History& history, int number, Tally& tally)
      : number_(number), epoch_(history.epochs[number]), misuse_(epoch_.script.misuse), tally_(tally) {
    Instant since = Timeline::beginning;
    if (number > 0) since = history.epochs[number - 1].attempts.front().outcome.began;
    for (const InjectedFault& injected : history.injected_faults) {
      if (injected.is_scripted || injected.ended < since) continue;
      if (!contains(epoch_.members, injected.rank) || !contains(epoch_.members, injected.peer)) continue;
      no_fault_until_ = std::min(no_fault_until_, injected.began);
      if (injected.kind != Fault::Kind::kill) only_deaths_until_ = std::min(only_deaths_until_, injected.began);
    }
    if (!history.resets.empty() && has_lost_data()) no_fault_until_ = std::min(no_fault_until_, history.resets.front());
    if (epoch_.arrivals < std::ssize(epoch_.members)) no_fault_until_ = since;
  }

  void check() {
    for (index_ = 0; index_ < std::ssize(epoch_.outcomes); ++index_) {
      last_began_ = Timeline::beginning;
      for (const Outcome& outcome : epoch_.outcomes[index_]) last_began_ = std::max(last_began_, outcome.began);
      for (rank_ = 0; rank_ < std::ssize(epoch_.outcomes[index_]); ++rank_) {
        if (outcome().ended == never) continue;
        require(is_punctual(outcome(), step().timeout), "outlasted its deadline");
        outcome().error ? check_failure() : check_success();
      }
    }
    for (const Outcome& closing : epoch_.closings) {
      if (!is_punctual(closing, group_timeout)) throw Violation("close outlasted its deadline");
      if (closing.error && closing.ended < no_fault_until_ && misuse_.kind == Misuse::Kind::none) {
        throw Violation(fmt::format("close failed without a fault: {}", closing.error->what()));
      }
    }
  }

 private:
  [[nodiscard]] const Step& step() const { return epoch_.script.steps[index_]; }
  [[nodiscard]] const Outcome& outcome() const { return epoch_.outcomes[index_][rank_]; }
  [[nodiscard]] bool is_fault_free() const { return outcome().ended < no_fault_until_; }
  [[nodiscard]] bool has_misuse(Misuse::Kind kind) const { return misuse_.kind == kind && misuse_.step == index_; }
  [[nodiscard]] bool is_prompt() const { return last_began_ == never || outcome().ended <= last_began_ + promptly; }

  void require(bool holds, std::string_view otherwise) const {
    if (holds) return;
    throw Violation(fmt::format("step {} of epoch {}, {}, on rank {} of the world {} ({})", index_, number_,
                                text_of(step()), epoch_.world_rank(step().group, rank_), otherwise,
                                outcome().error ? outcome().error->what() : "it succeeded"));
  }

  [[nodiscard]] bool has_lost_data() const {
    const auto says_so = [](const Outcome& one) {
      // A rank that exits does not wait to send again what a reset has lost.
      const std::string message = one.error ? one.error->message() : "";
      return std::ranges::any_of(std::array{"their connection was reset", "has closed", "has exited"},
                                 [&](const char* cause) { return message.find(cause) != std::string::npos; });
    };
    return std::ranges::any_of(epoch_.outcomes, [&](const auto& step) { return std::ranges::any_of(step, says_so); });
  }

  /// Whether an earlier receive failed. One that times out leaves its message for the next.
  [[nodiscard]] bool follows_failed_receive() const {
    for (int earlier = 0; earlier < index_; ++earlier) {
      const Step& other = epoch_.script.steps[earlier];
      if (other.verb != Verb::recv || other.group != step().group || other.key != step().key) continue;
      if (epoch_.outcomes[earlier][rank_].has_failed_with(errc::timeout)) return true;
    }
    return false;
  }

  /// Whether a receive from any source was waiting. Deaths, aborts and departures are all announced, and only such a
  /// receive cannot tell that they matter.
  [[nodiscard]] bool has_waited_for_any_source() const {
    for (std::size_t index = 0; index < epoch_.outcomes.size(); ++index) {
      const Step& other = epoch_.script.steps[index];
      if (other.verb != Verb::recv || !other.is_from_any) continue;
      const Outcome& received = epoch_.outcomes[index][other.destination];
      if (received.began != never && received.ended > received.began + promptly) return true;
    }
    return false;
  }

  /// Whether the only misuse is in a scope, and is of a kind that should harm nothing outside it.
  [[nodiscard]] bool is_beside_misused_scope() const {
    using enum Misuse::Kind;
    if (misuse_.kind != mismatch && misuse_.kind != absence && misuse_.kind != abort) return false;
    const Step& misused = epoch_.script.steps[misuse_.step];
    const bool may_leave = misused.verb == Verb::monitored_barrier;
    return epoch_.script.is_scope(misused.group) && misused.group != step().group && !may_leave;
  }

  void check_success() const {
    require(!has_misuse(Misuse::Kind::mismatch), "succeeded though the ranks disagreed");
    require(step().is_message() || last_began_ <= outcome().ended, "succeeded before every rank had made it");
    if (step().verb == Verb::recv && follows_failed_receive()) return;
    require(!outcome().has_wrong_output, "gave a wrong result");
    if (is_fault_free() && misuse_.kind == Misuse::Kind::none) require(is_prompt(), "waited for nothing");
    ++tally_["results exact"];
    if (epoch_.script.is_scope(step().group)) ++tally_["results exact, in scopes"];
    if (is_beside_misused_scope()) ++tally_["results exact, beside a scope that failed"];
    if (step().producer >= 0) ++tally_["results exact, of pending inputs"];
    if (step().has_dynamic_sizes()) ++tally_["results exact, with sizes learned"];
  }

  void check_failure() const {
    const Error& error = *outcome().error;
    ++tally_["failures in time"];
    require(!is_fault_free() || misuse_.kind != Misuse::Kind::none, "failed without a fault");
    if (error.code() == errc::timeout && outcome().ended < only_deaths_until_) {
      require(misuse_.kind == Misuse::Kind::absence || has_waited_for_any_source(),
              "timed out though no rank was silent");
    }
    if (!is_fault_free()) return;
    require(!is_beside_misused_scope(), "failed with another request's scope");
    if (has_misuse(Misuse::Kind::mismatch)) {
      require(error.code() == errc::mismatch && contains(error.ranks(), misuse_.ranks.front()), "missed the mismatch");
      require(is_prompt(), "found the mismatch late");
      ++tally_["mismatches named"];
    } else if (has_misuse(Misuse::Kind::absence) && !contains(misuse_.ranks, rank_)) {
      const bool is_monitored = step().verb == Verb::monitored_barrier;
      require(error.code() == errc::timeout || (is_monitored && error.code() == errc::peer_lost), "has the wrong code");
      require(error.ranks() == misuse_.ranks, "should have named exactly " + name_ranks(misuse_.ranks));
      ++tally_[is_monitored ? "monitored barriers exact" : "timeouts exact"];
    }
  }

  int number_;
  const Epoch& epoch_;
  const Misuse& misuse_;
  Tally& tally_;
  Instant no_fault_until_ = never;     // Until then, no fault has touched a member.
  Instant only_deaths_until_ = never;  // Until then, no fault but a death has touched one.
  int index_ = 0;
  int rank_ = 0;
  Instant last_began_;
};

}  // namespace

void check_calls(const History& history, int epoch, Tally& tally) { CallChecker(history, epoch, tally).check(); }

}  // namespace tutti::simulator
