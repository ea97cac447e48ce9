#pragma once

#include <sys/socket.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "net/stream.hpp"

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's name.

namespace tutti::transport::tcp {

/// One send or receive.
struct Io {
  net::Stream* stream;
  bool is_send;
  msghdr message;
  int result = 0;  ///< The bytes that moved, or minus an `errno`.
};

/// Runs sends and receives that never wait, so that the kernel has let go of their memory when it returns.
/// With io_uring a whole batch is one system call. Each `Io` is a plain system call if io_uring is absent or denied,
/// under TLS, and in a batch of one, for which the ring would only add work. A batch is all under TLS or not at all.
class IoBatcher {
 public:
  explicit IoBatcher(bool may_use_io_uring);

  void run(std::span<Io> batch) noexcept;
  [[nodiscard]] bool uses_io_uring() const noexcept { return ring_ != nullptr; }

  /// Why io_uring cannot be used in this process, or nothing if it can.
  static std::optional<std::string> io_uring_unavailable_reason();

 private:
  struct CloseRing {
    void operator()(io_uring* ring) const noexcept;
  };

  int open_ring();
  std::size_t run_in_ring(std::span<Io> batch) noexcept;

  std::unique_ptr<io_uring, CloseRing> ring_;
};

}  // namespace tutti::transport::tcp
