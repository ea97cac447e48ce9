#include "store/backends/tcp_connection.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "store/backends/deadline.hpp"

namespace tutti::stores {
namespace {

/// How long connecting may take: long enough for a lost SYN to be sent again.
constexpr Duration connect_limit = std::chrono::seconds(2);

}  // namespace

TcpConnection::TcpConnection(const net::Address& address, const Deadline& limit)
    : address_(address), socket_(net::start_connecting(address)) {
  if (!socket_ && (errno == EMFILE || errno == ENFILE)) raise_errno("connect to the store");
  if (!socket_) lose(errno);
  if (!await_event(socket_.get(), POLLOUT, limit, Clock::now() + connect_limit)) lose(ETIMEDOUT);
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) lose(error);
  // Calling a free port of this host can connect a socket to itself, which would keep the server from the port.
  if (net::Address::local_of(socket_).text() == net::Address::remote_of(socket_).text()) {
    const linger reset{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    lose(ECONNREFUSED);
  }
}

void TcpConnection::lose(std::string_view why) const { raise(errc::peer_lost, "{}: {}", address_.text(), why); }

void TcpConnection::lose(int error_number) const {
  const std::string why = std::generic_category().message(error_number);
  if (is_shortage(error_number)) raise(errc::exhausted, "cannot talk to the store at {}: {}", address_.text(), why);
  lose(why);
}

void TcpConnection::send(std::string_view bytes, const Deadline& limit) {
  while (!bytes.empty()) {
    if (const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); sent >= 0) {
      bytes.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      await_event(socket_.get(), POLLOUT, limit);
    } else {
      lose(errno);
    }
  }
}

Fields TcpConnection::receive(const Shape& shape, const Deadline& limit) {
  FieldParser parser(shape);
  std::array<char, 16 << 10> buffer{};
  for (std::string_view input;;) {
    if (std::optional<Fields> reply = parser.feed(input)) {
      if (!input.empty()) lose("what answers there is not a store");
      return std::move(*reply);
    }
    await_event(socket_.get(), POLLIN, limit);
    const ssize_t received = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (received == 0) lose("the server closed the connection");
    if (received < 0 && errno != EAGAIN) lose(errno);
    if (received > 0) input = std::string_view(buffer.data(), received);
  }
}

// PyTorch has PING only since 2.5, but any server answers CANCEL_WAIT, even with no wait to cancel. Before 2.2 it takes
// VALIDATE for SET, and the next eight bytes for the length of a key. Four of these opcodes then make a length that no
// system can allocate, so it hangs up; fewer could make it fill gigabytes.
void TcpConnection::deliver(const std::string& requests, const Deadline& limit) {
  constexpr std::size_t repeats = 4;
  constexpr std::int64_t replies = std::int64_t{0x01010101} * not_present;
  send(requests + std::string(repeats, static_cast<char>(Op::cancel_wait)), limit);
  if (receive({.number_bytes = repeats}, limit).number != replies) lose("what answers there is not a store");
}

}  // namespace tutti::stores
