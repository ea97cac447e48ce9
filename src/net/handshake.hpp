#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "net/address.hpp"

namespace tutti::net {

/// What the two ends of a connection must share.
struct Credentials {
  std::uint64_t token = 0;  ///< Rank 0 draws it for each start-up, so no other job or attempt has it.
  std::string secret;       ///< Proved, and never sent.
};

enum class Purpose : std::uint32_t {
  control,  ///< For start-up, and then for notices.
  data,
  probe,  ///< Only to see whether the rank is still there.
};

/// From the system's secure source.
std::uint64_t random_bits();

/// Opens a connection between two ranks, without blocking. Its four messages have fixed sizes, in every version:
///
///     caller:   the token, its rank, the purpose and a nonce
///     answerer: a nonce
///     caller:   an HMAC-SHA-256 of those two messages, keyed with the secret
///     answerer: another, once the caller's has been found right, so that a stranger gets nothing to guess against
class Handshake {
 public:
  enum class Status : std::uint8_t {
    pending,
    done,
    absent,  ///< Nothing listens there, or another job does. If a rank once did, it has gone for good.
    denied,  ///< The two ends have different secrets.
    broken,  ///< It ended in some other way, which proves nothing.
  };

  /// `socket` may still be connecting. If it is empty, `errno` says why. `credentials` must outlive the handshake.
  static Handshake initiate(Descriptor socket, const Credentials& credentials, int rank, Purpose purpose);
  static Handshake respond(Descriptor socket, const Credentials& credentials);

  /// What to wait for before the next `advance`.
  [[nodiscard]] pollfd watch() const noexcept;
  Status advance();

  [[nodiscard]] Status status() const noexcept { return status_; }
  /// Whether the caller has shown the right token.
  [[nodiscard]] bool has_hello() const noexcept { return step_ > 0; }
  [[nodiscard]] int initiator_rank() const noexcept { return transcript_.hello.rank; }
  [[nodiscard]] Purpose purpose() const noexcept { return transcript_.hello.purpose; }
  Descriptor take_socket() noexcept { return std::move(socket_); }

 private:
  using Nonce = std::array<std::uint64_t, 2>;
  using Proof = std::array<unsigned char, 32>;

  struct Hello {
    std::uint64_t magic;
    std::uint64_t token;
    std::int32_t rank;
    Purpose purpose;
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

  Descriptor socket_;
  const Credentials* credentials_;
  bool is_initiator_;
  Status status_ = Status::pending;
  Status verdict_ = Status::done;  // The answerer's, which ends the handshake once it has been told to the caller.
  int step_ = 0;
  std::size_t moved_ = 0;
  Transcript transcript_{};
  Proof proof_{};
};

}  // namespace tutti::net
