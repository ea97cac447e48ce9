#pragma once

#include <cstring>

#include "kernels/table.hpp"

namespace tutti::kernels {

/// `memcpy` for data on its way between ranks. From about 2 KiB glibc uses `rep movsb`, which on AMD's Zen 3 is ten
/// times slower if the sink lies just past the source within a page, as a large `std::vector` does past a ring.
inline void copy(const std::byte* source, std::byte* sink, std::size_t bytes,
                 Locality locality = Locality::remote) noexcept {
  bytes < least_copy_bytes ? void(std::memcpy(sink, source, bytes))
                           : kernel_table().find(locality)(source, sink, bytes);
}

/// Makes one or more copies interleaved, so that each waits for its lines while the others move. It overwrites
/// `copies`.
inline void copy_together(std::span<Copy> copies) noexcept {
  const auto [source, sink, bytes] = copies.front();
  copies.size() == 1 ? copy(source, sink, bytes) : kernel_table().find_interleaved()(copies);
}

}  // namespace tutti::kernels
