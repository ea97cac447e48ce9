#include "backend/nccl/comm.hpp"

#include <utility>

#include "base/thread.hpp"
#include "cuda/gpu.hpp"

namespace tutti::nccl {
namespace {

/// How long an abort is put off. A launch in progress may yet succeed, and allow a revoke. One that has failed may
/// leave no kernel to stop, and peers then hear the cause before they lose their connections.
constexpr Duration wait_for_a_launch = std::chrono::milliseconds(50);
/// How long finalizing may wait for the other ranks. Destroying may wait too, which nothing can limit.
constexpr Duration wait_for_other_ranks = std::chrono::seconds(2);

}  // namespace

std::optional<Error> Comm::error() const {
  if (!has_failed_) return std::nullopt;
  const std::lock_guard lock(error_mutex_);
  return error_ ? *error_ : Error(errc::aborted, "the NCCL call was aborted");
}

void Comm::fail(const Error& why) {
  const std::lock_guard lock(error_mutex_);
  if (has_failed_) return;
  error_ = why;
  abort();
}

void Comm::abort() noexcept {
  if (!has_failed_.exchange(true)) on_failure_();
}

/// Notes that NCCL has been given work, with this `result`.
void Comm::begin_job(ncclResult_t result, std::string_view action) {
  has_job_ = true;
  if (is_fault(result)) fail(error_of(result, action, rank));
}

/// Returns whether NCCL's thread is at work.
bool Comm::poll() {
  if (handle_ == nullptr) return false;
  ncclResult_t state = ncclSuccess;
  if (const ncclResult_t result = api().ncclCommGetAsyncError(handle_, &state); is_fault(result)) state = result;
  if (state == ncclSuccess) {
    has_job_ = false;
    is_connected_ = true;
  }
  if (is_fault(state) && !has_failed_) fail(error_of(state, "go on", rank));
  return state == ncclInProgress;
}

bool Comm::is_busy() {
  const std::lock_guard lock(mutex_);
  return (poll() && stage_ == Stage::open) || is_aborting_job_;
}

void Comm::check_for_faults() {
  const std::lock_guard lock(mutex_);
  poll();
}

bool Comm::is_connecting() {
  if (!is_connected_) check_for_faults();
  return !is_connected_ && !has_failed_;
}

void Comm::connect() {
  if (is_connected_) return;
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::unconnected || has_failed_) return;
  ncclUniqueId unique{};
  if (size == 1) {
    if (const ncclResult_t result = api().ncclGetUniqueId(&unique); is_fault(result)) {
      return fail(error_of(result, "make an id", rank));
    }
  } else {
    id.copy(unique.internal, sizeof unique.internal);
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  stage_ = Stage::open;
  begin_job(api().ncclCommInitRankConfig(&handle_, size, unique, rank, &config), "connect");
}

void Comm::launch(const std::function<void(ncclComm_t)>& add_calls) {
  const std::lock_guard lock(mutex_);
  if (const std::optional<Error> why = error()) throw Error(*why);
  check(api().ncclGroupStart(), "start a group", rank);
  has_job_ = true;
  try {
    add_calls(handle_);
  } catch (...) {
    api().ncclGroupEnd();
    throw;
  }
  begin_job(api().ncclGroupEnd(), "launch");
}

/// Whether `wait` has passed since this was first asked.
bool Comm::is_abort_due(Duration wait, Instant now) {
  abort_due_ = std::min(abort_due_.value_or(never), now + wait);
  return now >= *abort_due_;
}

/// A revoke stops the kernels and returns, even after a fault of the network. But if the last job has not been seen to
/// succeed, it frees that job and keeps its pointer, so only an abort will do.
bool Comm::try_to_stop(Instant now) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  if (stage_ != Stage::open) return true;
  poll();
  if (has_job_ && !is_abort_due(wait_for_a_launch, now)) return false;
  if (!has_job_ && api().ncclCommRevoke != nullptr) {
    const ncclResult_t result = api().ncclCommRevoke(handle_, 0);
    stage_ = Stage::revoked;
    if (!is_fault(result) || result == ncclRemoteError || result == ncclSystemError) return true;
  }
  free_in_background();
  return true;
}

bool Comm::try_to_free(Instant now) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  if (stage_ == Stage::freeing || handle_ == nullptr) {
    if (!freeing_thread_.joinable()) return true;
    if (is_freed_) freeing_thread_.join();
    return !freeing_thread_.joinable();
  }
  const bool is_busy = poll();
  if (!has_failed_ && is_busy) {
    if (is_abort_due(wait_for_other_ranks, now)) abort();
  } else if (!has_failed_ && stage_ == Stage::open) {
    stage_ = Stage::finalizing;
    begin_job(api().ncclCommFinalize(handle_), "end");
  } else {
    free_in_background();
  }
  return false;
}

/// Aborting and destroying wait for every kernel on the device, and for a thread of NCCL's that may sleep for half a
/// second. With a thread for each communicator, none keeps another from being stopped, or holds up a launch.
void Comm::free_in_background() {
  const bool aborts = has_failed_;
  is_aborting_job_ = aborts && has_job_;
  freeing_thread_ = start_thread("tutti-nccl-free", std::bind_front(&Comm::free, this, handle_, aborts));
  handle_ = nullptr;
  stage_ = Stage::freeing;
}

/// Within an NCCL group, an abort stops the kernels and the job at once, and leaves the freeing to the group's end.
/// Only that needs the device, whose choice may wait for a thread that waits for those kernels. With none chosen, NCCL
/// would make a context on GPU 0.
void Comm::free(ncclComm_t handle, bool aborts) noexcept {
  if (aborts) {
    api().ncclGroupStart();
    api().ncclCommAbort(handle);
    is_aborting_job_ = false;
  }
  try {
    cuda::adopt_thread(device_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): NCCL frees what it still can.
  }
  if (aborts) {
    api().ncclGroupEnd();
  } else {
    api().ncclCommDestroy(handle);
  }
  is_freed_ = true;
}

}  // namespace tutti::nccl
