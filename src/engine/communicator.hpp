#pragma once

#include "async/failure.hpp"
#include "engine/engine.hpp"
#include "engine/operation.hpp"
#include "engine/recovery.hpp"
#include "engine/watchdog.hpp"

namespace tutti::runtime {

class GpuCalls;
class Sequencer;
class Room;

/// One group's calls, from when they take their place until they finish, and the group's failure and closing.
/// Every member needs the engine's lock, but for those that read what never changes.
class Communicator : public std::enable_shared_from_this<Communicator>, public Hook<Open>, public Hook<Timed> {
 public:
  Communicator(Engine& engine, std::uint64_t context, int rank, std::vector<int> world_ranks, std::string name,
               const BackendInfo& backend, Duration timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] Engine& engine() const noexcept { return engine_; }
  [[nodiscard]] const native::GroupView& members() const noexcept { return members_; }
  [[nodiscard]] native::GroupView& members() noexcept { return members_; }
  [[nodiscard]] bool is_fake() const noexcept { return is_fake_; }
  [[nodiscard]] const std::shared_ptr<const GroupLabel>& label() const noexcept { return label_; }

  // What the user asks for.

  void start(std::span<Operation* const> operations);
  /// Finishes when there is room for another call.
  detail::Handle await_room();
  /// See `Group::ended`.
  detail::Handle await_end();
  /// Refuses new calls, and closes when the pending ones have finished. `waiter`, if any, finishes then.
  void close(Task* waiter);
  /// For a group that nobody holds, since opening it ran out of memory. It closes when the rank leaves the world.
  void close_unused() noexcept { is_closing_ = true; }
  /// Fails every call, here and on the other ranks, unless the group has failed already. `is_reported` says
  /// that the user knows of it.
  void fail(const Error& error, bool is_reported = false);
  /// The same, and it ends a `shrink` too.
  void abort(const Error& error, bool is_reported = false);
  /// Ends the group's calls, and joins the vote on who goes on. If it throws, it has not taken `task`.
  void shrink(const std::vector<int>& excluded, Duration limit, Task& task, Recovery::Conclude conclude);
  /// The last handle of a call on borrowed memory has gone. Returns whether it may touch that until it finishes.
  bool abandon(Operation& operation);
  /// Fails the group if a member has died, unless calls are pending that may do without it.
  void heed_deaths();

  [[nodiscard]] const std::shared_ptr<Failure>& failure() const noexcept { return failure_; }
  [[nodiscard]] bool is_closing() const noexcept { return is_closing_; }
  [[nodiscard]] bool is_busy() const noexcept { return !pending_.empty() || (recovery_ && recovery_->is_waiting()); }
  /// In the order in which they were made.
  [[nodiscard]] const List<Operation>& pending() const noexcept { return pending_; }
  /// How many collectives have been made with `key`, or `unnumbered` if it is not counted.
  [[nodiscard]] std::int64_t calls_made(std::uint64_t key = 0) const noexcept { return numbers_.made(key); }
  /// How many with key 0 have succeeded before the first that has not.
  [[nodiscard]] std::int64_t calls_completed() const noexcept;
  /// Fills in all of `record` but how the call ended.
  void describe(const Operation& operation, CallRecord& record) const noexcept;

  // For `QuickCalls`, which does without `start`.

  [[nodiscard]] bool takes_quick_calls() const noexcept {
    return !sequencer_ && !is_fake_ && !failure_ && !is_closing_ && !is_full();
  }
  /// Counts a call that starts, and returns its number.
  std::int64_t count_call(CallKind kind, std::uint64_t key) noexcept {
    ++counters.calls;
    ++counters.pending;
    return is_point_to_point(kind) ? unnumbered : numbers_.take(key);
  }
  /// How long a call that starts now may take.
  [[nodiscard]] Duration limit_for(std::optional<Duration> own_timeout) const noexcept {
    const Duration limit = own_timeout.value_or(timeout);
    return limit + std::min(extension, Duration::max() - limit);
  }
  /// Counts a call that has failed.
  void count_failure(std::uint64_t key, std::int64_t number, const std::shared_ptr<Failure>& failure) noexcept;
  /// Makes a call that has been counted pending.
  void adopt(Operation& operation, Duration limit, Instant start) noexcept;

  Duration timeout;
  Duration extension{};  ///< Added to the timeout of each call that starts.
  Counters counters;
  Watchdog watchdog{*this};

  // What happens to the calls.

  void on_event(Operation& operation, native::Transfer& transfer);
  void on_inputs_ready(Operation& operation);
  void on_copied(Operation& operation);
  void on_failed_input(Failure& cause);
  /// Fails the group, but first waits a little for the cause if that may be a peer's failure.
  void on_backend_error(const Error& error);
  [[nodiscard]] bool is_in_doubt() const noexcept { return doubtful_error_.has_value(); }
  /// It has had a call on GPU tensors.
  [[nodiscard]] GpuCalls& gpu_calls() const noexcept { return *gpu_calls_; }
  /// This rank has left the world. It may be called again, and on a group that an exception has left half changed.
  void on_out_of_memory();
  void on_violation(const native::Violation& violation);
  /// In these three, `world_rank` need not be a member, and may have left already.
  void on_peer_out_of_memory(int world_rank);
  void on_departure(int world_rank, MemberState standing);
  void on_notice(int world_rank, Notice kind, ByteReader& body);
  void expire(Instant now);

  void succeed(Operation& operation);
  void finish(Operation& operation, std::shared_ptr<Failure> failure);
  void close_if_drained();
  void log(LogLevel level, std::string message) const {
    engine_.monitor().log(level, label_->name, std::move(message));
  }

 private:
  friend class Room;

  [[nodiscard]] bool is_full() const noexcept {
    return std::cmp_greater_equal(counters.pending, engine_.limits().max_pending);
  }
  void admit(Operation& operation);
  /// Returns false if the operation must wait for `on_copied`.
  bool separate_input(Operation& operation);
  void admit_to_gpu(Operation& operation);
  void run_fake(Operation& operation);
  void allocate_output(Operation& operation, native::Transfer& transfer);
  void remember(const std::shared_ptr<Failure>& failure) noexcept;
  void grant_room() noexcept;
  void expire_rooms(Instant now);
  [[nodiscard]] std::shared_ptr<Failure> refusal() const noexcept;
  /// Has the engine call `expire`, until `rest` finds that nothing is left to expire.
  void keep_time() noexcept {
    if (!Hook<Timed>::is_linked()) engine_.directory().timed().push_back(*this);
  }
  void rest() noexcept {
    if (!is_busy() && waiting_for_room_.empty() && !linger_ends_) Hook<Timed>::unlink();
  }

  void stop(const Error& error, bool is_reported);
  void stop_calls();
  void revoke();
  [[nodiscard]] std::optional<int> rank_of(int world_rank) const noexcept;
  void begin_shrinking();
  Recovery& recovery();
  void expire_agreement(Instant now);
  void tell_if_ended();
  bool must_linger();

  Engine& engine_;
  native::GroupView members_;
  const bool is_fake_;
  std::shared_ptr<const GroupLabel> label_;
  std::shared_ptr<Sequencer> sequencer_;  // For a backend that is neither native nor fake.
  std::shared_ptr<GpuCalls> gpu_calls_;
  std::uint64_t gpu_batch_ = 0;         // While a batch with such calls starts.
  std::unique_ptr<Recovery> recovery_;  // Once any member has begun to shrink.

  List<Operation> pending_;
  CallNumbers numbers_;
  std::int64_t first_failed_call_ = std::numeric_limits<std::int64_t>::max();
  std::shared_ptr<Failure> failure_;
  std::vector<std::shared_ptr<Failure>> unreported_;

  List<Room> waiting_for_room_;
  std::uint64_t promised_room_ = 0;

  std::optional<Error> doubtful_error_;
  Instant doubt_ends_ = never;
  Instant agreement_due_ = never;
  Instant close_due_ = never;
  std::optional<Instant> linger_ends_;
  bool is_shrinking_ = false;
  bool has_shrinking_peer_ = false;
  bool is_closing_ = false;
  bool is_closed_ = false;
  TaskQueue closers_;
  detail::Handle end_;  // A `Task` that is pending, which all who await the end share.
};

}  // namespace tutti::runtime
