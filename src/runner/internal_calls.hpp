#pragma once

#include <list>

#include "native/protocol.hpp"
#include "operation/group_sink.hpp"

namespace tutti::runtime {

/// What internal calls are for. Calls with different tags never match. Each lane of an outside backend has its
/// own, from `first_lane` up.
enum class InternalTag : std::uint8_t { gpu, gpu_sequence, gpu_confirmation, first_lane };

/// A runner's own calls within a group, on the native backend. They are covered by the deadlines of the user's calls
/// that they serve, and one that fails fails the group.
class InternalCalls {
 public:
  /// Gets the finished call, and how many elements a receive got.
  using Callback = std::function<void(const Call&, std::int64_t received)>;

  InternalCalls(GroupSink& group, native::Protocol& protocol, InternalTag tag) noexcept
      : group_(group), protocol_(protocol), key_(2 * static_cast<std::uint64_t>(tag)) {}

  void barrier(Callback then);
  void send(const Tensor& message, int rank, Callback then = nullptr);
  void receive(const Tensor& buffer, int rank, Callback then);
  void all_reduce(std::uint64_t value, ReduceOp op, std::function<void(std::uint64_t)> then);
  /// An all-gather has a key of its own, so each rank may make it at any point among the other calls.
  void all_gather(std::string_view bytes, std::function<void(std::vector<std::string>)> then);

  /// The ranks that the oldest call is waiting for.
  [[nodiscard]] std::vector<int> stragglers() const;

  /// Ends every call without running its callback. The group must be stopping.
  void cancel_all();

 private:
  struct InternalCall final : native::TransferListener {
    void on_event(native::Transfer& changed) override;

    InternalCalls* owner = nullptr;
    std::list<InternalCall>::iterator self;
    Call call;
    Callback then;
    native::Transfer* transfer = nullptr;
  };

  void start(Call call, Callback then);
  void start(const Collective& collective, Callback then);

  GroupSink& group_;
  native::Protocol& protocol_;
  std::uint64_t key_;
  std::list<InternalCall> calls_;
};

}  // namespace tutti::runtime
