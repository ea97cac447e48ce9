#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "transport/tcp/io_batcher.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::transport::tcp {

/// Makes the connections that `Sockets` asks for, on another thread.
class Connector {
 public:
  /// Asks for the one connection to `peer`, which comes to `Sockets::adopt` at both ends.
  virtual void connect(int peer) = 0;
  /// Reports that the connection to `peer` has ended.
  virtual void disconnect(int peer) = 0;

 protected:
  ~Connector() = default;
};

/// A rank's data connections to other hosts.
class Sockets final : private StreamIo {
 public:
  Sockets(int ranks, std::size_t max_payload_bytes, bool may_use_io_uring, Doorbell doorbell, Traffic& traffic);
  Sockets(const Sockets&) = delete;
  Sockets& operator=(const Sockets&) = delete;
  ~Sockets();

  /// Call it once, before any channel is asked for.
  void set_connector(Connector& connector) noexcept { connector_ = &connector; }
  /// Makes a slot for `peer`, the next id of the `PeerTable`. No channel or connection moves.
  void add_peer(int peer) { by_peer_.resize(peer + 1); }
  /// Takes a connected socket to `peer`, which the next `poll` opens. Any thread may call this.
  void adopt(int peer, Descriptor socket);

  // These implement the members of `Network` that have the same names.
  StreamChannel& channel(int peer);
  bool poll(std::vector<int>& accepted_peers);
  void flush() noexcept;
  void request_wakeup() noexcept;
  [[nodiscard]] bool is_delivering(int peer) const noexcept;
  [[nodiscard]] bool is_mid_frame() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

  [[nodiscard]] bool uses_io_uring() const noexcept { return batcher_.uses_io_uring(); }

 private:
  struct Connection {
    Connection(int peer, StreamIo& wire, Buffers& buffers, Traffic& traffic) : channel(peer, wire, buffers, traffic) {}

    StreamChannel channel;
    Descriptor socket;
    bool is_requested = false;
    bool is_flushed = false;
    bool awaits_writable = false;
    bool is_unwritable = false;
    int wakeup_bytes = 1;  // The socket is readable when it holds this many.
  };

  void write_now(StreamChannel& channel) noexcept override;
  void write_soon(StreamChannel& channel) noexcept override;

  Connection& connection(int peer);
  bool take_socket(int peer, Descriptor& socket);
  bool take_adopted(std::vector<int>& accepted_peers);
  void add(Connection& connection, bool is_send) noexcept;
  bool run_batch() noexcept;
  void on_sent(Connection& connection, int result) noexcept;
  void close_ended();
  static void wake_at(Connection& connection, std::size_t bytes) noexcept;

  Doorbell doorbell_;
  Traffic& traffic_;
  Descriptor epoll_;
  IoBatcher batcher_;
  Buffers buffers_;
  Connector* connector_ = nullptr;
  std::vector<std::unique_ptr<Connection>> by_peer_;  // Null until the peer's channel is first used.
  std::size_t connection_count_ = 0;
  std::vector<Connection*> open_;
  std::vector<Connection*> flushed_;
  std::vector<Io> batch_;
  std::vector<Connection*> batched_;

  std::mutex mutex_;
  std::vector<std::pair<int, Descriptor>> adopted_;  // Guarded by `mutex_`.
  std::atomic<bool> has_adopted_ = false;
};

}  // namespace tutti::transport::tcp
