#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "base/fork.hpp"
#include "store/backends/listeners.hpp"

namespace tutti::stores {

struct ServerLimits {
  std::size_t connections = 16'384;
  /// The most connections that have yet to show that they speak the protocol. The oldest makes way for a new one.
  std::size_t unvalidated = 256;
  /// How long a connection may take to show that it speaks the protocol.
  Duration validation_timeout = std::chrono::seconds(10);
};

/// What a server's thread does about a lack of descriptors or memory.
struct ShortagePolicy {
  std::atomic<bool> stops = false;
  std::atomic<int> stopped_by = 0;  ///< The `errno` that stopped the server, or 0.
};

/// Serves a store, on a thread of its own, for as long as it lives.
class TcpServer {
 public:
  explicit TcpServer(std::vector<Descriptor> listeners, const ServerLimits& limits = {});
  TcpServer(const TcpServer&) = delete;
  TcpServer& operator=(const TcpServer&) = delete;
  ~TcpServer();

  /// The address at which this process can reach the server.
  [[nodiscard]] const net::Address& address() const noexcept { return address_; }
  [[nodiscard]] bool is_on_loopback_only() const noexcept { return is_on_loopback_only_; }

  /// A server that cannot accept a client keeps it waiting until it can. With this set it stops instead, and hangs up
  /// on every client, so that an owner who is one of them does not wait out its deadline.
  void stop_on_shortage(bool stops) noexcept { shortage_.stops = stops; }
  /// Throws `exhausted` if a shortage has stopped it.
  void throw_if_stopped() const;

 private:
  net::Address address_;
  bool is_on_loopback_only_;
  ShortagePolicy shortage_;
  Doorbell stop_;
  std::thread thread_;
  ForkHandler on_fork_{[this] { std::construct_at(&thread_); }};  // A child has no such thread to stop.
};

}  // namespace tutti::stores
