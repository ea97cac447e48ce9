// What is promised of collectives, messages and closing.
#include <fmt/format.h>

#include "base/text.hpp"
#include "simulator/judge.hpp"

namespace tutti::simulator {
namespace {

/// With nothing frozen or cut off, a call ends within this of when its last rank made it.
constexpr Duration promptly = 2s;

class CallJudge {
 public:
  CallJudge(const History& history, int number, Tally& tally)
      : number_(number), epoch_(history.epochs[number]), slip_(epoch_.script.slip), tally_(tally) {
    Instant since = Timeline::beginning;
    if (number > 0) since = history.epochs[number - 1].attempts.front().outcome.began;
    for (const Trouble& trouble : history.troubles) {
      if (trouble.is_scripted || trouble.ended < since) continue;
      if (!contains(epoch_.members, trouble.rank) || !contains(epoch_.members, trouble.peer)) continue;
      calm_until_ = std::min(calm_until_, trouble.began);
      if (trouble.kind != Fault::Kind::kill) brisk_until_ = std::min(brisk_until_, trouble.began);
    }
    if (epoch_.arrivals < std::ssize(epoch_.members)) calm_until_ = since;
  }

  void judge() {
    for (index_ = 0; index_ < std::ssize(epoch_.outcomes); ++index_) {
      last_began_ = Timeline::beginning;
      for (const Outcome& outcome : epoch_.outcomes[index_]) last_began_ = std::max(last_began_, outcome.began);
      for (rank_ = 0; rank_ < std::ssize(epoch_.outcomes[index_]); ++rank_) {
        if (outcome().ended == never) continue;
        require(is_punctual(outcome(), step().timeout), "outlasted its deadline");
        outcome().error ? judge_failure() : judge_success();
      }
    }
    for (const Outcome& closing : epoch_.closings) {
      if (!is_punctual(closing, group_timeout)) throw Violation("close outlasted its deadline");
      if (closing.error && closing.ended < calm_until_ && slip_.kind == Slip::Kind::none) {
        throw Violation(fmt::format("close failed without a fault: {}", closing.error->what()));
      }
    }
  }

 private:
  [[nodiscard]] const Step& step() const { return epoch_.script.steps[index_]; }
  [[nodiscard]] const Outcome& outcome() const { return epoch_.outcomes[index_][rank_]; }
  [[nodiscard]] bool is_calm() const { return outcome().ended < calm_until_; }
  [[nodiscard]] bool has_slip(Slip::Kind kind) const { return slip_.kind == kind && slip_.step == index_; }
  [[nodiscard]] bool is_prompt() const { return last_began_ == never || outcome().ended <= last_began_ + promptly; }

  void require(bool holds, std::string_view otherwise) const {
    if (holds) return;
    throw Violation(fmt::format("step {} of epoch {}, {}, on rank {} of the world {} ({})", index_, number_,
                                text_of(step()), epoch_.world_rank(step().group, rank_), otherwise,
                                outcome().error ? outcome().error->what() : "it succeeded"));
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
      const Outcome& receipt = epoch_.outcomes[index][other.destination];
      if (receipt.began != never && receipt.ended > receipt.began + promptly) return true;
    }
    return false;
  }

  void judge_success() const {
    require(!has_slip(Slip::Kind::mismatch), "succeeded though the ranks disagreed");
    require(step().is_message() || last_began_ <= outcome().ended, "succeeded before every rank had made it");
    if (step().verb == Verb::recv && follows_failed_receive()) return;
    require(!outcome().has_wrong_output, "gave a wrong result");
    if (is_calm() && slip_.kind == Slip::Kind::none) require(is_prompt(), "waited for nothing");
    ++tally_["results exact"];
    if (step().producer >= 0) ++tally_["results exact, of pending inputs"];
    if (step().learns_sizes()) ++tally_["results exact, with sizes learned"];
  }

  void judge_failure() const {
    const Error& error = *outcome().error;
    ++tally_["failures in time"];
    require(!is_calm() || slip_.kind != Slip::Kind::none, "failed without a fault");
    if (error.code() == errc::timeout && outcome().ended < brisk_until_) {
      require(slip_.kind == Slip::Kind::absence || has_waited_for_any_source(), "timed out though no rank was silent");
    }
    if (!is_calm()) return;
    if (has_slip(Slip::Kind::mismatch)) {
      require(error.code() == errc::mismatch && contains(error.ranks(), slip_.ranks.front()), "missed the mismatch");
      require(is_prompt(), "found the mismatch late");
      ++tally_["mismatches named"];
    } else if (has_slip(Slip::Kind::absence) && !contains(slip_.ranks, rank_)) {
      const bool is_roll_call = step().verb == Verb::monitored_barrier;
      require(error.code() == errc::timeout || (is_roll_call && error.code() == errc::peer_lost), "has the wrong code");
      require(error.ranks() == slip_.ranks, "should have named exactly " + name_ranks(slip_.ranks));
      ++tally_[is_roll_call ? "roll calls exact" : "timeouts exact"];
    }
  }

  int number_;
  const Epoch& epoch_;
  const Slip& slip_;
  Tally& tally_;
  Instant calm_until_ = never;   // Until then, no fault has touched a member.
  Instant brisk_until_ = never;  // Until then, no fault but a death has touched one.
  int index_ = 0;
  int rank_ = 0;
  Instant last_began_;
};

}  // namespace

void judge_calls(const History& history, int epoch, Tally& tally) { CallJudge(history, epoch, tally).judge(); }

}  // namespace tutti::simulator
