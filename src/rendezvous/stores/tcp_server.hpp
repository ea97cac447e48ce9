#pragma once

#include <memory>
#include <thread>

#include "base/fork.hpp"
#include "rendezvous/stores/listeners.hpp"

namespace tutti::stores {

struct ServerLimits {
  std::size_t connections = 16'384;
  /// Connections that have yet to show that they speak the protocol. The oldest makes way for a new one.
  std::size_t strangers = 256;
  /// How long a connection may take to show that.
  Duration silence = std::chrono::seconds(10);
};

/// Serves a store, on a thread of its own, for as long as it lives.
class TcpServer {
 public:
  explicit TcpServer(std::vector<Descriptor> listeners, const ServerLimits& limits = {});
  TcpServer(const TcpServer&) = delete;
  TcpServer& operator=(const TcpServer&) = delete;
  ~TcpServer();

  /// Where this process can reach it.
  [[nodiscard]] const rendezvous::Address& address() const noexcept { return address_; }

 private:
  rendezvous::Address address_;
  Doorbell stop_;
  std::thread thread_;
  ForkHandler on_fork_{[this] { std::construct_at(&thread_); }};  // A child has no such thread to stop.
};

}  // namespace tutti::stores
