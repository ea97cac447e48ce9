#include "transport/tcp/sockets.hpp"

#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cerrno>

namespace tutti::transport::tcp {
namespace {

/// Up to this many connections, trying to read each costs less than asking first which are ready.
constexpr std::size_t max_tried_connections = 3;

/// The most connections that one poll serves, as each may bring a whole chunk.
constexpr int max_events = 8;

bool set_watch(const Descriptor& epoll, int change, int fd, bool wants_write, void* subject) noexcept {
  epoll_event event{.events = wants_write ? EPOLLIN | EPOLLOUT : EPOLLIN, .data = {.ptr = subject}};
  return ::epoll_ctl(epoll.get(), change, fd, &event) == 0;
}

bool would_block(int result) noexcept { return result == -EAGAIN || result == -EINTR; }

}  // namespace

Sockets::Sockets(int ranks, std::size_t max_payload_bytes, bool may_use_io_uring, Doorbell doorbell, Traffic& traffic)
    : doorbell_(std::move(doorbell)),
      traffic_(traffic),
      epoll_(::epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor"),
      batcher_(may_use_io_uring),
      buffers_(max_payload_bytes),
      by_peer_(ranks) {
  if (!set_watch(epoll_, EPOLL_CTL_ADD, doorbell_.fd(), false, nullptr)) raise_errno("watch a descriptor");
}

/// Discards unread bytes. Closing a socket with unread bytes would reset it, and drop what it has yet to deliver.
Sockets::~Sockets() {
  constexpr std::size_t all_of_it = std::size_t{1} << 30;
  for (const Connection* open : open_) ::recv(open->socket.get(), nullptr, all_of_it, MSG_DONTWAIT | MSG_TRUNC);
}

/// Finds or makes the state for `peer`. The lists get their capacity here, since they are filled where nothing may
/// throw.
Sockets::Connection& Sockets::connection(int peer) {
  std::unique_ptr<Connection>& known = by_peer_[peer];
  if (known) return *known;
  const std::size_t capacity = std::bit_ceil(connection_count_ + 1);
  open_.reserve(capacity);
  flushed_.reserve(capacity);
  batch_.reserve(2 * capacity);
  batched_.reserve(2 * capacity);
  known = std::make_unique<Connection>(peer, static_cast<StreamIo&>(*this), buffers_, traffic_);
  ++connection_count_;
  return *known;
}

StreamChannel& Sockets::channel(int peer) {
  Connection& wanted = connection(peer);
  if (!wanted.is_requested) connector_->connect(peer);
  wanted.is_requested = true;
  return wanted.channel;
}

void Sockets::adopt(int peer, Descriptor socket) {
  const std::lock_guard lock(mutex_);
  adopted_.emplace_back(peer, std::move(socket));
  has_adopted_.store(true, std::memory_order_relaxed);
  doorbell_.ring();
}

/// Opens the connection to `peer`. Returns false if there is no memory for its channel: no call on this rank can need
/// that channel yet, so the socket may wait.
bool Sockets::take_socket(int peer, Descriptor& socket) {
  Connection* fresh = nullptr;
  try {
    fresh = &connection(peer);
  } catch (const std::bad_alloc&) {
    return false;
  }
  if (!set_watch(epoll_, EPOLL_CTL_ADD, socket.get(), false, fresh)) raise_errno("watch a connection");
  fresh->is_requested = true;
  fresh->socket = std::move(socket);
  fresh->channel.on_connected();
  open_.push_back(fresh);
  ++traffic_.connections;
  write_now(fresh->channel);
  return true;
}

bool Sockets::take_adopted(std::vector<int>& accepted_peers) {
  if (!has_adopted_.load(std::memory_order_relaxed)) return false;
  const std::lock_guard lock(mutex_);
  bool has_opened = false;
  for (auto& [peer, socket] : adopted_) {
    if (!take_socket(peer, socket)) continue;
    accepted_peers.push_back(peer);
    has_opened = true;
  }
  std::erase_if(adopted_, [](const std::pair<int, Descriptor>& waiting) { return !waiting.second; });
  has_adopted_.store(!adopted_.empty(), std::memory_order_relaxed);
  return has_opened;
}

void Sockets::add(Connection& connection, bool is_send) noexcept {
  if (!connection.socket || (is_send && connection.is_unwritable)) return;
  const std::span<iovec> memory = is_send ? connection.channel.outgoing() : connection.channel.incoming();
  if (memory.empty()) return;
  Io& io = batch_.emplace_back(Io{.fd = connection.socket.get(), .is_send = is_send, .message = {}});
  io.message.msg_iov = memory.data();
  io.message.msg_iovlen = memory.size();
  batched_.push_back(&connection);
}

bool Sockets::run_batch() noexcept {
  batcher_.run(batch_);
  bool has_moved = false;
  for (std::size_t index = 0; index < batch_.size(); ++index) {
    const int result = batch_[index].result;
    Connection& connection = *batched_[index];
    has_moved |= !would_block(result);
    if (batch_[index].is_send) {
      on_sent(connection, result);
    } else if (!would_block(result)) {
      result > 0 ? connection.channel.on_received(result) : connection.channel.on_ended();
      wake_at(connection, 1);
    }
  }
  batch_.clear();
  batched_.clear();
  return has_moved;
}

/// After an error the socket is still read to its end, as the peer's last frames may be waiting there.
void Sockets::on_sent(Connection& connection, int result) noexcept {
  connection.channel.on_sent(std::max(result, 0));
  connection.is_unwritable = result < 0 && !would_block(result) && result != -ENOMEM && result != -ENOBUFS;
  if (connection.is_unwritable) ::shutdown(connection.socket.get(), SHUT_RDWR);
  const bool awaits_writable = !connection.is_unwritable && !connection.channel.outgoing().empty();
  if (std::exchange(connection.awaits_writable, awaits_writable) == awaits_writable) return;
  set_watch(epoll_, EPOLL_CTL_MOD, connection.socket.get(), awaits_writable, &connection);
}

void Sockets::close_ended() {
  std::erase_if(open_, [this](Connection* open) {
    if (!open->channel.has_ended()) return false;
    set_watch(epoll_, EPOLL_CTL_DEL, open->socket.get(), false, nullptr);
    open->socket = Descriptor();
    connector_->disconnect(open->channel.peer());
    return true;
  });
}

bool Sockets::poll(std::vector<int>& accepted_peers) {
  const bool has_adopted = take_adopted(accepted_peers);
  close_ended();
  if (open_.size() <= max_tried_connections) {
    for (Connection* open : open_) {
      if (open->awaits_writable) add(*open, /*is_send=*/true);
      add(*open, /*is_send=*/false);
    }
  } else {
    std::array<epoll_event, max_events> events;
    const int ready = std::max(::epoll_wait(epoll_.get(), events.data(), max_events, 0), 0);
    for (const epoll_event& event : std::span(events).first(ready)) {
      auto* open = static_cast<Connection*>(event.data.ptr);
      if (open != nullptr && (event.events & EPOLLOUT) != 0) add(*open, /*is_send=*/true);
      if (open != nullptr && event.events != EPOLLOUT) add(*open, /*is_send=*/false);
    }
  }
  return run_batch() || has_adopted;
}

void Sockets::write_now(StreamChannel& channel) noexcept {
  add(*by_peer_[channel.peer()], /*is_send=*/true);
  run_batch();
}

void Sockets::write_soon(StreamChannel& channel) noexcept {
  Connection& connection = *by_peer_[channel.peer()];
  if (!std::exchange(connection.is_flushed, true)) flushed_.push_back(&connection);
}

void Sockets::flush() noexcept {
  for (Connection* connection : flushed_) {
    connection->is_flushed = false;
    add(*connection, /*is_send=*/true);
  }
  flushed_.clear();
  run_batch();
}

/// Part of a frame is of no use, and on a slow link a wake-up for each packet would take the core from the caller.
void Sockets::request_wakeup() noexcept {
  for (Connection* open : open_) wake_at(*open, std::max<std::size_t>(open->channel.missing_bytes(), 1));
}

void Sockets::wake_at(Connection& connection, std::size_t bytes) noexcept {
  const auto wanted = static_cast<int>(bytes);
  if (std::exchange(connection.wakeup_bytes, wanted) == wanted) return;
  ::setsockopt(connection.socket.get(), SOL_SOCKET, SO_RCVLOWAT, &wanted, sizeof wanted);
}

bool Sockets::is_mid_frame() const noexcept {
  return std::ranges::any_of(open_, [](const Connection* open) { return open->channel.missing_bytes() > 0; });
}

bool Sockets::is_delivering(int peer) const noexcept {
  const Connection* connection = by_peer_[peer].get();
  int unsent = 0;
  return connection != nullptr && connection->socket && !connection->is_unwritable &&
         ::ioctl(connection->socket.get(), SIOCOUTQNSD, &unsent) == 0 && unsent > 0;
}

}  // namespace tutti::transport::tcp
