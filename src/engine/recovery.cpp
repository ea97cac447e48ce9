#include "engine/recovery.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "engine/communicator.hpp"
#include "engine/notice.hpp"

namespace tutti::runtime {
namespace {

/// The second half of a timeout is kept for voting, up to this much.
constexpr Duration longest_vote = std::chrono::seconds(10);
/// So that several members have time to take over from a silent proposer.
constexpr int turns_in_a_vote = 16;

}  // namespace

Recovery::Recovery(Communicator& group) : group_(group), election_(group.members()) {}

void Recovery::add_waiter(Task& task, Conclude conclude) {
  waiters_.push_back(std::make_shared<Waiter>(Waiter{.task = &task, .conclude = std::move(conclude)}));
  group_.engine().add_pending(never);
}

void Recovery::start(const std::vector<int>& excluded, Duration timeout) {
  if (waiters_.size() == 1 && !election_.vote().is_final) {
    const Duration voting = std::min(timeout / 2, longest_vote);
    timeout_ = timeout;
    deadline_ = after(group_.engine().time().now(), timeout);
    election_.join(excluded, group_.calls_completed(), deadline_ - voting, voting / turns_in_a_vote);
    publish_vote();
  }
  reconsider();
}

void Recovery::on_vote(int rank, PaxosState vote) {
  election_.hear(rank, std::move(vote));
  reconsider();
}

void Recovery::reconsider() {
  if (is_waiting()) group_.engine().defer(*this);
}

void Recovery::run_deferred() {
  if (!is_waiting()) return;
  const Instant now = group_.engine().time().now();
  while (election_.step(now)) publish_vote();
  if (election_.vote().is_final) return finish_waiters(std::nullopt);
  if (now >= deadline_) return time_out();
  group_.engine().watch_deadline(std::min(deadline_, election_.next_step(now)));
}

/// A vote that its proposer has counted is then on its way to everyone, even if this rank dies meanwhile.
void Recovery::publish_vote() {
  const Membership& members = group_.members();
  ByteWriter notice = begin_notice(Notice::vote, members.context);
  election_.vote().write(notice);
  for (int turn = 1; turn <= members.size(); ++turn) {
    const int rank = (election_.vote().promised.proposer + turn) % members.size();
    if (rank != members.rank) group_.engine().control()->send(members.world_ranks[rank], notice.bytes());
  }
}

void Recovery::time_out() {
  const std::vector<int> missing = election_.missing();
  const std::string cause =
      missing.empty()
          ? "the vote did not end"
          : fmt::format("going on needs a majority of the ranks that are not proven dead, and {} did not vote",
                        name_ranks(missing));
  give_up(Error(
      errc::timeout,
      fmt::format("shrink timed out on rank {} after {:g} s: {}", group_.members().rank, seconds_in(timeout_), cause),
      missing));
}

void Recovery::give_up(const Error& why) {
  if (!is_waiting()) return;
  election_.withdraw();
  publish_vote();
  finish_waiters(why);
}

void Recovery::abandon(const std::shared_ptr<Failure>& failure) noexcept {
  while (is_waiting()) finish_oldest(failure);
}

void Recovery::finish_oldest(std::shared_ptr<Failure> failure) noexcept {
  Engine& engine = group_.engine();
  engine.finish(*waiters_.front()->task, std::move(failure));
  engine.dispose(std::move(waiters_.front()));
  waiters_.pop_front();
  engine.remove_pending();
}

void Recovery::finish_waiters(const std::optional<Error>& error) {
  const Survivors& survivors = election_.vote().survivors;
  group_.log(error ? LogLevel::error : LogLevel::info,
             error ? error->what() : "the group has shrunk to " + name_ranks(survivors.ranks));
  while (is_waiting()) {
    std::optional<Error> outcome = error;
    try {
      if (!outcome) waiters_.front()->conclude(survivors);
    } catch (const std::bad_alloc&) {
      throw;  // Peers are using a group that this rank has failed to open.
    } catch (const Error& refusal) {
      outcome = refusal;
    } catch (...) {
      outcome = current_error(group_.members().rank);
    }
    finish_oldest(outcome ? std::make_shared<Failure>(*outcome) : nullptr);
  }
  group_.close_if_drained();
}

}  // namespace tutti::runtime
