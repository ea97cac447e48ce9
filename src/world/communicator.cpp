#include "world/communicator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backend/names.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

Error too_many_pending(int rank, std::uint64_t pending) {
  return {errc::exhausted,
          fmt::format("rank {} has {} operations pending, which is its max_pending: await them or room() first", rank,
                      pending),
          {rank}};
}

bool is_short_operation(const Operation& operation) noexcept {
  return operation.runner_kind != RunnerKind::gpu && operation.call.signature.counts != Counts::dynamic &&
         is_short(operation.call.collective.input, operation.call.collective.output);
}

/// Takes the name out of `spec`.
std::shared_ptr<const GroupLabel> label_of(GroupSpec& spec) {
  const bool is_fake = spec.backend.name == fake_backend;
  return make_recycled<GroupLabel>(spec.context, std::move(spec.name), spec.backend.name,
                                   spec.origin.has_same_ranks ? spec.origin.source->label->world_ranks
                                                              : std::make_shared<const std::vector<int>>(
                                                                    is_fake ? std::vector<int>() : spec.world_ranks),
                                   spec.origin.scope_id);
}

ScopeTime scope_time_of(const GroupSpec& spec, const TimeSource& time) noexcept {
  if (!spec.origin.scope_id) return {};
  const Instant start = time.start_of(spec.timeout);
  const Instant deadline = after(start, spec.timeout);
  if (const ScopeTime& outer = spec.origin.source->scope_time; outer.deadline < deadline) return outer;
  return {
      .timeout = spec.timeout, .opened = time.tick(), .halfway = after(start, spec.timeout / 2), .deadline = deadline};
}

GroupIdentity identity_of(WorldServices& world, GroupSpec& spec) {
  CallCounts* counts = spec.origin.is_named ? world.telemetry.metrics.counts_for(spec.name) : nullptr;
  return {.label = label_of(spec),
          .counts = counts != nullptr ? *counts : spec.origin.source->counts,
          .scope_time = scope_time_of(spec, world.scheduler.time())};
}

Membership membership_of(GroupSpec& spec) {
  Membership members;
  members.context = spec.context;
  members.rank = spec.rank;
  members.is_scope = spec.origin.scope_id.has_value();
  members.world_ranks = std::move(spec.world_ranks);
  spec.origin.has_same_ranks ? void(members.by_world_rank = spec.origin.source->members.by_world_rank)
                             : members.index_ranks();
  return members;
}

}  // namespace

Communicator::Communicator(WorldServices& world, GroupSpec&& spec, OnClosed on_closed)
    : Communicator(world, identity_of(world, spec), spec, std::move(on_closed)) {}

Communicator::Communicator(WorldServices& world, GroupIdentity identity, GroupSpec& spec, OnClosed on_closed)
    : GroupSink(world.scheduler, world.telemetry, world.groups, std::move(identity), membership_of(spec), spec.timeout),
      world_(world),
      on_closed_(std::move(on_closed)),
      runners_(*this, world.data, spec.backend, spec.origin.has_same_ranks ? spec.origin.source : nullptr),
      permits_(*this, world.limits.max_pending),
      watchdog_(*this, world.messenger) {}

void Communicator::take_place(const GroupOrigin& origin) {
  if (origin.source == nullptr) return;
  watchdog_.set_stall_hook(origin.source->watchdog_.stall_hook());
  Communicator* above = origin.is_successor ? origin.source->parent() : origin.source;
  TUTTI_ASSERT(above == nullptr || !above->lifecycle.is_closed());
  attach_to(above);
}

void Communicator::on_opened() {
  if (parent() != nullptr && parent()->subgroups_error_) fail_as_subgroup(*parent()->subgroups_error_);
}

void Communicator::set_stall_hook(const std::shared_ptr<Watchdog::StallHook>& hook) {
  if (hook == watchdog_.stall_hook()) return;
  for (const std::shared_ptr<Communicator>& below : descendants()) {
    if (below->watchdog_.stall_hook() == watchdog_.stall_hook()) below->watchdog_.set_stall_hook(hook);
  }
  watchdog_.set_stall_hook(hook);
}

// Starting and finishing calls.

void Communicator::start(std::span<Operation* const> operations) {
  scheduler.catch_up();
  if (members.is_scope) scheduler.contain([this] { fail_if_overdue(); });
  const bool is_batch = operations.size() > 1;
  if (is_batch) RunnerSet::prepare_batch(operations);
  // A receive sends nothing, and nor does a call that is refused, so the call after one may still go at once.
  const bool is_receive = operations.front()->call.signature.kind == CallKind::recv;
  const bool goes_at_once = lifecycle.is_open() && has_real_peers() &&
                            (is_batch || (is_receive ? scheduler.is_idle() : scheduler.take_first_write()));
  for (Operation* operation : operations) {
    if (permits_.is_full() && !lifecycle.is_closing()) [[unlikely]] {
      scheduler.contain([this] { fail(too_many_pending(members.rank, counters.pending)); });
    }
    scheduler.contain([&] { admit(*operation); });
  }
  scheduler.contain([&] { runners_.end_batch(goes_at_once && !scheduler.has_left_world()); });
}

/// The operation is pending or finished before anything can throw.
inline void Communicator::admit(Operation& operation) {
  operation.began = scheduler.time().tick();
  if (!lifecycle.is_open()) [[unlikely]] {
    const std::shared_ptr<Failure> cause = refusal();
    operation.leave_group();
    record_refusal(operation.summary(), cause);
    return scheduler.finish(operation, cause);
  }
  const Duration limit = limit_for(operation.timeout);
  operation.number = record_start(operation.call.signature.kind, operation.call.key);
  add_pending(operation, limit, watchdog_.start_of(limit, operation.began));
  try {
    operation.runner = &runners_.choose(operation);
    operation.runner->start(operation);
  } catch (...) {
    fail_with_current_exception();
  }
}

void Communicator::add_pending(Operation& operation, Duration limit, Instant start) noexcept {
  TUTTI_ASSERT(lifecycle.is_open());
  operation.runner = &runners_.native();
  pending.push_back(operation);
  keep_time();
  scheduler.add_pending(operation, watchdog_.watch(operation, limit, start), is_short_operation(operation));
}

void Communicator::on_inputs_ready(Operation& operation) {
  if (failure()) return;
  scheduler.notify_pollers();
  try {
    operation.runner->on_inputs_ready(operation);
  } catch (...) {
    fail_with_current_exception();
  }
}

void Communicator::on_failed_input(Failure& cause) {
  if (&cause != failure().get()) cause.is_reported = true;  // It lives on in this group's failure.
  // The cause's ranks are another group's, so only its text can name them.
  fail(in_context(fmt::format("an input on rank {} came from a call that failed", members.rank), cause.error,
                  {members.rank}));
}

bool Communicator::abandon(Operation& operation) {
  if (operation.runner->flush_if_buffered(operation)) return false;
  const Error error(errc::aborted,
                    fmt::format("rank {} dropped the last handle of an unfinished {} on borrowed memory", members.rank,
                                describe(operation.call.signature)),
                    {members.rank});
  if (operation.runner->can_withdraw(operation)) {
    const std::shared_ptr<Failure> withdrawn = make_failure(error);
    withdrawn->is_reported = true;
    finish(operation, withdrawn);
  } else {
    fail(error);
  }
  return true;
}

void Communicator::succeed(Operation& operation) {
  const native::Transfer* transfer = operation.transfer;
  if (transfer != nullptr) *operation.result = {.source = transfer->envelope.source, .count = transfer->envelope.count};
  try {
    if (operation.hooks) {
      operation.hooks->on_success(
          {.envelope = transfer != nullptr ? transfer->envelope : native::Envelope(), .sizes = {}});
    }
  } catch (const std::bad_alloc&) {
    throw;  // Peers may be using a group that this rank has failed to open.
  } catch (...) {
    return fail_with_current_exception();
  }
  finish(operation, nullptr);
}

void Communicator::finish(Operation& operation, std::shared_ptr<Failure> failure) {
  TUTTI_ASSERT(operation.Hook<>::is_linked() && !operation.is_memory_in_use);
  operation.runner->on_finish(operation, failure);
  operation.leave_group();
  watchdog_.forget(operation);
  has_backlog_.store(false, std::memory_order_relaxed);
  record_finish(operation.summary(), operation.bytes(), failure);
  scheduler.finish(operation, std::move(failure));
  if (permits_.has_waiters()) permits_.grant();
  stop_time_if_idle();
  if (end_ && (!members.left.empty() || members.is_scope)) tell_if_ended();
  if (lifecycle.is_closing()) close_if_drained();
}

void Communicator::expire(Instant now) {
  permits_.expire(now);
  detector_.expire(now);
  if (!failure()) watchdog_.expire(now);
  if (end_) tell_if_ended();
  if (shrink_vote_) shrink_vote_->reconsider();
  if (linger_.is_waiting()) close_if_drained();
  if (!detector_.has_pending_backend_error() || failure()) stop_time_if_idle();
}

inline void Communicator::stop_time_if_idle() noexcept {
  const bool awaits_deadline = end_ && members.is_scope;
  if (!is_busy() && !permits_.has_waiters() && !linger_.is_waiting() && !awaits_deadline) Hook<Timed>::unlink();
}

// Failing.

void Communicator::abort(const Error& error, bool is_reported) {
  fail_everywhere(error, is_reported);
  if (shrink_vote_) shrink_vote_->give_up(error);
}

/// Peers must hear the cause before they feel its effects, so even one that came from a peer is passed on.
void Communicator::fail_everywhere(const Error& error, bool is_reported) {
  if (!lifecycle.can_fail()) return;
  const bool follows_ancestor = members.is_scope && has_failed_ancestor();
  world_.messenger.announce_failure(members, scope_time.timeout, error, /*may_overtake=*/!follows_ancestor);
  fail_as_announced(error, is_reported);
}

bool Communicator::has_failed_ancestor() const noexcept {
  return had_failed_ancestor_ || (parent() != nullptr && (parent()->failure() || parent()->has_failed_ancestor()));
}

void Communicator::fail_as_announced(const Error& error, bool is_reported) {
  if (!lifecycle.can_fail()) return;
  for (const Operation& operation : pending) {
    if (operation.hooks) operation.hooks->on_group_failure(error);
  }
  // Requests fail routinely, and are cancelled with nothing wrong.
  if (!members.is_scope) scheduler.destroy_after_unlock(world_.tracer.on_failure(members.context, error));
  const bool is_cancelled = members.is_scope && error.code() == errc::aborted;
  const Error placed = attributed(error);
  log(is_cancelled ? LogLevel::info : LogLevel::error, placed.what());
  ++(members.is_scope ? telemetry.metrics.events.failed_scopes : telemetry.metrics.events.failed_groups);
  // The groups made from a scope are part of its request. Their ranks differ, so only the text can name the culprits.
  if (members.is_scope) fail_subgroups(Error(code_of(error), placed.message()));
  fail_here(error, is_reported);
}

void Communicator::fail_here(const Error& error, bool is_reported) {
  lifecycle.fail(make_failure(error));
  failure()->is_reported = is_reported;
  stop_calls();
}

void Communicator::fail_if_doomed() {
  detector_.fail_if_peer_dead();
  fail_if_overdue();
}

/// A call that is pending times out itself, and then says whom it has waited for.
void Communicator::fail_if_overdue() {
  if (!lifecycle.is_open() || !pending.empty() || !is_overdue()) return;
  fail(Error(errc::timeout,
             fmt::format("the scope's {:g} s ran out on rank {}, which had no call pending",
                         seconds_in(scope_time.timeout), members.rank),
             {members.rank}));
}

/// Fails every group that has been or will be made from this one, on every member.
void Communicator::fail_subgroups_everywhere() {
  if (subgroups_error_) return;
  const std::string cause = failure() ? ", after: " + failure()->error.message() : "";
  const Error error(errc::aborted, fmt::format("world rank {} is shrinking '{}' with its sub-groups{}",
                                               members.world_ranks[members.rank], label->name, cause));
  world_.messenger.announce_subgroups_failed(members, error);
  fail_subgroups(error);
}

void Communicator::fail_subgroups(const Error& error) {
  if (subgroups_error_) return;
  subgroups_error_ = error;
  for (std::shared_ptr<Communicator>& below : descendants()) {
    scheduler.fall_back();  // A scope with no call of its own may be failed while fast calls are kept.
    below->fail_as_subgroup(error);
    scheduler.destroy_after_unlock(std::move(below));
  }
}

/// A member's death says more than `error` does.
void Communicator::fail_as_subgroup(const Error& error) {
  subgroups_error_ = error;
  abort(members.dead.empty() ? error : native::lost_peers(members, members.dead));
}

/// Fails what is pending, each call as soon as its memory is safe. All are aborted before any finishes, since an abort
/// may hold failures back.
void Communicator::stop_calls() {
  runners_.stop(failure()->error);
  for (Operation& operation : pending) operation.runner->abort(operation);
  permits_.grant();
  for (auto next = pending.begin(); next != pending.end();) {
    Operation& operation = *next;
    ++next;
    if (!operation.is_memory_in_use) finish(operation, failure());
  }
  tell_if_ended();
}

void Communicator::on_out_of_memory() {
  lifecycle.fail(scheduler.shortage());
  stop_calls();
  if (shrink_vote_) shrink_vote_->abandon(scheduler.shortage());
  close_if_drained();
}

// What peers do.

/// Empty if `world_rank` is no member, or none that this rank still listens to.
std::optional<int> Communicator::rank_of(int world_rank) const noexcept {
  if (!has_real_peers() || lifecycle.is_closed()) return std::nullopt;
  return members.rank_of(world_rank);
}

void Communicator::on_message(int world_rank, ControlMessage kind, ByteReader& body) {
  const std::optional<int> rank = rank_of(world_rank);
  if (!rank) return;
  if (kind == ControlMessage::abort) {
    // A relayed message is on its way to every member, ahead of anything that this rank says from now on.
    const Error error = read_error(body);
    world_.messenger.is_relayed() ? fail_as_announced(error, /*is_reported=*/false) : fail(error);
  }
  if (kind == ControlMessage::fail_subgroups) fail_subgroups(read_error(body));
  if (kind == ControlMessage::status_reply) watchdog_.on_reply(*rank, StatusReply::read(body));
  if (kind == ControlMessage::vote) shrink_vote().on_vote(*rank, PaxosState::read(body, members.size()));
}

void Communicator::on_departure(int world_rank, MemberState state) {
  const std::optional<int> rank = rank_of(world_rank);
  if (!rank || !world_.data->protocol.note_departure(members, *rank, state)) return;
  const Instant now = scheduler.time().now();
  if (is_lost(state) && !members.is_scope)
    log(LogLevel::warning, attributed(native::lost_peers(members, {*rank})).message());
  if (shrink_vote_) shrink_vote_->reconsider();
  watchdog_.review(now);
  if (!members.is_broken && runners_.needs(state)) {
    fail(native::lost_peers(members, members.dead.empty() ? std::vector{*rank} : members.dead));
  }
  if (state == MemberState::shrinking) lifecycle.on_peer_shrinking();
  tell_if_ended();
  if (is_lost(state)) detector_.on_member_lost(now);
}

void Communicator::on_peer_out_of_memory(int world_rank) {
  const std::optional<int> rank = rank_of(world_rank);
  if (!rank || members.has_left(*rank)) return;
  fail(Error(errc::exhausted, fmt::format("rank {} has run out of memory", *rank), {*rank}));
}

/// Frames that were on their way when a group broke, or when their sender left, may have lost their calls.
void Communicator::on_violation(const native::Violation& violation) {
  const std::optional<int> rank = rank_of(violation.world_rank);
  if (members.is_broken || (violation.is_stray && rank && members.has_left(*rank))) return;
  const std::string sender =
      rank ? fmt::format("rank {}", *rank) : fmt::format("rank {} of the world", violation.world_rank);
  fail(Error(errc::mismatch,
             fmt::format("{} sent rank {} a frame that makes no sense: {}", sender, members.rank, violation.what),
             rank ? std::vector{*rank} : std::vector<int>()));
}

// Ending.

detail::Handle Communicator::await_end() {
  scheduler.catch_up();
  if (end_) return end_;
  auto* task = new Task(scheduler.shared_from_this());
  detail::Handle handle(task);
  if (lifecycle.is_closing()) {
    scheduler.finish(*task, nullptr);
    return handle;
  }
  end_ = handle;
  scheduler.add_passive(*task);
  scheduler.contain([this] { tell_if_ended(); });
  return handle;
}

void Communicator::tell_if_ended() {
  if (end_ && !lifecycle.is_closing()) fail_if_doomed();
  if (!end_) return;
  if (lifecycle.has_ended()) return scheduler.finish_after_hold(static_cast<Task&>(*std::exchange(end_, {})), nullptr);
  if (!members.is_scope || !pending.empty()) return;
  keep_time();
  scheduler.watch_deadline(scope_time.deadline);
}

ShrinkVote& Communicator::shrink_vote() {
  if (!shrink_vote_) shrink_vote_ = std::make_unique<ShrinkVote>(*this, world_.messenger);
  return *shrink_vote_;
}

void Communicator::shrink(const std::vector<int>& excluded, Duration limit, bool with_subgroups, Task& task,
                          ShrinkVote::OnDecided on_decided, std::optional<std::int64_t> progress) {
  scheduler.catch_up();
  if (scheduler.has_left_world()) return scheduler.finish(task, scheduler.shortage());
  shrink_vote().add_waiter(task, std::move(on_decided));
  keep_time();
  scheduler.contain([&] {
    if (with_subgroups) fail_subgroups_everywhere();
    if (lifecycle.state() != Lifecycle::State::shrinking) begin_shrinking();
    shrink_vote_->start(excluded, limit, progress.value_or(calls_completed()));
  });
}

void Communicator::begin_shrinking() {
  const Error cause = native::lost_peers(members, members.dead.empty() ? std::vector{members.rank} : members.dead);
  // If all is well, peers that are still in a call which this rank has finished must be let finish it too.
  if (!pending.empty() || !members.dead.empty()) fail(cause);
  if (!failure()) fail_here(cause, /*is_reported=*/true);
  failure()->is_reported = true;
  lifecycle.begin_shrinking();
  world_.messenger.announce_departure(members, ControlMessage::revoke);
}

void Communicator::close(Task* waiter) {
  if (waiter != nullptr) {
    if (lifecycle.is_closed()) return scheduler.finish(*waiter, nullptr);
    closers_.push(*waiter);
    const Instant start = watchdog_.start_of(timeout, scheduler.time().tick());
    const Instant latest = after(start, timeout);
    linger_.limit_to(latest);
    for (Operation& operation : pending) {
      if (operation.deadline > latest) scheduler.watch_deadline(watchdog_.watch(operation, timeout, start));
    }
  }
  lifecycle.begin_closing();
  tell_if_ended();
  permits_.grant();
  close_if_drained();
}

void Communicator::close_if_drained() {
  if (!lifecycle.is_closing() || lifecycle.is_closed() || is_busy() || !runners_.release()) return;
  if (has_real_peers() && linger_.must_wait(world_.data->network)) return;
  runners_.close();
  lifecycle.finish_closing();
  if (shrink_vote_) shrink_vote_->unlink();
  // A hook goes with the group that it was given to, since what it refers to may go next.
  const bool is_inherited = parent() != nullptr && parent()->watchdog_.stall_hook() == watchdog_.stall_hook();
  is_inherited ? watchdog_.set_stall_hook(nullptr) : set_stall_hook(nullptr);
  if (failure() || had_failed_ancestor_) {
    for (Communicator& child : children_) child.had_failed_ancestor_ = true;
  }
  detach();
  const std::shared_ptr<Failure> unreported = lifecycle.first_unreported();
  while (!closers_.empty()) scheduler.finish_after_hold(closers_.pop(), unreported);
  on_closed_(*this);
}

}  // namespace tutti::runtime
