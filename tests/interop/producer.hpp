#pragma once

#include <tutti/dlpack.hpp>

#include <atomic>
#include <numeric>
#include <vector>

namespace tutti::test {

#ifdef DLPACK_MAJOR_VERSION
using VersionedTensor = DLManagedTensorVersioned;
#else
/// The members that DLPack 1.0 gives `DLManagedTensorVersioned`, which older headers lack.
struct VersionedTensor {
  struct {
    std::uint32_t major;
    std::uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(VersionedTensor* self);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

/// Another framework's tensor of `i32`, in memory that holds 0, 1, 2 ... It counts the calls of its deleter.
template <class Managed = DLManagedTensor>
struct Producer {
  explicit Producer(std::vector<std::int64_t> sizes, std::vector<std::int64_t> steps = {})
      : shape(std::move(sizes)), strides(std::move(steps)) {
    std::iota(memory.begin(), memory.end(), 0);
    managed.dl_tensor = {.data = memory.data(),
                         .device = {kDLCPU, 0},
                         .ndim = static_cast<int>(shape.size()),
                         .dtype = {kDLInt, 32, 1},
                         .shape = shape.empty() ? nullptr : shape.data(),
                         .strides = strides.empty() ? nullptr : strides.data(),
                         .byte_offset = 0};
    managed.manager_ctx = this;
    managed.deleter = [](Managed* self) { ++static_cast<Producer*>(self->manager_ctx)->deletions; };
  }

  std::vector<int> memory = std::vector<int>(24);
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  Managed managed{};
  std::atomic<int> deletions = 0;
};

}  // namespace tutti::test
