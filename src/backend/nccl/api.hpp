#pragma once

#include <nccl.h>

#include "cuda/library.hpp"

namespace tutti::nccl {

/// The functions of NCCL that Tutti calls. Only a `DeviceThread` may call them.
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
  TUTTI_IMPORT(ncclGetUniqueId);
  TUTTI_IMPORT(ncclGroupEnd);
  TUTTI_IMPORT(ncclGroupStart);
  TUTTI_IMPORT(ncclRecv);
  TUTTI_IMPORT(ncclRedOpCreatePreMulSum);
  TUTTI_IMPORT(ncclRedOpDestroy);
  TUTTI_IMPORT(ncclReduce);
  TUTTI_IMPORT(ncclReduceScatter);
  TUTTI_IMPORT(ncclSend);
  /// Null before NCCL 2.28.7.
  decltype(&::ncclCommRevoke) ncclCommRevoke = library.find<decltype(::ncclCommRevoke)>("ncclCommRevoke");
};
// NOLINTEND(readability-identifier-naming)

/// The library's version, as in "2.28.9", even if it is too old. Throws `errc::unsupported` if it is missing.
std::string library_version();

/// NCCL's functions, loaded at the first call. Throws `errc::unsupported` if the library is missing or too old.
const Api& api();

constexpr bool is_fault(ncclResult_t result) noexcept { return result != ncclSuccess && result != ncclInProgress; }

/// The error for a `result` that is a fault. One that a peer's failure can cause is `peer_lost`.
Error error_of(ncclResult_t result, std::string_view action);

inline void check(ncclResult_t result, std::string_view action) {
  if (is_fault(result)) throw error_of(result, action);
}

}  // namespace tutti::nccl
