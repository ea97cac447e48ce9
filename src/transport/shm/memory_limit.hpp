#pragma once

#include <cstdint>
#include <optional>

namespace tutti::transport::shm {

/// The host's memory and swap, in bytes.
std::uint64_t host_memory_bytes() noexcept;

/// How many more bytes this process's control groups let it take before the kernel kills it. Empty if they set no
/// limit.
std::optional<std::uint64_t> container_room_bytes();

}  // namespace tutti::transport::shm
