#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "transport/tcp/io_batcher.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::transport::tcp {

/// Makes and reports on connections, from another thread.
class Connector {
 public:
  /// Asks for the one connection to `peer`, which comes to `Sockets::adopt` at both ends.
  virtual void connect(int peer) = 0;
  /// That connection has ended.
  virtual void sever(int peer) = 0;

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

  void set_switchboard(Connector& switchboard) noexcept { switchboard_ = &switchboard; }
  /// From any thread.
  void adopt(int peer, Descriptor socket);

  // As in `Network`.
  StreamChannel& channel(int peer);
  bool poll(std::vector<int>& callers);
  void flush() noexcept;
  void request_wakeup() noexcept;
  [[nodiscard]] bool is_delivering(int peer) const noexcept;
  [[nodiscard]] bool is_mid_frame() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

  [[nodiscard]] bool uses_io_uring() const noexcept { return submitter_.uses_io_uring(); }

 private:
  struct Connection {
    Connection(int peer, StreamIo& wire, Buffers& buffers, Traffic& traffic) : channel(peer, wire, buffers, traffic) {}

    StreamChannel channel;
    Descriptor socket;
    bool is_asked_for = false;
    bool is_flushed = false;
    bool awaits_room = false;
    bool is_unwritable = false;
    int wakeup_bytes = 1;  // The socket is readable when it holds this many.
  };

  void write_now(StreamChannel& channel) noexcept override;
  void write_soon(StreamChannel& channel) noexcept override;

  Connection& connection(int peer);
  bool take_socket(int peer, Descriptor& socket);
  bool take_adopted(std::vector<int>& callers);
  void add(Connection& connection, bool is_send) noexcept;
  bool run_batch() noexcept;
  void on_sent(Connection& connection, int result) noexcept;
  void hang_up_ended();
  static void wake_at(Connection& connection, std::size_t bytes) noexcept;

  Doorbell doorbell_;
  Traffic& traffic_;
  Descriptor epoll_;
  IoBatcher submitter_;
  Buffers buffers_;
  Connector* switchboard_ = nullptr;
  std::vector<std::unique_ptr<Connection>> by_peer_;
  std::size_t connection_count_ = 0;
  std::vector<Connection*> open_;
  std::vector<Connection*> flushed_;
  std::vector<Io> batch_;
  std::vector<Connection*> batched_;

  std::mutex mutex_;
  std::vector<std::pair<int, Descriptor>> adopted_;
  std::atomic<bool> has_adopted_ = false;
};

}  // namespace tutti::transport::tcp
