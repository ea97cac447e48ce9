#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>

#include "tasks.hpp"

namespace inference {

/// What a server and a protocol both know of a client.
struct Connection {
  tcp::socket socket;
  Clock::time_point deadline = never;  ///< For the client to finish sending a request, or reading a reply.
  bool awaits_answer = false;          ///< The wait is for the service, so the server leaves the connection alone.
  bool is_draining = false;            ///< The server has stopped, so this request is the last.
  bool is_expired = false;             ///< The server has ended the input, so its end is not a hang-up.
  int overdue_checks = 0;
};

/// How to talk to clients.
struct Protocol {
  /// Serves one request at a time, until a read or a write fails or the connection is draining. It must not throw.
  std::function<asio::awaitable<void>(Connection&)> converse;
  /// The bytes that turn a client away, for a reason.
  std::function<std::string(std::string_view reason)> refusal;
};

/// Accepts connections on a loopback port, and ends those that are overdue. Each has one request in flight at a time,
/// so the limit on connections bounds the work in flight too. It makes no collective call.
class Server {
 public:
  static constexpr std::size_t max_connections = 512;

  /// With port 0, the system chooses one.
  Server(const asio::any_io_executor& executor, std::uint16_t port, Protocol protocol);

  [[nodiscard]] std::uint16_t port() const { return acceptor_.local_endpoint().port(); }

  /// Finishes after `stop`, once every connection has ended.
  asio::awaitable<void> run();

  /// Takes no more connections. Requests in flight get their answers, and clients then have two seconds to read them.
  void stop();

 private:
  asio::awaitable<void> accept();
  asio::awaitable<void> converse(std::list<Connection>::iterator connection);

  tcp::acceptor acceptor_;
  Protocol protocol_;
  std::list<Connection> connections_;
  Tasks tasks_;
  Condition draining_;  // Notified when draining starts, and when it is complete.
};

}  // namespace inference
