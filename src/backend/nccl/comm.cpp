#include "backend/nccl/comm.hpp"

namespace tutti::nccl {
namespace {

/// How long finalizing may wait for the other ranks. Destroying may wait too, which nothing can limit.
constexpr Duration wait_for_other_ranks = std::chrono::seconds(2);

}  // namespace

const std::optional<Error>& Comm::error() {
  if (!error_ && abort_requested) error_ = Error(errc::aborted, "the NCCL call was aborted");
  return error_;
}

void Comm::fail(const Error& why) {
  if (!error()) error_ = why;
}

void Comm::connect() {
  ncclUniqueId unique{};
  if (size == 1) {
    check(api().ncclGetUniqueId(&unique), "make an id");
  } else {
    id.copy(unique.internal, sizeof unique.internal);
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const ncclResult_t result = api().ncclCommInitRankConfig(&handle_, size, unique, rank, &config);
  // An early failure leaves a group open on this thread.
  if (is_fault(result) && handle_ == nullptr) api().ncclGroupEnd();
  check(result, "connect");
}

bool Comm::is_busy() {
  if (handle_ == nullptr) return false;
  ncclResult_t state = ncclSuccess;
  if (const ncclResult_t result = api().ncclCommGetAsyncError(handle_, &state); is_fault(result)) state = result;
  if (is_fault(state)) {
    fail(error_of(state, "go on"));
    is_revoked_ = false;
    has_tried_revoking_ = true;  // NCCL's faults persist, so the end of a revocation would not show.
  }
  return state == ncclInProgress;
}

void Comm::revoke() {
  if (handle_ == nullptr || api().ncclCommRevoke == nullptr || is_busy()) return;
  if (!std::exchange(has_tried_revoking_, true)) is_revoked_ = !is_fault(api().ncclCommRevoke(handle_, 0));
}

void Comm::abort_together(std::span<Comm* const> comms) {
  if (comms.size() > 1) api().ncclGroupStart();
  for (Comm* comm : comms) {
    comm->fail(Error(errc::aborted, "its call on the GPU was stopped with that of a group which had failed"));
    if (comm->handle_ != nullptr) api().ncclCommAbort(std::exchange(comm->handle_, nullptr));
  }
  if (comms.size() > 1) api().ncclGroupEnd();
}

bool Comm::finalize(Instant now) {
  if (handle_ == nullptr) return true;
  if (!finalize_deadline_) {
    finalize_deadline_ = now + wait_for_other_ranks;
    if (!is_busy() && !error()) {
      if (const ncclResult_t result = api().ncclCommFinalize(handle_); is_fault(result)) fail(error_of(result, "end"));
    }
  }
  if (!is_busy()) return true;
  if (now < *finalize_deadline_) return false;
  fail(Error(errc::timeout, "the other ranks did not close"));
  return true;
}

void Comm::destroy() {
  if (handle_ == nullptr) return;
  (error() ? api().ncclCommAbort : api().ncclCommDestroy)(std::exchange(handle_, nullptr));
}

}  // namespace tutti::nccl
