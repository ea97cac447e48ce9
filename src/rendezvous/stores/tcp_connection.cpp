#include "rendezvous/stores/tcp_connection.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "rendezvous/stores/patience.hpp"

namespace tutti::stores {
namespace {

/// Long enough for a lost SYN to be sent again.
constexpr Duration connect_limit = std::chrono::seconds(2);

constexpr std::int64_t ping_nonce = 0x74757474;

}  // namespace

TcpConnection::TcpConnection(const rendezvous::Address& address, const Patience& patience)
    : address_(address), socket_(rendezvous::start_connecting(address)) {
  if (!socket_ && (errno == EMFILE || errno == ENFILE)) raise_errno("connect to the store");
  if (!socket_) lose(errno);
  if (!await_event(socket_.get(), POLLOUT, patience, Clock::now() + connect_limit)) lose(ETIMEDOUT);
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) lose(error);
  // Calling a free port of this host can connect a socket to itself, which would keep the server from the port.
  if (rendezvous::Address::local_of(socket_).text() == rendezvous::Address::remote_of(socket_).text()) {
    const linger reset{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    lose(ECONNREFUSED);
  }
  deliver(encode({.op = Op::validate, .fields = {.number = validation_magic}}), patience);
}

void TcpConnection::lose(std::string_view why) const { raise(errc::peer_lost, "{}: {}", address_.text(), why); }
void TcpConnection::lose(int error_number) const { lose(std::generic_category().message(error_number)); }

void TcpConnection::send(std::string_view bytes, const Patience& patience) {
  while (!bytes.empty()) {
    if (const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      await_event(socket_.get(), POLLOUT, patience);
    } else {
      lose(errno);
    }
  }
}

Fields TcpConnection::receive(const Shape& shape, const Patience& patience) {
  FieldParser parser(shape);
  std::array<char, 16 << 10> buffer{};
  for (std::string_view input;;) {
    if (std::optional<Fields> reply = parser.feed(input)) {
      if (!input.empty()) lose("what answers there is not a store");
      return std::move(*reply);
    }
    await_event(socket_.get(), POLLIN, patience);
    const ssize_t received = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (received == 0) lose("the server closed the connection");
    if (received < 0 && errno != EAGAIN) lose(errno);
    if (received > 0) input = std::string_view(buffer.data(), received);
  }
}

void TcpConnection::deliver(const std::string& requests, const Patience& patience) {
  send(requests + encode({.op = Op::ping, .fields = {.number = ping_nonce}}), patience);
  if (receive({.number_bytes = 4}, patience).number != ping_nonce) lose("what answers there is not a store");
}

}  // namespace tutti::stores
