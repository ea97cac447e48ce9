#include "backend/nccl/api.hpp"

#include <memory>

namespace tutti::nccl {
namespace {

/// Before this, NCCL has one record of work in progress for each thread, which a second communicator overwrites.
constexpr int oldest_version = NCCL_VERSION(2, 27, 3);
constexpr int first_with_revoke = NCCL_VERSION(2, 28, 7);

const cuda::Library& library() {
  static const auto* const loaded = new cuda::Library("TUTTI_NCCL_LIBRARY", "libnccl.so.2");
  return *loaded;
}

int version_code() {
  int code = 0;
  library().require<decltype(::ncclGetVersion)>("ncclGetVersion")(&code);
  return code;
}

std::string text_of_version(int code) {
  const int major_unit = code < 10'000 ? 1000 : 10'000;  // The form changed in 2.9.
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

}  // namespace

std::string library_version() { return text_of_version(version_code()); }

const Api& api() {
  static const auto* const loaded = [] {
    if (version_code() < oldest_version) {
      raise(errc::unsupported,
            "NCCL {} is too old: before {} it cannot work on two communicators at once without blocking",
            library_version(), text_of_version(oldest_version));
    }
    auto functions = std::make_unique<Api>(Api{library()});
    if (version_code() >= first_with_revoke) {
      functions->ncclCommRevoke = library().require<decltype(::ncclCommRevoke)>("ncclCommRevoke");
    }
    return functions.release();
  }();
  return *loaded;
}

/// A system error is most often this rank's own, but a peer's death can also end in one.
Error error_of(ncclResult_t result, std::string_view action, int rank) {
  std::string message = fmt::format("NCCL cannot {}: {}", action, api().ncclGetErrorString(result));
  if (const std::string warning = api().ncclGetLastError(nullptr); !warning.empty()) {
    message += fmt::format(" (its latest warning: {})", warning);
  }
  if (result == ncclRemoteError) return {errc::peer_lost, message};
  return {result == ncclSystemError ? errc::peer_lost : errc::aborted, message, {rank}};
}

}  // namespace tutti::nccl
