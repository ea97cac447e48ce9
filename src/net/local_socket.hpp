#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

/// Unix sockets that leave no file. Only a process in the same network namespace can reach one, which is how two ranks
/// prove that they share a host: names prove nothing.
namespace tutti::net {

/// `name` should be random.
Descriptor listen_locally(std::uint64_t name);

/// Empty unless a process of this user listens at `name`.
Descriptor connect_locally(std::uint64_t name);

bool is_same_user(const Descriptor& socket) noexcept;

}  // namespace tutti::net
