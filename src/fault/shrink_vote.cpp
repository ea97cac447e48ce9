#include "fault/shrink_vote.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace tutti::runtime {
namespace {

/// The second half of a timeout is kept for voting, up to this much.
constexpr Duration longest_vote = std::chrono::seconds(10);
/// The vote is cut into this many parts, so that several members have time to take over from a silent proposer.
constexpr int takeovers_in_a_vote = 16;

}  // namespace

void ShrinkVote::add_waiter(Task& task, OnDecided on_decided) {
  waiters_.push_back(
      std::make_shared<PendingShrink>(PendingShrink{.task = &task, .on_decided = std::move(on_decided)}));
  group_.scheduler.add_pending(task);
}

void ShrinkVote::start(const std::vector<int>& excluded, Duration timeout, std::int64_t progress) {
  if (waiters_.size() == 1 && !paxos_.vote().is_final) {
    const Duration voting = std::min(timeout / 2, longest_vote);
    timeout_ = timeout;
    deadline_ = after(group_.scheduler.time().now(), timeout);
    paxos_.join(excluded, progress, deadline_ - voting, voting / takeovers_in_a_vote);
    publish_vote();
  }
  reconsider();
}

void ShrinkVote::on_vote(int rank, PaxosState vote) {
  paxos_.hear(rank, std::move(vote));
  reconsider();
}

void ShrinkVote::reconsider() {
  if (is_waiting()) group_.scheduler.defer(*this);
}

void ShrinkVote::run_deferred() {
  if (!is_waiting()) return;
  const Instant now = group_.scheduler.time().now();
  while (paxos_.step(now)) publish_vote();
  if (paxos_.vote().is_final) return finish_waiters(std::nullopt);
  if (now >= deadline_) return time_out();
  group_.scheduler.watch_deadline(std::min(deadline_, paxos_.next_step(now)));
}

void ShrinkVote::publish_vote() {
  ByteWriter message = begin_message(ControlMessage::vote, group_.members.context);
  paxos_.vote().write(message);
  messenger_.broadcast(group_.members, message);
}

void ShrinkVote::time_out() {
  const std::vector<int> missing = paxos_.missing();
  const std::string cause =
      missing.empty()
          ? "the vote did not end"
          : fmt::format("going on needs a majority of the ranks that are not proven dead, and {} did not vote",
                        name_ranks(missing));
  give_up(Error(
      errc::timeout,
      fmt::format("shrink timed out on rank {} after {:g} s: {}", group_.members.rank, seconds_in(timeout_), cause),
      missing));
}

void ShrinkVote::give_up(const Error& why) {
  if (!is_waiting()) return;
  paxos_.withdraw();
  publish_vote();
  finish_waiters(why);
}

void ShrinkVote::abandon(const std::shared_ptr<Failure>& failure) noexcept {
  while (is_waiting()) finish_oldest(failure);
}

void ShrinkVote::finish_oldest(std::shared_ptr<Failure> failure) noexcept {
  group_.scheduler.finish_after_hold(*waiters_.front()->task, std::move(failure));
  group_.scheduler.destroy_after_unlock(std::move(waiters_.front()));
  waiters_.pop_front();
}

void ShrinkVote::finish_waiters(const std::optional<Error>& error) {
  const Survivors& survivors = paxos_.vote().survivors;
  group_.log(error ? LogLevel::error : LogLevel::info,
             error ? error->what() : "the group has shrunk to " + name_ranks(survivors.ranks.ranks()));
  while (is_waiting()) {
    std::optional<Error> outcome = error;
    try {
      if (!outcome) waiters_.front()->on_decided(survivors);
    } catch (const std::bad_alloc&) {
      throw;  // Peers are using a group that this rank has failed to open.
    } catch (const Error& refusal) {
      outcome = refusal;
    } catch (...) {
      outcome = group_.current_error();
    }
    finish_oldest(outcome ? group_.make_failure(*outcome) : nullptr);
  }
  group_.close_if_drained();
}

}  // namespace tutti::runtime
