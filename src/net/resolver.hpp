#pragma once

#include <tutti/store_backend.hpp>

#include "net/address.hpp"

namespace tutti::net {

/// Whether `host` is written as an address, well or badly, and so is no name to ask a name server about.
bool is_literal(std::string_view host) noexcept;

/// The addresses of a name or a literal, in the resolver's order. Throws `invalid_argument` if there are none. It
/// blocks no longer than `limit` allows: a look-up that outlasts that is left to end on a thread of its own.
std::vector<Address> resolve(const std::string& host, std::uint16_t port,
                             const Deadline& limit = {.deadline = never, .cancel_fd = -1});

}  // namespace tutti::net
