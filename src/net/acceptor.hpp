#pragma once

#include <vector>

#include "net/handshake.hpp"

namespace tutti::net {

/// A connection that has proved that it belongs to the job.
struct AcceptedConnection {
  Stream stream;
  Greeting greeting;
};

/// A rank's listening sockets. It accepts and authenticates connections without blocking, so those that stay silent or
/// send junk delay no other.
class Acceptor {
 public:
  static constexpr std::size_t max_pending = 256;
  static constexpr Duration max_silence = std::chrono::seconds(5);
  static constexpr Duration max_handshake = std::chrono::minutes(1);

  /// Listens only at a Unix socket, until `open_port`.
  explicit Acceptor(Credentials credentials);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() = default;

  [[nodiscard]] const Credentials& credentials() const noexcept { return credentials_; }
  [[nodiscard]] std::uint64_t local_name() const noexcept { return local_name_; }
  /// The TCP address, which is empty until `open_port`.
  [[nodiscard]] const Address& address() const noexcept { return address_; }
  /// How many connections had the job's token but another secret.
  [[nodiscard]] int denials() const noexcept { return denials_; }

  void open_port(const Address& address);
  void close_local_socket() noexcept { local_listener_ = Descriptor(); }

  /// Adds the listeners and pending connections to `watched`. Returns when to call `serve` even without an event.
  Instant watch(std::vector<pollfd>& watched) const;
  /// Accepts connections and advances their handshakes. `events` starts with what `watch` added. If the process is out
  /// of descriptors or memory, it throws and pauses accepting for a while, but loses no connection.
  void serve(std::span<const pollfd> events);

  [[nodiscard]] bool has_accepted() const noexcept { return !accepted_.empty(); }
  /// Removes the oldest accepted connection. There must be one.
  AcceptedConnection take_accepted() noexcept;

 private:
  struct PendingConnection {
    Handshake handshake;
    Instant since;
    [[nodiscard]] Instant deadline() const noexcept {
      return since + (handshake.has_hello() ? max_handshake : max_silence);
    }
  };

  [[nodiscard]] bool has_capacity() const noexcept;
  void accept_one(const Descriptor& listener, Instant now);
  /// Returns whether the handshake has ended.
  bool advance(Handshake& handshake);

  Credentials credentials_;
  std::uint64_t local_name_;
  Descriptor local_listener_;
  Address address_;
  Descriptor port_listener_;
  Instant paused_until_;
  std::vector<PendingConnection> pending_;
  std::vector<AcceptedConnection> accepted_;  // Has capacity for every pending connection.
  int denials_ = 0;
};

}  // namespace tutti::net
