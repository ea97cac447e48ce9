#include "store/backends/tcp_server.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <list>
#include <memory>
#include <unordered_map>

#include "base/thread.hpp"
#include "store/backends/server_core.hpp"

namespace tutti::stores {
namespace {

/// Moves bytes between sockets and a `ServerCore`. Each connection gets one read a round, so none can starve the
/// others.
class ServerLoop {
 public:
  ServerLoop(std::vector<Descriptor> listeners, int stop_fd, const ServerLimits& limits, ShortagePolicy& shortage)
      : listeners_(std::move(listeners)), stop_fd_(stop_fd), limits_(limits), shortage_(shortage) {
    watch(EPOLL_CTL_ADD, stop_fd, EPOLLIN);
    for (const Descriptor& listener : listeners_) watch(EPOLL_CTL_ADD, listener.get(), EPOLLIN);
  }

  void run() noexcept {
    std::array<epoll_event, 64> events{};
    while (shortage_.stopped_by == 0) {
      const bool is_timing = !unvalidated_.empty() || is_full_;
      const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), is_timing ? tick_milliseconds : -1);
      set_full(false);
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        if (event.data.fd == stop_fd_) return;
        on_event(event.data.fd);
      }
      const Instant now = Clock::now();
      while (!unvalidated_.empty() && now - unvalidated_.front().since > limits_.validation_timeout)
        drop(unvalidated_.front().fd);
    }
  }

 private:
  static constexpr int tick_milliseconds = 100;

  struct UnvalidatedClient {
    int fd;
    Instant since;
  };

  struct Connection {
    explicit Connection(Descriptor accepted) noexcept : socket(std::move(accepted)), client(socket.get()) {}

    Descriptor socket;
    ServerCore::Client client;
    std::string unread;    // Requests that wait until the replies have gone.
    std::size_t sent = 0;  // How much of the client's output has been sent.
    std::uint32_t interest = EPOLLIN;
    std::optional<std::list<UnvalidatedClient>::iterator> in_unvalidated;
  };

  void watch(int action, int fd, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.fd = fd}};
    if (::epoll_ctl(epoll_.get(), action, fd, &event) != 0) raise_errno("watch a socket of the store");
  }

  /// Out of descriptors, a listener would be ready for ever. So it rests until something else happens.
  void set_full(bool is_full) noexcept {
    if (std::exchange(is_full_, is_full) == is_full) return;
    for (const Descriptor& listener : listeners_) {
      epoll_event event{.events = is_full ? 0U : EPOLLIN, .data = {.fd = listener.get()}};
      ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, listener.get(), &event);
    }
  }

  void on_event(int fd) {
    if (std::ranges::find(listeners_, fd, &Descriptor::get) != listeners_.end()) return admit(fd);
    attend(fd);
    for (std::vector<int> woken; !(woken = core_.take_woken()).empty();) {
      for (const int other : woken) attend(other);
    }
  }

  void admit(int listener) {
    Descriptor socket(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      if (!is_shortage(errno)) return;
      if (!unvalidated_.empty()) return drop(unvalidated_.front().fd);
      if (shortage_.stops) shortage_.stopped_by = errno;
      return set_full(true);
    }
    const bool is_at_limit = unvalidated_.size() >= limits_.unvalidated || connections_.size() >= limits_.connections;
    if (is_at_limit && unvalidated_.empty()) return;
    if (is_at_limit) drop(unvalidated_.front().fd);
    const int fd = socket.get();
    try {
      Connection& connection = connections_.try_emplace(fd, std::move(socket)).first->second;
      connection.in_unvalidated = unvalidated_.insert(unvalidated_.end(), {.fd = fd, .since = Clock::now()});
      watch(EPOLL_CTL_ADD, fd, EPOLLIN);
    } catch (const std::exception&) {
      drop(fd);
    }
  }

  void attend(int fd) {
    const auto found = connections_.find(fd);
    if (found == connections_.end()) return;
    Connection& connection = found->second;
    try {
      if (!serve_client(connection)) return drop(fd);
      if (connection.client.is_validated()) stop_timing(connection);
      const bool has_work = !connection.client.output.empty() || !connection.unread.empty();
      const std::uint32_t interest = has_work ? EPOLLOUT : EPOLLIN;
      if (std::exchange(connection.interest, interest) != interest) watch(EPOLL_CTL_MOD, fd, interest);
    } catch (const std::exception&) {
      drop(fd);  // The protocol has no way to say why.
    }
  }

  /// Returns false if the client has gone.
  bool serve_client(Connection& connection) {
    if (!flush(connection)) return false;
    if (!connection.client.output.empty()) return true;
    std::string_view input = connection.unread;
    if (input.empty()) {
      const ssize_t received = ::recv(connection.socket.get(), buffer_.data(), buffer_.size(), 0);
      if (received <= 0) return received < 0 && errno == EAGAIN;
      input = std::string_view(buffer_.data(), received);
    }
    core_.receive(connection.client, input);
    connection.unread = std::string(input);
    return flush(connection);
  }

  static bool flush(Connection& connection) {
    std::string& output = connection.client.output;
    while (connection.sent < output.size()) {
      const std::string_view rest = std::string_view(output).substr(connection.sent);
      const ssize_t sent = ::send(connection.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0) return errno == EAGAIN;
      connection.sent += sent;
    }
    std::string().swap(output);
    connection.sent = 0;
    return true;
  }

  void stop_timing(Connection& connection) noexcept {
    if (connection.in_unvalidated) unvalidated_.erase(*connection.in_unvalidated);
    connection.in_unvalidated.reset();
  }

  void drop(int fd) {
    const auto found = connections_.find(fd);
    if (found == connections_.end()) return;
    stop_timing(found->second);
    core_.forget(found->second.client);
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);  // Closing is not enough while a forked child has it.
    connections_.erase(found);
  }

  Descriptor epoll_{::epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor"};
  std::unordered_map<int, Connection> connections_;
  std::vector<Descriptor> listeners_;  // Closed first, so that a dropped client cannot come back in.
  int stop_fd_;
  ServerLimits limits_;
  ShortagePolicy& shortage_;
  ServerCore core_;
  std::list<UnvalidatedClient> unvalidated_;  // Oldest first.
  bool is_full_ = false;
  std::array<char, 64 << 10> buffer_{};
};

}  // namespace

TcpServer::TcpServer(std::vector<Descriptor> listeners, const ServerLimits& limits)
    : address_(reachable_address_of(listeners.front())),
      is_on_loopback_only_(std::ranges::all_of(listeners, &net::Address::is_loopback, &net::Address::local_of)) {
  auto loop = std::make_shared<ServerLoop>(std::move(listeners), stop_.fd(), limits, shortage_);
  thread_ = start_thread("tutti-store", [serving = std::move(loop)] { serving->run(); });
}

void TcpServer::throw_if_stopped() const {
  if (shortage_.stopped_by == 0) return;
  errno = shortage_.stopped_by;
  raise_errno("accept a client of the store");
}

TcpServer::~TcpServer() {
  if (!thread_.joinable()) return;
  stop_.ring();
  thread_.join();
}

}  // namespace tutti::stores
