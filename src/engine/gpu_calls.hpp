#pragma once

#include "engine/sequencer.hpp"

namespace tutti::runtime {

/// Feeds a `GpuBackend` the calls of one group. Their signatures are compared on the native backend beside the launch,
/// and a call succeeds when both have.
///
/// A kernel that is stopped still tells its peers to go on, so theirs can end normally over garbage. A call therefore
/// also waits to hear that they were not stopped: a collective by a barrier, and a receive by a word from its sender.
class GpuCalls {
 public:
  /// Starts to connect, which takes a call on GPU tensors from every member.
  GpuCalls(Communicator& group, int device);

  /// Gives the call its place, and starts its transfer.
  void admit(Operation& operation, std::uint64_t batch);
  /// Its transfer has succeeded.
  void on_agreed(Operation& operation);
  /// Has `stream` wait for the call, and then finishes `task`.
  void follow(Operation& operation, Stream stream, Task& task);
  /// The call is finishing.
  void forget(Operation& operation, const std::shared_ptr<Failure>& failure);

  [[nodiscard]] bool can_launch(const Operation& operation) const noexcept;
  void launch(std::vector<Operation*> batch);

  /// Whether a member's leaving would go unseen by the native backend, and yet hold up a call.
  [[nodiscard]] bool needs(MemberState standing) const noexcept;
  /// The members without whose first call on the GPU no call can start.
  [[nodiscard]] std::vector<int> unconnected() const;
  /// The group has failed. It finishes only the operations that are `is_in_backend`.
  void stop(const Error& why);
  /// The group has no calls left. Returns whether the backend has let go, and else has the group closed again then.
  bool release();

 private:
  class Agreed;

  void connect(const std::string& introduction, const std::optional<Error>& error);
  void submit(const std::vector<Operation*>& operations, std::vector<GpuLaunch::Call> calls, Backend::Done done);
  void on_done(const std::vector<Operation*>& batch, const std::optional<Error>& error);
  Errands::Then confirmer_of(std::vector<Operation*> operations);
  void succeed_if_complete(Operation& operation);
  void serve_followers(GpuCall& call);

  Communicator& group_;
  const int device_;
  std::unique_ptr<GpuBackend> backend_;
  Errands errands_;
  Errands confirmations_;
  std::unique_ptr<Sequencer> sequencer_;  // Once a call's order is `agreed`.
  std::function<void()> on_connected_;
  std::int64_t launches_under_way_ = 0;
  bool is_connected_ = false;
  bool is_releasing_ = false;
  bool is_released_ = false;
};

}  // namespace tutti::runtime
