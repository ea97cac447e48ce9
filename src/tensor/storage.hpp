#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tutti {

/// What new storage holds.
enum class Fill : std::uint8_t { unspecified, zeros };

/// Process-private memory, aligned to 64 bytes and never null. Throws `errc::exhausted`.
std::shared_ptr<void> allocate_storage(std::size_t bytes, Fill fill);
/// The same in whole huge pages, where the kernel grants them.
std::shared_ptr<void> allocate_huge_pages(std::size_t bytes);
/// The size of that allocation.
std::size_t in_whole_huge_pages(std::size_t bytes) noexcept;

}  // namespace tutti
