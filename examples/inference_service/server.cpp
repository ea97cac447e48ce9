#include "server.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace inference {
namespace {

constexpr auto check_interval = 500ms;
constexpr int grace_checks = 4;

tcp::acceptor listen_on(const asio::any_io_executor& executor, std::uint16_t port) try {
  return {executor, tcp::endpoint(asio::ip::address_v4::loopback(), port)};
} catch (const SystemError& error) {
  throw std::runtime_error(fmt::format("cannot listen on port {}: {}", port, error.what()));
}

/// Ends the input first, so that the protocol can still say why. Closing then ends a write that nobody reads.
void end_if_overdue(Connection& connection) {
  if (connection.awaits_answer || (!connection.is_draining && Clock::now() < connection.deadline)) {
    connection.overdue_checks = 0;
    return;
  }
  ErrorCode ignored;
  connection.is_expired = true;
  std::ignore = connection.socket.shutdown(tcp::socket::shutdown_receive, ignored);
  if (++connection.overdue_checks > grace_checks) std::ignore = connection.socket.close(ignored);
}

}  // namespace

Server::Server(const asio::any_io_executor& executor, std::uint16_t port, Protocol protocol)
    : acceptor_(listen_on(executor, port)), protocol_(std::move(protocol)), tasks_(executor), draining_(executor) {}

asio::awaitable<void> Server::run() {
  tasks_.spawn(accept());
  while (acceptor_.is_open() || !connections_.empty()) {
    for (Connection& connection : connections_) end_if_overdue(connection);
    co_await draining_.wait(Clock::now() + check_interval);
  }
  co_await tasks_.join();
}

void Server::stop() {
  acceptor_.close();
  for (Connection& connection : connections_) connection.is_draining = true;
  draining_.notify();
}

asio::awaitable<void> Server::accept() {
  Condition pause(acceptor_.get_executor());
  while (acceptor_.is_open()) {
    ErrorCode error;
    tcp::socket socket = co_await acceptor_.async_accept(into(error));
    if (!acceptor_.is_open()) break;
    if (error) {
      co_await pause.wait(Clock::now() + 100ms);  // The process may be out of descriptors.
    } else if (connections_.size() == max_connections) {
      const std::string refusal =
          protocol_.refusal(fmt::format("the server has its limit of {} connections", max_connections));
      co_await asio::async_write(socket, asio::buffer(refusal), into(error));
    } else {
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      tasks_.spawn(converse(connections_.insert(connections_.end(), {.socket = std::move(socket)})));
    }
  }
}

asio::awaitable<void> Server::converse(std::list<Connection>::iterator connection) {
  co_await protocol_.converse(*connection);
  connections_.erase(connection);
  if (connections_.empty() && !acceptor_.is_open()) draining_.notify();
}

}  // namespace inference
