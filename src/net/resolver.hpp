#pragma once

#include <tutti/store_backend.hpp>

#include "net/address.hpp"

namespace tutti::net {

/// Whether `host` is written as an address, well or badly, and so is no name to ask a name server about.
bool is_literal(std::string_view host) noexcept;

/// What a name or a literal address stands for, in the resolver's order. Throws `invalid_argument` if that is nothing.
/// It blocks no longer than `limit` allows: a look-up that outlasts it is left to end on a thread of its own.
std::vector<Address> resolve(const std::string& host, std::uint16_t port,
                             const Deadline& limit = {.deadline = never, .cancel_fd = -1});

}  // namespace tutti::net
