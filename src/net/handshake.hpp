#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "net/address.hpp"
#include "net/stream.hpp"

namespace tutti::net {

/// What the two ends of a connection must share.
struct Credentials {
  std::uint64_t token = 0;  ///< Rank 0 draws it for each start-up, so no other job or attempt has it.
  std::string secret;       ///< The job's secret, which is proved and never sent.
  bool wants_tls = false;   ///< The TCP connections that this rank dials go on under TLS.
};

enum class Purpose : std::uint8_t {
  control,  ///< A control link: for the bootstrap, and then for control messages.
  data,
  probe,  ///< A connection that only finds out whether the rank is still there.
  // These two only ask the responder to dial the initiator.
  ask_for_control,
  ask_for_data,
};

/// Numbers the connections that two ranks make for one purpose, one after another. It wraps around.
using Generation = std::uint16_t;

constexpr bool is_newer(Generation first, Generation second) noexcept {
  return static_cast<std::int16_t>(first - second) > 0;
}

/// What an initiator says of itself and its connection.
struct Greeting {
  int rank;  ///< Its range has not been checked.
  Purpose purpose;
  Generation generation = 0;
};

/// 64 random bits from the system's secure source.
std::uint64_t random_bits();

/// Authenticates a connection between two ranks, without blocking. Its four messages have fixed sizes in every version:
///
///     initiator: the token, its `Greeting`, whether it wants TLS, and a nonce
///     responder: a nonce
///     initiator: an HMAC-SHA-256 of those two messages, keyed with the secret
///     responder: another, if the initiator's was right, so that an outsider gets nothing to guess against
///
/// TLS then starts, if it is wanted, with a third such HMAC as its key. The responder is always done first.
class Handshake {
 public:
  enum class Status : std::uint8_t {
    pending,
    done,
    absent,  ///< Nothing listens at the address, or another job does. A rank that did has gone for good.
    denied,  ///< The two ends have different secrets.
    broken,  ///< The handshake ended in some other way, which proves nothing.
  };

  /// Starts the side that connected. `socket` may still be connecting, and if it is empty, `errno` must say why.
  /// `credentials` must outlive the handshake.
  static Handshake initiate(Descriptor socket, const Credentials& credentials, const Greeting& greeting);
  /// Starts the side that accepted.
  static Handshake respond(Descriptor socket, const Credentials& credentials);

  /// What to wait for before the next `advance`.
  [[nodiscard]] pollfd watch() const noexcept;
  Status advance();

  [[nodiscard]] Status status() const noexcept { return status_; }
  /// Whether the initiator's first message, with the token, has come.
  [[nodiscard]] bool has_hello() const noexcept { return step_ > 0; }
  [[nodiscard]] Greeting greeting() const noexcept;
  Stream take_stream() noexcept { return Stream(std::move(socket_), std::move(tls_)); }

 private:
  using Nonce = std::array<std::uint64_t, 2>;
  using Proof = Tls::Key;

  struct Hello {
    std::uint64_t magic;
    std::uint64_t token;
    std::int32_t rank;
    Purpose purpose;
    std::uint8_t wants_tls;
    Generation generation;
    Nonce nonce;
  };
  struct Challenge {
    std::uint64_t token;
    Nonce nonce;
  };
  struct Transcript {
    Hello hello;
    Challenge challenge;
    std::uint64_t prover;
  };

  Handshake(Descriptor socket, const Credentials& credentials, bool is_initiator) noexcept;

  [[nodiscard]] bool is_sending() const noexcept { return (step_ % 2 == 0) == is_initiator_; }
  std::span<std::byte> message() noexcept;
  [[nodiscard]] Proof proof_for(int step) const;
  void on_received();
  void exchange_messages();
  void start_tls();

  Descriptor socket_;
  std::unique_ptr<Tls> tls_;
  const Credentials* credentials_;
  bool is_initiator_;
  Status status_ = Status::pending;
  Status verdict_ = Status::done;  // The final status, once the other side has been sent its reply.
  int step_ = 0;
  std::size_t moved_ = 0;
  Transcript transcript_{};
  Proof proof_{};
};

}  // namespace tutti::net
