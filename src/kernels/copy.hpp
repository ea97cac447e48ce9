#pragma once

#include <cstring>

#include "kernels/table.hpp"

namespace tutti::kernels {

/// `memcpy` for data on its way between ranks. From about 2 KiB glibc uses `rep movsb`, which on AMD's Zen 3 is ten
/// times slower if the sink lies just past the source within a page, as a large `std::vector` does past a ring.
inline void copy(const std::byte* source, std::byte* sink, std::size_t bytes) noexcept {
  bytes < least_copy_bytes ? void(std::memcpy(sink, source, bytes)) : kernel_table().copy(source, sink, bytes);
}

/// The same, straight to memory, so that no core has to give up its copy of the sink first. Later stores follow it.
inline void copy_past_caches(const std::byte* source, std::byte* sink, std::size_t bytes) noexcept {
  bytes < least_copy_bytes ? copy(source, sink, bytes) : kernel_table().copy_past_caches(source, sink, bytes);
}

}  // namespace tutti::kernels
