#pragma once

#include "engine/engine.hpp"
#include "engine/failure.hpp"
#include "engine/operation.hpp"

namespace tutti::engine {

class Sequencer;
class Room;

/// One group's calls, from when they take their place until they finish, and the group's failure and closing.
/// Every member needs the engine's lock, but for those that read what never changes.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(Engine& engine, std::uint64_t context, int rank, std::vector<int> world_ranks,
               const BackendInfo& backend, Duration timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] Engine& engine() const noexcept { return engine_; }
  [[nodiscard]] const native::Membership& members() const noexcept { return members_; }
  [[nodiscard]] native::Membership& members() noexcept { return members_; }
  [[nodiscard]] bool is_fake() const noexcept { return is_fake_; }

  // What the user asks for.

  void start(std::span<Operation* const> operations);
  /// Finishes when there is room for another call.
  detail::Handle await_room();
  /// Refuses new calls, and closes when the pending ones have finished. `waiter`, if any, finishes then.
  void close(Task* waiter);
  /// Fails every call, here and on the other ranks, unless the group has failed already. `is_reported` says
  /// that the user knows of it.
  void fail(const Error& error, bool is_reported = false);
  /// The last handle of a call on borrowed memory has gone. Returns whether it may touch that until it finishes.
  bool abandon(Operation& operation);

  [[nodiscard]] const std::shared_ptr<Failure>& failure() const noexcept { return failure_; }
  [[nodiscard]] bool is_closing() const noexcept { return is_closing_; }
  [[nodiscard]] bool is_busy() const noexcept { return !pending_.empty(); }

  Duration timeout;
  Duration extension{};  ///< Added to the timeout of each call that starts.
  Counters counters;

  // What happens to the calls.

  void on_event(Operation& operation, native::Transfer& transfer);
  void on_inputs_ready(Operation& operation);
  void on_failed_input(Failure& cause);
  /// `world_rank` need not be a member, and may have left already.
  void on_departure(int world_rank, bool is_dead);
  void expire(Instant now);

  void succeed(Operation& operation);
  void finish(Operation& operation, std::shared_ptr<Failure> failure);

 private:
  friend class Room;

  void admit(Operation& operation, bool& is_alone);
  void run_fake(Operation& operation);
  void make_room(Operation& operation, native::Transfer& transfer);
  void time_out(Operation& operation);
  void remember(const std::shared_ptr<Failure>& failure);
  void grant_room();
  void expire_rooms(Instant now);
  void expire_agreement(Instant now);
  bool must_linger();
  void close_if_drained();
  [[nodiscard]] std::shared_ptr<Failure> refusal() const;

  Engine& engine_;
  native::Membership members_;
  const bool is_fake_;
  std::unique_ptr<Sequencer> sequencer_;  // For a backend that is neither native nor fake.

  List<Operation> pending_;
  std::shared_ptr<Failure> failure_;
  std::vector<std::shared_ptr<Failure>> unreported_;

  List<Room> waiting_for_room_;
  std::uint64_t promised_room_ = 0;

  Instant agreement_due_ = never;

  std::optional<Instant> linger_ends_;
  bool is_closing_ = false;
  bool is_closed_ = false;
  std::vector<Task*> closers_;
};

}  // namespace tutti::engine
