#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

/// Unix sockets that leave no file. Only a process in the same network namespace can reach one, which is how two ranks
/// prove that they share a host: names prove nothing.
namespace tutti::net {

/// A non-blocking Unix socket that listens at `name`, which should be random.
Descriptor listen_locally(std::uint64_t name);

/// A socket connected to `name`. Empty unless a process of this user listens there.
Descriptor connect_locally(std::uint64_t name);

/// Whether the other end of the Unix `socket` belongs to this process's user.
bool is_same_user(const Descriptor& socket) noexcept;

}  // namespace tutti::net
