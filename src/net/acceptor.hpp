#pragma once

#include <vector>

#include "net/handshake.hpp"

namespace tutti::net {

/// A connection that has proved that it belongs to the job.
struct AcceptedConnection {
  Descriptor socket;
  int rank;  ///< As it says. Nobody has checked the range.
  Purpose purpose;
};

/// Where a rank takes calls, without blocking. Callers that stay silent or send junk hold up nobody.
class Acceptor {
 public:
  static constexpr std::size_t max_pending = 256;
  static constexpr Duration max_silence = std::chrono::seconds(5);
  static constexpr Duration max_handshake = std::chrono::minutes(1);

  /// It starts with only a Unix socket.
  explicit Acceptor(Credentials credentials);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() = default;

  [[nodiscard]] const Credentials& credentials() const noexcept { return credentials_; }
  [[nodiscard]] std::uint64_t local_name() const noexcept { return local_name_; }
  /// No address until `open_port`.
  [[nodiscard]] const Address& address() const noexcept { return address_; }
  /// How many callers had the job's token but another secret.
  [[nodiscard]] int denials() const noexcept { return denials_; }

  void open_port(const Address& address);
  void close_local_socket() noexcept { local_listener_ = Descriptor(); }

  /// Adds what it waits for to `watched`, and returns when it should be served even without an event.
  Instant watch(std::vector<pollfd>& watched) const;
  /// `events` starts with what `watch` added. Throws if the process is out of descriptors or memory, and then rests
  /// a while. No caller is lost to that.
  void serve(std::span<const pollfd> events);

  [[nodiscard]] bool has_accepted() const noexcept { return !accepted_.empty(); }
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
  std::vector<AcceptedConnection> accepted_;  // With room for every caller, so that no finished handshake is lost.
  int denials_ = 0;
};

}  // namespace tutti::net
