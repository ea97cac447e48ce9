#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "net/handshake.hpp"
#include "transport/tcp/io_batcher.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::transport::tcp {

/// Makes the connections that `Sockets` asks for, on another thread.
class Connector {
 public:
  /// Asks for a connection to `peer` that is newer than `broken`, which is 0 if there has been none. It comes to
  /// `Sockets::adopt` at both ends.
  virtual void connect(int peer, net::Generation broken) = 0;
  /// Reports that the stream from `peer` cannot go on, since it was altered or cannot be resumed.
  virtual void disconnect(int peer) = 0;

 protected:
  ~Connector() = default;
};

/// A rank's data connections to other hosts. One that breaks is made again, and its channel goes on where it was.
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
  /// Takes a connection to `peer`, which the next `poll` opens. Any thread may call this.
  void adopt(int peer, net::Stream stream, net::Generation generation);

  // These implement the members of `Network` that have the same names.
  StreamChannel& channel(int peer);
  bool poll();
  void take_ready(std::vector<int>& peers);
  void flush() noexcept;
  void request_wakeup() noexcept;
  void give_up_on(int peer) noexcept;
  [[nodiscard]] bool is_delivering(int peer) const noexcept;
  [[nodiscard]] bool is_healing() const noexcept;
  [[nodiscard]] bool is_mid_frame() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

  [[nodiscard]] bool uses_io_uring() const noexcept { return batcher_.uses_io_uring(); }

 private:
  // Tags of list hooks.
  struct Open;
  struct Flushed;
  struct Ready;
  struct Unsettled;

  struct Arrival {
    int peer = 0;
    net::Stream stream;
    net::Generation generation = 0;
  };

  struct Connection : Hook<Open>, Hook<Flushed>, Hook<Ready>, Hook<Unsettled> {
    Connection(int peer, StreamIo& wire, Buffers& buffers, Traffic& traffic) : channel(peer, wire, buffers, traffic) {}

    /// Whether `stream` must be read even if epoll does not say so.
    [[nodiscard]] bool needs_read() const noexcept { return stream.holds_input() || successor.stream; }

    StreamChannel channel;
    net::Stream stream;
    net::Generation generation = 0;
    Arrival successor;  // It takes over once `stream` has been read to its end.
    bool is_requested = false;
    bool is_given_up = false;
    bool awaits_writable = false;
    bool is_unwritable = false;
    int last_read = 1;         // The result of the last read of `stream`.
    int wakeup_bytes = 1;      // The socket is readable when it holds this many.
    std::uint64_t polled = 0;  // The last poll that read it.
  };

  void write_now(StreamChannel& channel) noexcept override;
  void write_soon(StreamChannel& channel) noexcept override;

  Connection& connection(int peer);
  bool take_adopted() noexcept;
  bool settle(Connection& connection);
  void open(Connection& connection);
  void close(Connection& connection) noexcept;
  void add_write(Connection& connection) noexcept;
  void add_read(Connection& connection) noexcept;
  void add(Connection& connection, bool is_send, std::span<iovec> memory) noexcept;
  bool run_batch() noexcept;
  void on_sent(Connection& connection, int result) noexcept;
  void on_read(Connection& connection, int result) noexcept;
  static void wake_at(Connection& connection, std::size_t bytes) noexcept;

  Doorbell doorbell_;
  Traffic& traffic_;
  Descriptor epoll_;
  IoBatcher batcher_;
  Buffers buffers_;
  Connector* connector_ = nullptr;
  std::vector<std::unique_ptr<Connection>> by_peer_;  // Null until the peer's channel is first used.
  std::size_t connection_count_ = 0;
  std::size_t open_count_ = 0;
  std::uint64_t polls_ = 0;
  List<Connection, Open> open_;
  List<Connection, Flushed> flushed_;
  List<Connection, Ready> ready_;
  List<Connection, Unsettled> unsettled_;  // Those that are in the middle of a frame, of a break or of healing.
  std::vector<Io> batch_;
  std::vector<Connection*> batched_;

  std::mutex mutex_;
  std::vector<Arrival> adopted_;  // Guarded by `mutex_`.
  std::atomic<bool> has_adopted_ = false;
};

}  // namespace tutti::transport::tcp
