#pragma once

#include <nccl.h>

#include "cuda/library.hpp"

namespace tutti::nccl {

/// The functions of NCCL that Tutti calls. Any may block, so no event loop may call them.
// NOLINTBEGIN(readability-identifier-naming)
struct Api {
  cuda::Library library;
  TUTTI_IMPORT(ncclAllGather);
  TUTTI_IMPORT(ncclAllReduce);
  TUTTI_IMPORT(ncclBroadcast);
  TUTTI_IMPORT(ncclCommAbort);
  TUTTI_IMPORT(ncclCommDestroy);
  TUTTI_IMPORT(ncclCommFinalize);
  TUTTI_IMPORT(ncclCommGetAsyncError);
  TUTTI_IMPORT(ncclCommInitRankConfig);
  TUTTI_IMPORT(ncclGetErrorString);
  TUTTI_IMPORT(ncclGetLastError);
  TUTTI_IMPORT(ncclGetUniqueId);
  TUTTI_IMPORT(ncclGroupEnd);
  TUTTI_IMPORT(ncclGroupStart);
  TUTTI_IMPORT(ncclRecv);
  TUTTI_IMPORT(ncclRedOpCreatePreMulSum);
  TUTTI_IMPORT(ncclRedOpDestroy);
  TUTTI_IMPORT(ncclReduce);
  TUTTI_IMPORT(ncclReduceScatter);
  TUTTI_IMPORT(ncclSend);
  decltype(&::ncclCommRevoke) ncclCommRevoke = nullptr;  ///< Null before NCCL 2.28.7.
};
// NOLINTEND(readability-identifier-naming)

/// The library's version, as in "2.28.9", even if it is too old. Throws `errc::unsupported` if it is missing.
std::string library_version();

/// NCCL's functions, loaded at the first call. Throws `errc::unsupported` if the library is missing or too old.
const Api& api();

constexpr bool is_fault(ncclResult_t result) noexcept { return result != ncclSuccess && result != ncclInProgress; }

/// The error for a `result` that is a fault on `rank`, as `GroupSink::on_backend_error` takes it. Make it before
/// calling NCCL again, since it has NCCL's latest warning.
Error error_of(ncclResult_t result, std::string_view action, int rank);

inline void check(ncclResult_t result, std::string_view action, int rank) {
  if (is_fault(result)) throw error_of(result, action, rank);
}

}  // namespace tutti::nccl
