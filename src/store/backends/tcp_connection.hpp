#pragma once

#include <tutti/store_backend.hpp>

#include "net/address.hpp"
#include "store/backends/protocol.hpp"

namespace tutti::stores {

/// A client's blocking connection to a store's server. Its members throw `peer_lost` if that is not there, and
/// after any exception it is of no more use.
class TcpConnection {
 public:
  /// Connects, and gives up if `address` does not answer within a few seconds. It sends nothing.
  TcpConnection(const net::Address& address, const Deadline& limit);

  void send(std::string_view bytes, const Deadline& limit);
  Fields receive(const Shape& shape, const Deadline& limit);
  /// Sends requests that have no reply, and returns when the server has carried them out.
  void deliver(const std::string& requests, const Deadline& limit);

  /// Gives up the socket. No reply may have been left unread.
  Descriptor release() noexcept { return std::move(socket_); }

 private:
  [[noreturn]] void lose(std::string_view why) const;
  [[noreturn]] void lose(int error_number) const;

  net::Address address_;
  Descriptor socket_;
};

}  // namespace tutti::stores
