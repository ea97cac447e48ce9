#pragma once

#include <memory>

#include "base/bytes.hpp"
#include "bootstrap/job.hpp"
#include "net/acceptor.hpp"

namespace tutti::bootstrap {

/// Where a rank listens: at a Unix socket, and perhaps at a TCP port.
struct ListenAddress {
  std::uint64_t local_name = 0;
  net::Address address;
};

/// All that a process which knows the job's secret needs to call a listener. Its layout is the same in every wire
/// version.
struct Contact {
  static Contact of(const net::Acceptor& acceptor) noexcept;
  static Contact read(ByteReader& reader);
  ByteWriter& write(ByteWriter& writer) const;

  std::uint64_t token = 0;
  ListenAddress listen_address;
};

inline net::Credentials credentials_of(const Job& job, std::uint64_t token) {
  return {.token = token, .secret = job.secret, .wants_tls = job.uses_tls};
}

/// A listener with a new token. It has a TCP port at `address`, unless that is empty.
std::unique_ptr<net::Acceptor> open_acceptor(const Job& job, const net::Address& address = {});

/// Where to listen, for a process that others can reach at `known`: there, unless the job names an interface.
net::Address chosen_address_or(const Job& job, const net::Address& known);

/// Starts to connect, by the Unix socket if it can and else by TCP.
net::Handshake start_handshake(const ListenAddress& rank, const net::Credentials& credentials,
                               const net::Greeting& greeting);

}  // namespace tutti::bootstrap
