#pragma once

#include <tutti/async.hpp>  // Before Asio, since it sets Asio 1.22 up for coroutines.

#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <utility>

#include <asio/awaitable.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>

namespace inference {

/// Answers lines with lines, on a loopback port. Each connection has one request in flight at a time, so the limit
/// on connections bounds the work in flight too. It makes no collective call.
class Server {
 public:
  static constexpr std::size_t max_connections = 512;
  static constexpr std::size_t max_request_bytes = 4096;  ///< With the newline.

  /// Neither the request nor the reply has its newline.
  using Handler = std::function<asio::awaitable<std::string>(std::string request)>;

  /// With port 0, the system chooses one.
  Server(const asio::any_io_executor& executor, std::uint16_t port, Handler handler);

  [[nodiscard]] std::uint16_t port() const { return acceptor_.local_endpoint().port(); }

  /// Finishes after `stop`, once no handler is running.
  asio::awaitable<void> run();

  /// Takes no more connections or requests. Those in flight have two seconds to deliver their replies.
  void stop() { acceptor_.close(); }

 private:
  using Socket = asio::ip::tcp::socket;

  asio::awaitable<void> converse(std::list<Socket>::iterator connection);
  asio::awaitable<void> pause(asio::steady_timer::duration longest);

  asio::ip::tcp::acceptor acceptor_;
  Handler handler_;
  std::list<Socket> connections_;
  asio::steady_timer pause_;  // The last connection to end cuts it short.
};

}  // namespace inference
