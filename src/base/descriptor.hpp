#pragma once

#include <poll.h>

#include <span>
#include <string_view>
#include <utility>

#include "base/clock.hpp"

namespace tutti {

/// Whether this value of `errno` says that the system ran out of something, such as descriptors or memory.
bool is_shortage(int error_number) noexcept;

/// Throws the `Error` for `errno`: `exhausted` for a shortage, else `invalid_argument`.
[[noreturn]] void raise_errno(std::string_view action);

/// Owns a file descriptor, which a forked child does not keep: see `ForkHandler`.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  /// Takes ownership of `fd`. That may get another number, so use `get()` from then on.
  explicit Descriptor(int fd) noexcept;
  /// Takes the result of a system call, and throws if that failed.
  Descriptor(int fd, std::string_view action) : Descriptor(fd) {
    if (fd_ < 0) raise_errno(action);
  }
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  /// Another descriptor for what `fd` names.
  static Descriptor duplicate(int fd);

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }
  /// Gives up the descriptor without closing it, when something else has taken it over.
  void release() noexcept;

  /// In a forked child: makes every owned descriptor name /dev/null, so that closing it later is still right.
  static void disconnect_all() noexcept;

 private:
  int fd_ = -1;
};

/// A descriptor that is readable from when anyone rings it, in any process, until it is drained.
class Doorbell {
 public:
  Doorbell();
  explicit Doorbell(Descriptor eventfd) noexcept : eventfd_(std::move(eventfd)) {}

  void ring() const noexcept;
  /// Resets the doorbell, and returns whether it had been rung.
  [[nodiscard]] bool drain() const noexcept;
  [[nodiscard]] int fd() const noexcept { return eventfd_.get(); }

 private:
  Descriptor eventfd_;
};

/// Sleeps until one of `watched` has an event, which it returns true for, or until `deadline`.
bool poll_until(std::span<pollfd> watched, Instant deadline) noexcept;

}  // namespace tutti
