#pragma once

#include <sys/socket.h>

#include <atomic>
#include <list>
#include <thread>

#include "net/address.hpp"
#include "store/backends/server_core.hpp"
#include "support/sockets.hpp"

namespace tutti::test {

/// A stand-in for the store of an older PyTorch, on loopback. Like the real one, it hangs up at an opcode that it
/// lacks.
class StandInOldServer {
 public:
  /// With no `last_op` it is one of 2.1 or older, of which it has only GETNUMKEYS, under the opcode 6.
  explicit StandInOldServer(std::optional<stores::Op> last_op) : last_op_(last_op) {}
  StandInOldServer(const StandInOldServer&) = delete;
  StandInOldServer& operator=(const StandInOldServer&) = delete;
  ~StandInOldServer() { stop_.ring(); }

  [[nodiscard]] int port() const { return net::Address::local_of(listener_).port(); }
  /// What one of 2.1 or older would have tried to allocate, having taken VALIDATE for SET.
  [[nodiscard]] std::uint64_t misread_length() const noexcept { return misread_length_; }

 private:
  struct Connection {
    Descriptor socket;
    stores::ServerCore::Client client{socket.get()};
    stores::RequestParser parser{};

    explicit Connection(int fd) : socket(fd) {}
  };

  void serve() {
    while (true) {
      std::vector<pollfd> watched{{stop_.fd(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
      for (const Connection& connection : connections_) watched.push_back({connection.socket.get(), POLLIN, 0});
      poll_until(watched, never);
      if (watched[0].revents != 0) return;
      if (watched[1].revents != 0) {
        connections_.emplace_back(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      }
      connections_.remove_if([this](Connection& connection) {
        const bool must_go = !attend(connection);
        if (must_go) core_.forget(connection.client);
        return must_go;
      });
      for (Connection& connection : connections_) {
        const std::string output = std::exchange(connection.client.output, {});
        ::send(connection.socket.get(), output.data(), output.size(), MSG_NOSIGNAL);
      }
    }
  }

  /// Returns false to hang up.
  bool attend(Connection& connection) try {
    std::array<char, 4096> buffer{};
    const ssize_t count = ::recv(connection.socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count <= 0) return count < 0 && errno == EAGAIN;
    std::string_view input(buffer.data(), count);
    if (!last_op_) return attend_without_validation(connection, input);
    while (const std::optional<stores::Request> request = connection.parser.feed(input)) {
      if (request->op > *last_op_) return false;
      const std::string bytes = encode(*request);
      std::string_view whole = bytes;
      core_.receive(connection.client, whole);
    }
    return true;
  } catch (const Error&) {
    return false;
  }

  bool attend_without_validation(Connection& connection, std::string_view input) {
    if (input == "\6") {
      connection.client.output.assign(8, '\0');
      return true;
    }
    std::uint64_t length = 0;
    input.copy(reinterpret_cast<char*>(&length), sizeof length, 1);
    misread_length_ = length;
    return false;
  }

  const std::optional<stores::Op> last_op_;
  const sockaddr_in any_port_ = loopback_at(0);
  const Descriptor listener_ = net::listen_at(net::Address(reinterpret_cast<const sockaddr*>(&any_port_)));
  const Doorbell stop_;
  std::list<Connection> connections_;
  stores::ServerCore core_;
  std::atomic<std::uint64_t> misread_length_ = 0;
  std::jthread thread_{[this] { serve(); }};
};

}  // namespace tutti::test
