#pragma once

#include <sys/uio.h>

#include <cerrno>
#include <memory>
#include <span>

#include "base/descriptor.hpp"
#include "net/tls.hpp"

namespace tutti::net {

/// A connected socket, perhaps under TLS. Nothing blocks.
///
/// `send` and `receive` return the bytes that moved, or minus an `errno`. `receive` returns 0 at the end of the stream,
/// and `-EBADMSG` for bytes that were altered on their way.
class Stream {
 public:
  Stream() noexcept = default;
  explicit Stream(Descriptor socket, std::unique_ptr<Tls> tls = nullptr) noexcept
      : socket_(std::move(socket)), tls_(std::move(tls)) {}

  explicit operator bool() const noexcept { return static_cast<bool>(socket_); }
  [[nodiscard]] const Descriptor& socket() const noexcept { return socket_; }
  [[nodiscard]] int fd() const noexcept { return socket_.get(); }
  [[nodiscard]] bool is_encrypted() const noexcept { return tls_ != nullptr; }
  /// Whether `receive` has something to give, even if the socket is not readable.
  [[nodiscard]] bool holds_input() const noexcept { return tls_ && tls_->holds_input(); }

  /// Bytes count as sent once the kernel has them. Those that do not must start the next call, from any address.
  int send(std::span<iovec> parts) noexcept { return tls_ ? tls_->send(parts) : send_plain(parts); }
  int receive(std::span<iovec> parts) noexcept { return tls_ ? tls_->receive(parts) : receive_plain(parts); }

  /// Closes with a reset. The peer takes an orderly end for proof that this rank's world has ended.
  void reset() noexcept;
  /// Closes in order. Unread bytes are discarded first, since they would make it a reset, which drops unsent ones.
  void close() noexcept;

 private:
  [[nodiscard]] int send_plain(std::span<iovec> parts) const noexcept;
  [[nodiscard]] int receive_plain(std::span<iovec> parts) const noexcept;

  Descriptor socket_;
  std::unique_ptr<Tls> tls_;
};

/// Has the kernel probe a TCP connection that has been quiet for `interval`, so that no firewall forgets it, even while
/// the process is suspended. The kernel then never gives up on a silent peer: deadlines and heartbeats decide that.
void keep_alive(const Descriptor& socket, Duration interval) noexcept;

/// Whether a result of `send` or `receive` only says to try again.
constexpr bool would_block(int result) noexcept { return result == -EAGAIN || result == -EINTR; }

/// Whether a result of `send` says that the connection can carry no more.
constexpr bool is_broken_pipe(int result) noexcept {
  return result < 0 && !would_block(result) && result != -ENOMEM && result != -ENOBUFS;
}

}  // namespace tutti::net
