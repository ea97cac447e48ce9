#pragma once

#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ssl_st;  // NOLINT(readability-identifier-naming): OpenSSL's name.

namespace tutti::net {

/// One end of a TLS 1.3 session on a socket, keyed by a pre-shared key and a fresh key exchange. It has no certificate.
/// Results are as for `Stream`.
class Tls {
 public:
  using Key = std::array<unsigned char, 32>;

  /// `fd` must outlive the session.
  Tls(int fd, const Key& key, bool is_client);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  /// Returns 1 once the handshake has ended. The server's ends first. Throws if memory runs out.
  int shake_hands();
  /// Whether a handshake that would block waits for room to write, and not for bytes to read.
  [[nodiscard]] bool has_unsent() const noexcept { return flushed_ < ciphertext_.size(); }

  int send(std::span<const iovec> parts) noexcept;
  int receive(std::span<const iovec> parts) noexcept;
  [[nodiscard]] bool holds_input() const noexcept;

 private:
  /// How much is encrypted for one write, and taken in by one read. Both stay in a core's cache.
  static constexpr std::size_t batch_bytes = 128 << 10;

  struct Library;
  struct FreeSession {
    void operator()(ssl_st* session) const noexcept;
  };

  int take_ciphertext(std::span<char> room) noexcept;
  int flush() noexcept;
  bool encrypt(std::span<const iovec> parts, std::size_t skipped) noexcept;
  [[nodiscard]] int failure_after(int result) const noexcept;

  int fd_;
  Key key_;
  std::unique_ptr<ssl_st, FreeSession> session_;
  bool is_confirmed_ = false;  // The byte that ends the handshake has been written, or read.

  std::string ciphertext_;     // Several records share one write.
  std::size_t flushed_ = 0;    // How much of `ciphertext_` the kernel has.
  std::size_t encrypted_ = 0;  // Bytes that have been encrypted, and not yet reported as sent.
  std::uint64_t records_ = 0;  // Since the key was last renewed.
  bool has_write_failed_ = false;

  using Input = std::array<char, batch_bytes>;
  std::unique_ptr<Input> input_ = std::make_unique_for_overwrite<Input>();
  std::string_view unread_;  // What OpenSSL has yet to take of `input_`.
  int last_read_ = 1;        // The result of the last read of the socket.
  int input_ended_ = 1;      // Once the input has ended or failed, the result of every `receive`.
};

}  // namespace tutti::net
