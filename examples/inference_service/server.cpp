#include "server.hpp"

#include <fmt/format.h>
#include <asio/read_until.hpp>
#include <asio/redirect_error.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>

#include <optional>
#include <stdexcept>

#include "spawn.hpp"

namespace inference {
namespace {

using asio::ip::tcp;
using namespace std::chrono_literals;

tcp::acceptor listen_on(const asio::any_io_executor& executor, std::uint16_t port) try {
  return {executor, tcp::endpoint(asio::ip::address_v4::loopback(), port)};
} catch (const asio::system_error& error) {
  throw std::runtime_error(fmt::format("cannot listen on port {}: {}", port, error.what()));
}

/// Takes the next line from `buffer`, reading as needed. One that is too long is skipped, and gives nothing.
asio::awaitable<std::optional<std::string>> read_line(tcp::socket& socket, std::string& buffer,
                                                      asio::error_code& error) {
  for (bool fits = true;; fits = false) {
    const std::size_t size =
        co_await asio::async_read_until(socket, asio::dynamic_buffer(buffer, Server::max_request_bytes), '\n',
                                        asio::redirect_error(asio::use_awaitable, error));
    if (error == asio::error::not_found) {
      buffer.clear();
      continue;
    }
    std::optional<std::string> line;
    if (fits && !error) line = buffer.substr(0, size - 1);
    buffer.erase(0, size);
    co_return line;
  }
}

}  // namespace

Server::Server(const asio::any_io_executor& executor, std::uint16_t port, Handler handler)
    : acceptor_(listen_on(executor, port)), handler_(std::move(handler)), pause_(executor) {}

asio::awaitable<void> Server::run() {
  asio::error_code error;
  while (acceptor_.is_open()) {
    Socket socket = co_await acceptor_.async_accept(asio::redirect_error(asio::use_awaitable, error));
    if (error) {
      if (acceptor_.is_open()) co_await pause(100ms);  // The process may be out of descriptors.
    } else if (connections_.size() == max_connections) {
      const std::string refusal = fmt::format("error the server has its limit of {} connections\n", max_connections);
      co_await asio::async_write(socket, asio::buffer(refusal), asio::redirect_error(asio::use_awaitable, error));
    } else {
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      spawn(acceptor_.get_executor(), converse(connections_.insert(connections_.end(), std::move(socket))));
    }
  }

  for (Socket& socket : connections_) std::ignore = socket.shutdown(Socket::shutdown_receive, error);
  if (!connections_.empty()) co_await pause(2s);
  for (Socket& socket : connections_) socket.close();
  while (!connections_.empty()) co_await pause(1h);
}

asio::awaitable<void> Server::converse(std::list<Socket>::iterator connection) {
  std::string buffer;
  asio::error_code error;
  while (!error && acceptor_.is_open()) {
    const std::optional<std::string> request = co_await read_line(*connection, buffer, error);
    if (error) break;
    std::string reply;
    if (request) {
      reply = co_await handler_(*request);
    } else {
      reply = fmt::format("error the request is longer than {} bytes", max_request_bytes);
    }
    reply += '\n';
    co_await asio::async_write(*connection, asio::buffer(reply), asio::redirect_error(asio::use_awaitable, error));
  }
  connections_.erase(connection);
  if (connections_.empty()) pause_.cancel();
}

asio::awaitable<void> Server::pause(asio::steady_timer::duration longest) {
  asio::error_code cut_short;
  pause_.expires_after(longest);
  co_await pause_.async_wait(asio::redirect_error(asio::use_awaitable, cut_short));
}

}  // namespace inference
