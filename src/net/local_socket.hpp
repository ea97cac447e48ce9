#pragma once

#include <cstdint>
#include <span>

#include "base/descriptor.hpp"

/// Unix sockets that leave no file. Only a process in the same network namespace can reach one, which is how two ranks
/// prove that they share a host: names prove nothing.
namespace tutti::net {

/// A non-blocking Unix socket that listens at `name`, which should be random.
Descriptor listen_locally(std::uint64_t name);

/// A socket connected to `name`. Empty unless a process of this user listens there.
Descriptor connect_locally(std::uint64_t name);

/// The index of the first of `names` at which a process of this user listens, or their count. Zeros are passed over.
std::size_t find_local_listener(std::span<const std::uint64_t> names);

/// Whether the other end of the Unix `socket` belongs to this process's user.
bool is_same_user(const Descriptor& socket) noexcept;

}  // namespace tutti::net
