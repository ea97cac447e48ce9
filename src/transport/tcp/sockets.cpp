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

template <class Tag, class Item>
void add_once(List<Item, Tag>& list, Item& item) noexcept {
  if (!static_cast<Hook<Tag>&>(item).is_linked()) list.push_back(item);
}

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

Sockets::~Sockets() {
  for (Connection& open : open_) open.stream.close();
}

/// Finds or makes the state for `peer`. The batch gets its capacity here, since it is filled where nothing may throw.
Sockets::Connection& Sockets::connection(int peer) {
  std::unique_ptr<Connection>& known = by_peer_[peer];
  if (known) return *known;
  const std::size_t capacity = 2 * std::bit_ceil(connection_count_ + 1);
  batch_.reserve(capacity);
  batched_.reserve(capacity);
  known = std::make_unique<Connection>(peer, static_cast<StreamIo&>(*this), buffers_, traffic_);
  ++connection_count_;
  return *known;
}

StreamChannel& Sockets::channel(int peer) {
  Connection& wanted = connection(peer);
  if (!wanted.is_requested) connector_->connect(peer, 0);
  wanted.is_requested = true;
  return wanted.channel;
}

// Opening and closing connections.

void Sockets::adopt(int peer, net::Stream stream, net::Generation generation) {
  const std::lock_guard lock(mutex_);
  adopted_.push_back({.peer = peer, .stream = std::move(stream), .generation = generation});
  has_adopted_.store(true, std::memory_order_relaxed);
  doorbell_.ring();
}

/// A connection waits if there is no memory for its channel, since no call on this rank can need that channel yet.
bool Sockets::take_adopted() noexcept {
  if (!has_adopted_.load(std::memory_order_relaxed)) return false;
  const std::lock_guard lock(mutex_);
  auto next = adopted_.begin();
  try {
    for (; next != adopted_.end(); ++next) {
      Connection& known = connection(next->peer);
      known.is_requested = true;
      known.successor.stream.reset();
      known.successor = std::move(*next);
      known.last_read = 1;
      add_once(unsettled_, known);
    }
  } catch (const std::bad_alloc&) {  // The next poll tries again.
  }
  const bool has_taken = next != adopted_.begin();
  adopted_.erase(adopted_.begin(), next);
  has_adopted_.store(!adopted_.empty(), std::memory_order_relaxed);
  return has_taken;
}

/// Puts a connection's successor to use.
void Sockets::open(Connection& connection) {
  if (!connection.channel.is_connected()) ++traffic_.connections;
  connection.channel.on_connected();
  const int fd = connection.successor.stream.fd();
  if (!set_watch(epoll_, EPOLL_CTL_ADD, fd, false, &connection)) raise_errno("watch a connection");
  connection.stream = std::exchange(connection.successor.stream, {});
  connection.generation = connection.successor.generation;
  open_.push_back(connection);
  ++open_count_;
  add_once(ready_, connection);
  write_now(connection.channel);
}

void Sockets::close(Connection& connection) noexcept {
  set_watch(epoll_, EPOLL_CTL_DEL, connection.stream.fd(), false, nullptr);
  connection.stream.reset();
  connection.Hook<Open>::unlink();
  --open_count_;
  connection.awaits_writable = connection.is_unwritable = false;
  connection.last_read = connection.wakeup_bytes = 1;
}

/// Closes a connection that has broken or been replaced, and opens its successor. Returns whether it did either.
bool Sockets::settle(Connection& connection) {
  StreamChannel& channel = connection.channel;
  const int result = connection.last_read;
  if (result == -EBADMSG) channel.on_ended();
  const bool is_spent = result <= 0 && (!net::would_block(result) || connection.successor.stream);
  const bool closes = connection.stream && (is_spent || channel.has_ended());
  if (closes) {
    if (channel.has_ended()) {
      connector_->disconnect(channel.peer());
    } else if (!connection.successor.stream) {
      connection.is_given_up ? channel.on_ended() : connector_->connect(channel.peer(), connection.generation);
    }
    close(connection);
  }
  if (channel.has_ended()) connection.successor.stream.reset();
  const bool opens = !connection.stream && connection.successor.stream;
  if (opens) open(connection);
  return closes || opens;
}

void Sockets::give_up_on(int peer) noexcept {
  take_adopted();
  Connection* known = by_peer_[peer].get();
  if (known == nullptr) return;
  known->is_given_up = true;
  if (!known->stream && !known->successor.stream) known->channel.on_ended();
}

// Moving bytes.

void Sockets::add(Connection& connection, bool is_send, std::span<iovec> memory) noexcept {
  if (memory.empty()) return;
  Io& io = batch_.emplace_back(Io{.stream = &connection.stream, .is_send = is_send, .message = {}});
  io.message.msg_iov = memory.data();
  io.message.msg_iovlen = memory.size();
  batched_.push_back(&connection);
}

void Sockets::add_write(Connection& connection) noexcept {
  if (connection.stream && !connection.is_unwritable) add(connection, /*is_send=*/true, connection.channel.outgoing());
}

void Sockets::add_read(Connection& connection) noexcept {
  if (!connection.stream || std::exchange(connection.polled, polls_) == polls_) return;
  add(connection, /*is_send=*/false, connection.channel.incoming());
}

bool Sockets::run_batch() noexcept {
  batcher_.run(batch_);
  bool has_moved = false;
  for (std::size_t index = 0; index < batch_.size(); ++index) {
    const Io& io = batch_[index];
    Connection& connection = *batched_[index];
    io.is_send ? on_sent(connection, io.result) : on_read(connection, io.result);
    has_moved |= !net::would_block(io.result) || (!io.is_send && connection.successor.stream);
  }
  batch_.clear();
  batched_.clear();
  return has_moved;
}

/// After an error the socket is still read to its end, as the peer's last frames may be waiting there.
void Sockets::on_sent(Connection& connection, int result) noexcept {
  connection.channel.on_sent(std::max(result, 0));
  connection.is_unwritable = net::is_broken_pipe(result);
  if (connection.is_unwritable) ::shutdown(connection.stream.fd(), SHUT_RDWR);
  const bool awaits_writable = !connection.is_unwritable && !connection.channel.outgoing().empty();
  if (std::exchange(connection.awaits_writable, awaits_writable) == awaits_writable) return;
  set_watch(epoll_, EPOLL_CTL_MOD, connection.stream.fd(), awaits_writable, &connection);
}

void Sockets::on_read(Connection& connection, int result) noexcept {
  connection.last_read = result;
  if (net::would_block(result)) return;
  if (result > 0) connection.channel.on_received(result);
  wake_at(connection, 1);
  add_once(ready_, connection);
  add_once(unsettled_, connection);
}

bool Sockets::poll() {
  bool has_moved = take_adopted();
  ++polls_;
  for (auto next = unsettled_.begin(); next != unsettled_.end();) {
    Connection& connection = *next;
    ++next;
    has_moved |= settle(connection);
    const StreamChannel& channel = connection.channel;
    const bool is_under_way = channel.has_unparsed() || channel.missing_bytes() > 0 || channel.is_replaying();
    if (!connection.stream || !(is_under_way || connection.needs_read())) connection.Hook<Unsettled>::unlink();
  }
  for (Connection& connection : unsettled_) {
    if (connection.needs_read()) add_read(connection);
  }
  if (open_count_ <= max_tried_connections) {
    for (Connection& open : open_) {
      if (open.awaits_writable) add_write(open);
      add_read(open);
    }
  } else {
    std::array<epoll_event, max_events> events;
    const int ready = std::max(::epoll_wait(epoll_.get(), events.data(), max_events, 0), 0);
    for (const epoll_event& event : std::span(events).first(ready)) {
      auto* open = static_cast<Connection*>(event.data.ptr);
      if (open != nullptr && (event.events & EPOLLOUT) != 0) add_write(*open);
      if (open != nullptr && event.events != EPOLLOUT) add_read(*open);
    }
  }
  return run_batch() || has_moved;
}

void Sockets::take_ready(std::vector<int>& peers) {
  while (!ready_.empty()) {
    peers.push_back(ready_.front().channel.peer());
    ready_.pop_front();
  }
}

void Sockets::write_now(StreamChannel& channel) noexcept {
  add_write(*by_peer_[channel.peer()]);
  run_batch();
}

void Sockets::write_soon(StreamChannel& channel) noexcept { add_once(flushed_, *by_peer_[channel.peer()]); }

void Sockets::flush() noexcept {
  while (!flushed_.empty()) add_write(flushed_.pop_front());
  run_batch();
}

/// Part of a frame is of no use, and on a slow link a wake-up for each packet would take the core from the caller.
/// Under TLS the session may hold some of the missing bytes already.
void Sockets::request_wakeup() noexcept {
  for (Connection& connection : unsettled_) {
    if (!connection.stream || connection.stream.is_encrypted()) continue;
    wake_at(connection, std::max<std::size_t>(connection.channel.missing_bytes(), 1));
  }
}

void Sockets::wake_at(Connection& connection, std::size_t bytes) noexcept {
  const auto wanted = static_cast<int>(bytes);
  if (std::exchange(connection.wakeup_bytes, wanted) == wanted) return;
  ::setsockopt(connection.stream.fd(), SOL_SOCKET, SO_RCVLOWAT, &wanted, sizeof wanted);
}

bool Sockets::is_mid_frame() const noexcept {
  // NOLINTNEXTLINE(readability-use-anyofallof): a `List` is no std range.
  for (const Connection& connection : unsettled_) {
    if (connection.channel.missing_bytes() > 0) return true;
  }
  return false;
}

bool Sockets::is_healing() const noexcept {
  for (const Connection& connection : unsettled_) {
    if (connection.successor.stream || connection.channel.is_replaying()) return true;
  }
  return has_adopted_.load(std::memory_order_relaxed);
}

bool Sockets::is_delivering(int peer) const noexcept {
  const Connection* connection = by_peer_[peer].get();
  if (connection == nullptr || !connection->stream || connection->is_unwritable) return false;
  int unsent = 0;
  return connection->channel.is_replaying() ||
         (::ioctl(connection->stream.fd(), SIOCOUTQNSD, &unsent) == 0 && unsent > 0);
}

}  // namespace tutti::transport::tcp
