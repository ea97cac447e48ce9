#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "backend/nccl/api.hpp"
#include "base/clock.hpp"

namespace tutti::nccl {

/// A group's communicator, which never blocks but to abort or be destroyed. It belongs to its launcher's thread.
class Comm {
 public:
  Comm(int own_rank, int ranks) noexcept : rank(own_rank), size(ranks) {}

  /// Null before `connect`, and once it has been aborted.
  [[nodiscard]] ncclComm_t handle() const noexcept { return handle_; }
  /// Why it will run nothing more. It is set before its kernels are stopped, which then end as if all were well.
  [[nodiscard]] const std::optional<Error>& error();
  void fail(const Error& why);

  /// Starts to connect. Throws on failure.
  void connect();
  /// Whether what was last started on it is still being enqueued, connected or ended. It notes any fault.
  bool is_busy();

  /// Stops its kernels and no others, without blocking, if NCCL can.
  void revoke();
  /// It has failed, and nothing but an abort will stop its kernels.
  [[nodiscard]] bool is_stuck() { return error() && handle_ != nullptr && !is_revoked_; }
  /// Blocks until every kernel on the device has ended, so `comms` must include any that might not.
  static void abort_together(std::span<Comm* const> comms);

  /// Starts or goes on with an orderly end. Returns whether it is time to `destroy`.
  bool wind_down(Instant now);
  /// Blocks as `abort_together` does.
  void destroy();

  const int rank;
  const int size;
  std::string id;                         ///< Set before the first launch is handed over.
  std::atomic<bool> is_unwanted = false;  ///< From any thread: its group has failed.

 private:
  ncclComm_t handle_ = nullptr;
  std::optional<Error> error_;
  bool has_tried_revoking_ = false;
  bool is_revoked_ = false;
  std::optional<Instant> winds_down_until_;
};

}  // namespace tutti::nccl
