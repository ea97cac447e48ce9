// How a group ends: the part of `Communicator` that fails, loses members, shrinks and closes.
#include <fmt/format.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "engine/gpu_calls.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// A sparse call may never talk to a rank that has died, so it is given this long to show that it has no need to.
constexpr Duration wait_for_agreement = std::chrono::milliseconds(50);

/// A backend may feel a peer's failure before the notice that explains it arrives. This is how long that gets.
constexpr Duration wait_for_a_cause = std::chrono::milliseconds(250);

/// How often a closing group looks whether the system has sent its last bytes, and for how long.
constexpr Duration linger_interval = std::chrono::milliseconds(1);
constexpr Duration longest_linger = std::chrono::seconds(10);

}  // namespace

void Communicator::fail(const Error& error, bool is_reported) {
  if (failure_ || is_closed_) return;
  // First, so that peers hear the cause before they feel its effects. For that, one heard from a peer is passed on too.
  if (!is_fake_) engine_.directory().announce_failure(*this, error);
  engine_.dispose(engine_.tracer().on_failure(members_.context, error));
  log(LogLevel::error, error.what());
  stop(error, is_reported);
}

/// Fails the group on this rank alone.
void Communicator::stop(const Error& error, bool is_reported) {
  failure_ = std::make_shared<Failure>(error);
  failure_->is_reported = is_reported;
  stop_calls();
}

void Communicator::revoke() {
  members_.is_broken = true;
  if (!is_fake_ && !engine_.has_left_world()) engine_.exchange()->revoke(members_);
}

/// Fails what is pending, each call as soon as its memory is safe.
void Communicator::stop_calls() {
  revoke();
  if (sequencer_) sequencer_->stop(failure_->error);
  if (gpu_calls_) gpu_calls_->stop(failure_->error);
  grant_room();
  for (auto next = pending_.begin(); next != pending_.end();) {
    Operation& operation = *next;
    ++next;
    if (native::Transfer* transfer = std::exchange(operation.transfer, nullptr)) {
      if (transfer->is_exposed && transfer->event != native::Transfer::Event::succeeded) {
        operation.is_in_backend = true;
        engine_.copier().cut_off_output(operation);
      }
      engine_.exchange()->release(*transfer);
    }
    if (!operation.is_in_backend) finish(operation, failure_);
  }
  tell_if_ended();
}

void Communicator::on_out_of_memory() {
  if (!failure_) failure_ = engine_.shortage();
  stop_calls();
  if (recovery_) recovery_->abandon(engine_.shortage());
  close_if_drained();
}

void Communicator::on_peer_out_of_memory(int world_rank) {
  const std::optional<int> rank = rank_of(world_rank);
  if (!rank || members_.has_left(*rank)) return;
  fail(Error(errc::exhausted, fmt::format("rank {} has run out of memory", *rank), {*rank}));
}

/// Frames that were on their way when a group broke, or when their sender left, may have lost their calls.
void Communicator::on_violation(const native::Violation& violation) {
  const std::optional<int> rank = rank_of(violation.world_rank);
  if (members_.is_broken || (violation.is_stray && rank && members_.has_left(*rank))) return;
  const std::string sender =
      rank ? fmt::format("rank {}", *rank) : fmt::format("rank {} of the world", violation.world_rank);
  fail(Error(errc::mismatch,
             fmt::format("{} sent rank {} a frame that makes no sense: {}", sender, members_.rank, violation.what),
             rank ? std::vector{*rank} : std::vector<int>()));
}

detail::Handle Communicator::await_end() {
  engine_.catch_up();
  if (end_) return end_;
  auto* task = new Task(engine_.shared_from_this());
  detail::Handle handle(task);
  if (is_closing_) {
    engine_.finish(*task, nullptr);
    return handle;
  }
  end_ = handle;
  engine_.add_pending(never);
  ++engine_.onlookers;
  engine_.contain([this] { tell_if_ended(); });
  return handle;
}

void Communicator::tell_if_ended() {
  if (end_ && !is_closing_) heed_deaths();
  if (!end_ || !(failure_ || is_closing_ || has_shrinking_peer_)) return;
  engine_.finish(static_cast<Task&>(*std::exchange(end_, {})), nullptr);
  --engine_.onlookers;
  engine_.remove_pending();
}

void Communicator::on_backend_error(const Error& error) {
  const bool is_doubtful = error.code() == errc::peer_lost;
  const Error named = in_context(fmt::format("on rank {}", members_.rank), error,
                                 error.ranks().empty() && !is_doubtful ? std::vector{members_.rank} : error.ranks());
  if (!is_doubtful) return fail(named);
  if (doubtful_error_) return;
  doubtful_error_ = named;
  doubt_ends_ = engine_.time().now() + wait_for_a_cause;
  keep_time();
  engine_.watch_deadline(doubt_ends_);
}

void Communicator::abort(const Error& error, bool is_reported) {
  fail(error, is_reported);
  if (recovery_) recovery_->give_up(error);
}

void Communicator::heed_deaths() {
  if (pending_.empty() && !members_.dead.empty()) fail(native::lost_peers(members_, members_.dead));
}

std::optional<int> Communicator::rank_of(int world_rank) const noexcept {
  const auto found = std::ranges::find(members_.world_ranks, world_rank);
  if (is_fake_ || is_closed_ || found == members_.world_ranks.end()) return std::nullopt;
  return static_cast<int>(found - members_.world_ranks.begin());
}

void Communicator::on_departure(int world_rank, MemberState standing) {
  const std::optional<int> rank = rank_of(world_rank);
  if (!rank || !engine_.exchange()->note_departure(members_, *rank, standing)) return;
  const Instant now = engine_.time().now();
  const bool is_lost = std::ranges::count(members_.dead, *rank) > 0;
  if (is_lost) log(LogLevel::warning, native::lost_peers(members_, {*rank}).message());
  if (recovery_) recovery_->reconsider();
  watchdog.review(now);
  const bool is_needed = (sequencer_ && sequencer_->needs_every_rank()) || (gpu_calls_ && gpu_calls_->needs(standing));
  if (is_needed && !members_.is_broken) {
    fail(native::lost_peers(members_, members_.dead.empty() ? std::vector{*rank} : members_.dead));
  }
  has_shrinking_peer_ |= standing == MemberState::shrinking;
  tell_if_ended();
  if (!is_lost || !members_.topology) return;
  agreement_due_ = std::min(agreement_due_, now + wait_for_agreement);
  engine_.watch_deadline(agreement_due_);
}

void Communicator::expire_agreement(Instant now) {
  if (now < agreement_due_) return engine_.watch_deadline(agreement_due_);
  agreement_due_ = never;
  for (const Operation& operation : pending_) {
    if (operation.transfer == nullptr || !operation.transfer->is_sparse || operation.is_agreed()) continue;
    return fail(native::lost_peers(members_, members_.dead));
  }
}

void Communicator::on_notice(int world_rank, Notice kind, ByteReader& body) {
  const std::optional<int> rank = rank_of(world_rank);
  if (!rank) return;
  if (kind == Notice::failed) fail(read_error(body));
  if (kind == Notice::answer) watchdog.on_answer(*rank, Answer::read(body));
  if (kind == Notice::vote) recovery().on_vote(*rank, PaxosState::read(body, members_.size()));
}

void Communicator::expire(Instant now) {
  expire_rooms(now);
  if (doubtful_error_ && !failure_) now < doubt_ends_ ? engine_.watch_deadline(doubt_ends_) : fail(*doubtful_error_);
  expire_agreement(now);
  if (!failure_) watchdog.expire(now);
  if (recovery_) recovery_->reconsider();
  if (linger_ends_) close_if_drained();
  if (!doubtful_error_ || failure_) rest();
}

Recovery& Communicator::recovery() {
  if (!recovery_) recovery_ = std::make_unique<Recovery>(*this);
  return *recovery_;
}

void Communicator::shrink(const std::vector<int>& excluded, Duration limit, Task& task, Recovery::Conclude conclude) {
  engine_.catch_up();
  if (engine_.has_left_world()) return engine_.finish(task, engine_.shortage());
  recovery().add_waiter(task, std::move(conclude));
  keep_time();
  engine_.contain([&] {
    if (!std::exchange(is_shrinking_, true)) begin_shrinking();
    recovery_->start(excluded, limit);
  });
}

void Communicator::begin_shrinking() {
  const Error cause = native::lost_peers(members_, members_.dead.empty() ? std::vector{members_.rank} : members_.dead);
  // If all is well, peers that are still in a call which this rank has finished must be let finish it too.
  if (!pending_.empty() || !members_.dead.empty()) fail(cause);
  if (!failure_) stop(cause, /*is_reported=*/true);
  failure_->is_reported = true;
  engine_.directory().announce_departure(*this, Notice::shrinking);
}

void Communicator::close(Task* waiter) {
  if (waiter != nullptr) {
    if (is_closed_) return engine_.finish(*waiter, nullptr);
    closers_.push(*waiter);
    const Instant start = watchdog.start_of(timeout);
    const Instant latest = after(start, timeout);
    close_due_ = std::min(close_due_, latest);
    for (Operation& operation : pending_) {
      if (operation.deadline > latest) engine_.watch_deadline(watchdog.watch(operation, timeout, start));
    }
  }
  is_closing_ = true;
  tell_if_ended();
  grant_room();
  close_if_drained();
}

/// A socket that has been closed drops its unsent bytes if any more come in. So the last group waits for them to go.
bool Communicator::must_linger() {
  const Instant now = engine_.time().now();
  const Instant latest = std::min(linger_ends_.value_or(never), close_due_);
  bool is_delivering = false;
  if (!is_fake_ && !failure_ && engine_.directory().open_count() == 1 && now < latest) {
    const transport::Network& network = *engine_.network();
    for (int peer = 0; peer < network.size(); ++peer) is_delivering |= network.is_delivering(peer);
  }
  if (is_delivering && !linger_ends_) {
    linger_ends_ = now + std::min(timeout, longest_linger);
    engine_.add_pending(never);
    keep_time();
  } else if (!is_delivering && linger_ends_) {
    linger_ends_.reset();
    engine_.remove_pending();
  }
  if (is_delivering) engine_.watch_deadline(now + linger_interval);
  return is_delivering;
}

void Communicator::close_if_drained() {
  if (!is_closing_ || is_closed_ || is_busy() || (gpu_calls_ && !gpu_calls_->release()) || must_linger()) return;
  revoke();
  if (gpu_calls_) engine_.dispose(std::move(gpu_calls_));
  if (sequencer_) {
    sequencer_->stop(failure_ ? failure_->error : Error(errc::aborted, "the group is closed"));
    engine_.dispose(std::move(sequencer_));
  }
  is_closed_ = true;
  if (recovery_) recovery_->unlink();
  watchdog.set_stall_hook(nullptr, std::nullopt);
  std::erase_if(unreported_, [](const std::shared_ptr<Failure>& failure) { return failure->is_reported.load(); });
  while (!closers_.empty())
    engine_.finish_after_traces(closers_.pop(), unreported_.empty() ? nullptr : unreported_.front());
  engine_.directory().close(*this);
}

}  // namespace tutti::runtime
