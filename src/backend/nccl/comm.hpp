#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "backend/nccl/api.hpp"
#include "base/clock.hpp"

namespace tutti::nccl {

/// A communicator in NCCL's non-blocking mode. A `Launcher` connects it and launches on it, and the `Watchdog` stops
/// and frees it.
class Comm {
 public:
  /// `on_failure` runs on whichever thread finds a failure, and must not block.
  Comm(int own_rank, int ranks, int device, std::function<void()> on_failure) noexcept
      : rank(own_rank), size(ranks), device_(device), on_failure_(std::move(on_failure)) {}

  // For any thread. These never wait for NCCL.

  /// Why the communicator will run nothing more. It is set before the kernels are stopped, which then end as if all
  /// were well.
  [[nodiscard]] std::optional<Error> error() const;
  [[nodiscard]] bool has_failed() const noexcept { return has_failed_; }
  void fail(const Error& why);
  /// Fails it since its group has failed.
  void abort() noexcept;

  // For a launcher.

  /// Starts to connect, unless it has. A fault goes to `error`.
  void connect();
  /// Whether it is still connecting, and has not failed.
  bool is_connecting();
  /// Starts to enqueue the calls that `add_calls` makes, as one NCCL group. Throws on failure.
  void launch(const std::function<void(ncclComm_t)>& add_calls);
  /// Whether NCCL's own thread is still connecting or enqueueing. A fault goes to `error`.
  bool is_busy();
  void check_for_faults();

  // For the watchdog. These call nothing of CUDA's and do not block, so each is called until it returns true.

  /// Stops the kernels of a communicator that has failed.
  bool try_to_stop(Instant now);
  /// Frees the communicator, in an orderly way unless it has failed.
  bool try_to_free(Instant now);

  const int rank;
  const int size;
  std::string id;  ///< NCCL's unique id. Set before the first launch is submitted.

 private:
  enum class Stage : std::uint8_t { unconnected, open, revoked, finalizing, freeing };

  void begin_job(ncclResult_t result, std::string_view action);
  bool poll();
  bool is_abort_due(Duration wait, Instant now);
  void free_in_background();
  void free(ncclComm_t handle, bool aborts) noexcept;

  const int device_;
  const std::function<void()> on_failure_;

  mutable std::mutex error_mutex_;
  std::optional<Error> error_;
  std::atomic<bool> has_failed_ = false;

  std::mutex mutex_;  // Guards this block, and every call on the handle but the one that frees it.
  Stage stage_ = Stage::unconnected;
  ncclComm_t handle_ = nullptr;
  bool has_job_ = false;  // NCCL's thread was given work, which has not been seen to succeed.
  std::optional<Instant> abort_due_;
  std::thread freeing_thread_;

  std::atomic<bool> is_aborting_job_ = false;
  std::atomic<bool> is_connected_ = false;
  std::atomic<bool> is_freed_ = false;
};

}  // namespace tutti::nccl
