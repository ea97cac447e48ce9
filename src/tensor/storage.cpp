#include "tensor/storage.hpp"

#include <sys/mman.h>
#include <tutti/codec.hpp>

#include <cstring>
#include <new>

#include "base/raise.hpp"
#include "base/recycling.hpp"

namespace tutti {
namespace {

constexpr std::size_t alignment_bytes = 64;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

// Zeros of this size or more are mapped: fresh pages are zero already, and cost nothing until they are touched.
constexpr std::size_t map_zeros_from_bytes = std::size_t{1} << 20;

// Storage of this size or more is always mapped. Below it, glibc's heap reuses freed blocks, which spares page faults.
constexpr std::size_t map_always_from_bytes = std::size_t{32} << 20;

std::size_t distance_to_multiple(const void* address, std::size_t multiple) {
  return -reinterpret_cast<std::uintptr_t>(address) % multiple;
}

[[gnu::noinline]] std::shared_ptr<void> from_kernel(std::size_t bytes) {
  const std::size_t boundary = bytes >= huge_page_bytes ? huge_page_bytes : alignment_bytes;
  const std::size_t length = bytes + boundary;
  void* base = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  std::byte* data = static_cast<std::byte*>(base) + distance_to_multiple(base, boundary);
  return {data, [base, length](void*) { ::munmap(base, length); }};
}

std::shared_ptr<void> from_heap(std::size_t bytes, Fill fill) {
  // The array form puts the bytes and their count of owners in one allocation.
  auto block =
      std::allocate_shared_for_overwrite<std::byte[]>(RecyclingAllocator<std::byte>(), bytes + alignment_bytes - 1);
  std::byte* data = block.get() + distance_to_multiple(block.get(), alignment_bytes);
  if (fill == Fill::zeros) std::memset(data, 0, bytes);
  return {std::move(block), data};
}

}  // namespace

void detail::advise_huge_pages(void* data, std::size_t bytes) noexcept {
  const std::size_t skipped = distance_to_multiple(data, huge_page_bytes);
  if (bytes < skipped + huge_page_bytes) return;
  const std::size_t length = (bytes - skipped) / huge_page_bytes * huge_page_bytes;
  ::madvise(static_cast<std::byte*>(data) + skipped, length, MADV_HUGEPAGE);  // Refusal is harmless.
}

std::shared_ptr<void> allocate_storage(std::size_t bytes, Fill fill) {
  const bool mapped = bytes >= (fill == Fill::zeros ? map_zeros_from_bytes : map_always_from_bytes);
  try {
    std::shared_ptr<void> storage = mapped ? from_kernel(bytes) : from_heap(bytes, fill);
    detail::advise_huge_pages(storage.get(), bytes);
    return storage;
  } catch (const std::bad_alloc&) {
    raise(errc::exhausted, "cannot allocate {} bytes for a tensor", bytes);
  }
}

std::shared_ptr<void> allocate_huge_pages(std::size_t bytes) {
  return allocate_storage(in_whole_huge_pages(bytes), Fill::zeros);
}

std::size_t in_whole_huge_pages(std::size_t bytes) noexcept {
  return (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
}

}  // namespace tutti
