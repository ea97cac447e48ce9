// In place of the rest of this folder, in a build without the CUDA Toolkit.
#include "backend/nccl/nccl.hpp"
#include "base/raise.hpp"

namespace tutti::nccl {

std::optional<BackendInfo> info() { return std::nullopt; }
std::string version() { raise(errc::unsupported, "this build of Tutti has no NCCL: see the Meson option `nccl`"); }
void check_library() { version(); }
std::unique_ptr<GpuBackend> create(int /*rank*/, int /*size*/, int /*device*/, StreamChoice /*streams*/) {
  check_library();
  return nullptr;
}

}  // namespace tutti::nccl
