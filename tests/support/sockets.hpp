#pragma once

#include <arpa/inet.h>
#include <doctest/doctest.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>

namespace tutti::test {

inline sockaddr_in loopback_at(int port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<std::uint16_t>(port)),
          .sin_addr = {htonl(INADDR_LOOPBACK)},
          .sin_zero = {}};
}

/// A free port of 127.0.0.1. While this lives the system gives it to nobody, yet a server may ask for it.
class ReservedPort {
 public:
  ReservedPort() : fd_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const int on = 1;
    socklen_t size = sizeof address_;
    auto* address = reinterpret_cast<sockaddr*>(&address_);
    REQUIRE(::bind(fd_, address, size) == 0);
    REQUIRE(::getsockname(fd_, address, &size) == 0);
    REQUIRE(::setsockopt(fd_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
  }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort() { ::close(fd_); }

  [[nodiscard]] int number() const noexcept { return ntohs(address_.sin_port); }
  [[nodiscard]] std::string url() const { return "tcp://127.0.0.1:" + std::to_string(number()); }

 private:
  int fd_;
  sockaddr_in address_ = loopback_at(0);
};

/// A bare connection to a port of 127.0.0.1 that the test has opened.
class Caller {
 public:
  explicit Caller(int port) : fd_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_in address = loopback_at(port);
    REQUIRE(::connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { ::close(fd_); }

  void say(std::string_view bytes) const { ::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  /// Reads `bytes`, or fewer if the other end hangs up. One that is silent for half a minute fails the test.
  [[nodiscard]] std::string hear(std::size_t bytes) const {
    std::string heard(bytes, '\0');
    for (std::size_t filled = 0; filled < bytes;) {
      pollfd watched{.fd = fd_, .events = POLLIN, .revents = 0};
      REQUIRE(::poll(&watched, 1, 30'000) == 1);
      const ssize_t count = ::recv(fd_, &heard[filled], bytes - filled, 0);
      if (count <= 0) return heard.substr(0, filled);
      filled += count;
    }
    return heard;
  }

  /// Waits for the other end to hang up, whatever it says first.
  [[nodiscard]] bool is_dropped() const { return hear(4096).size() < 4096; }

 private:
  int fd_;
};

}  // namespace tutti::test
