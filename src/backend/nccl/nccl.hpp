#pragma once

#include "backend/gpu_backend.hpp"

/// The `nccl` backend. In a build without it, only `info` can be called and not throw.
namespace tutti::nccl {

/// The backend's entry for the registry. Empty in a build without NCCL.
std::optional<BackendInfo> info();

/// NCCL's version, as in "2.28.9". Throws `errc::unsupported` if the library cannot be loaded.
std::string version();
/// Throws `errc::unsupported` if the library cannot be loaded, is too old, or lacks a function.
void check_library();

std::unique_ptr<GpuBackend> create(int rank, int size, int device, StreamChoice streams);

}  // namespace tutti::nccl
