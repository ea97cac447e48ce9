// The copy kernels. Whole lines of a sink go by vectors, and its ends by `memcpy`.

// Highway compiles this once per instruction set, which `#pragma once` would prevent.
#if defined(TUTTI_KERNELS_COPY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_KERNELS_COPY_INL
#undef TUTTI_KERNELS_COPY_INL
#else
#define TUTTI_KERNELS_COPY_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "base/cache.hpp"
#include "kernels/types.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Copies the first line, and returns how far it is to the next one of the sink.
HWY_INLINE std::size_t copy_head(const std::byte* source, std::byte* sink) {
  std::memcpy(sink, source, cache_line);
  return -reinterpret_cast<std::uintptr_t>(sink) % cache_line;
}

/// Copies one line to an aligned sink, with `bytes_left` to go from its start.
template <Locality locality>
HWY_INLINE void copy_line(const std::byte* source, std::byte* sink, std::size_t bytes_left) {
  // A processor's own prefetcher keeps too few lines on their way from another core.
  constexpr std::size_t prefetch_bytes = 1024;
  if (locality != Locality::local && prefetch_bytes < bytes_left) {
    prefetch_read(source + prefetch_bytes);
    if constexpr (locality == Locality::remote) prefetch_write(sink + prefetch_bytes);
  }
  const hn::CappedTag<std::uint8_t, cache_line> d;
  for (std::size_t at = 0; at < cache_line; at += hn::Lanes(d)) {
    const auto vector = hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(source + at));
    auto* to = reinterpret_cast<std::uint8_t*>(sink + at);
    locality == Locality::non_temporal ? hn::Stream(vector, d, to) : hn::Store(vector, d, to);
  }
}

/// A `CopyKernel`.
template <Locality locality>
void copy(const std::byte* source, std::byte* sink, std::size_t bytes) noexcept {
  std::size_t at = copy_head(source, sink);
  for (; at + cache_line <= bytes; at += cache_line) copy_line<locality>(source + at, sink + at, bytes - at);
  std::memcpy(sink + at, source + at, bytes - at);
  if constexpr (locality == Locality::non_temporal) hwy::FlushStream();
}

HWY_INLINE void skip(Copy& copy, std::size_t bytes) {
  copy = {.source = copy.source + bytes, .sink = copy.sink + bytes, .bytes = copy.bytes - bytes};
}

/// An `InterleavedCopyKernel`. With several sequences of addresses to follow, the processor's own prefetcher is enough.
inline void copy_interleaved(std::span<Copy> copies) noexcept {
  constexpr std::size_t slice_bytes = 512;
  for (Copy& each : copies) skip(each, copy_head(each.source, each.sink));
  for (bool has_copied = true; std::exchange(has_copied, false);) {
    for (Copy& each : copies) {
      const auto [source, sink, bytes] = each;
      if (bytes < slice_bytes) continue;
      for (std::size_t at = 0; at < slice_bytes; at += cache_line) {
        copy_line<Locality::local>(source + at, sink + at, bytes - at);
      }
      skip(each, slice_bytes);
      has_copied = true;
    }
  }
  for (const Copy& each : copies) std::memcpy(each.sink, each.source, each.bytes);
}

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
