#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <span>

#include "backend/nccl/api.hpp"
#include "base/clock.hpp"

namespace tutti::nccl {

/// A group's communicator, which never blocks but to abort or be destroyed. It belongs to its `DeviceThread`.
class Comm {
 public:
  Comm(int own_rank, int ranks) noexcept : rank(own_rank), size(ranks) {}

  /// NCCL's handle. Null before `connect`, and after an abort.
  [[nodiscard]] ncclComm_t handle() const noexcept { return handle_; }
  /// Why the communicator will run nothing more. It is set before the kernels are stopped, which then end as if all
  /// were well.
  [[nodiscard]] const std::optional<Error>& error();
  void fail(const Error& why);

  /// Starts to connect. Throws on failure.
  void connect();
  /// Whether NCCL is still enqueueing, connecting or finalizing on this communicator. Any fault goes to `error`.
  bool is_busy();

  /// Stops this communicator's kernels and no others, without blocking, if NCCL can.
  void revoke();
  /// Whether the communicator has failed, and nothing but an abort will stop its kernels.
  [[nodiscard]] bool is_stuck() { return error() && handle_ != nullptr && !is_revoked_; }
  /// Aborts `comms`. Blocks until every kernel on the device has ended, so they must include any that might not.
  static void abort_together(std::span<Comm* const> comms);

  /// Starts or goes on with an orderly end. Returns whether it is time to `destroy`.
  bool finalize(Instant now);
  /// Frees the communicator. Blocks until every kernel on the device has ended.
  void destroy();

  const int rank;
  const int size;
  std::string id;                             ///< NCCL's unique id. Set before the first launch is submitted.
  std::atomic<bool> abort_requested = false;  ///< Set from any thread when the group has failed.

 private:
  ncclComm_t handle_ = nullptr;
  std::optional<Error> error_;
  bool has_tried_revoking_ = false;
  bool is_revoked_ = false;
  std::optional<Instant> finalize_deadline_;
};

}  // namespace tutti::nccl
