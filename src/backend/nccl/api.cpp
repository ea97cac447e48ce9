#include "backend/nccl/api.hpp"

namespace tutti::nccl {
namespace {

/// The first NCCL in which several communicators can be aborted as one.
constexpr int oldest_version = NCCL_VERSION(2, 22, 0);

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
      raise(errc::unsupported, "NCCL {} is too old: Tutti needs {}", library_version(),
            text_of_version(oldest_version));
    }
    return new Api{library()};
  }();
  return *loaded;
}

Error error_of(ncclResult_t result, std::string_view action) {
  const bool may_be_a_peer = result == ncclRemoteError || result == ncclSystemError;
  return {may_be_a_peer ? errc::peer_lost : errc::aborted,
          fmt::format("NCCL cannot {}: {}", action, api().ncclGetErrorString(result))};
}

}  // namespace tutti::nccl
