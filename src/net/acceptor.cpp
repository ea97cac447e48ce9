#include "net/acceptor.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/assert.hpp"
#include "net/local_socket.hpp"

namespace tutti::net {

Acceptor::Acceptor(Credentials credentials)
    : credentials_(std::move(credentials)), local_name_(random_bits()), local_listener_(listen_locally(local_name_)) {}

void Acceptor::open_port(const Address& address) {
  port_listener_ = listen_at(address.with_port(0));
  address_ = Address::local_of(port_listener_);
}

/// Whether another connection may be accepted: a silent one is dropped for it. Others wait in the kernel's queue.
bool Acceptor::has_capacity() const noexcept {
  const auto has_hello = [](const PendingConnection& pending) { return pending.handshake.has_hello(); };
  return pending_.size() < max_pending || !std::ranges::all_of(pending_, has_hello);
}

Instant Acceptor::watch(std::vector<pollfd>& watched) const {
  const bool is_paused = Clock::now() < paused_until_;
  for (const Descriptor* listener : {&local_listener_, &port_listener_}) {
    watched.push_back({.fd = has_capacity() && !is_paused ? listener->get() : -1, .events = POLLIN, .revents = 0});
  }
  Instant next = is_paused ? paused_until_ : never;
  for (const PendingConnection& pending : pending_) {
    watched.push_back(pending.handshake.watch());
    next = std::min(next, pending.deadline());
  }
  return next;
}

bool Acceptor::advance(Handshake& handshake) {
  const Handshake::Status status = handshake.advance();
  if (status == Handshake::Status::denied) ++denials_;
  if (status == Handshake::Status::done && handshake.greeting().purpose != Purpose::probe) {
    accepted_.push_back({.stream = handshake.take_stream(), .greeting = handshake.greeting()});
  }
  return status != Handshake::Status::pending;
}

void Acceptor::serve(std::span<const pollfd> events) {
  TUTTI_ASSERT(events.size() >= 2 + pending_.size());
  const Instant now = Clock::now();
  const auto has_ended = [](const PendingConnection& pending) {
    return pending.handshake.status() != Handshake::Status::pending;
  };
  auto event = events.begin() + 2;
  for (PendingConnection& pending : pending_) {
    if ((event++)->revents != 0 && !has_ended(pending)) advance(pending.handshake);
  }
  std::erase_if(pending_,
                [&](const PendingConnection& pending) { return has_ended(pending) || now >= pending.deadline(); });
  if (events[0].revents != 0) accept_one(local_listener_, now);
  if (events[1].revents != 0) accept_one(port_listener_, now);
}

void Acceptor::accept_one(const Descriptor& listener, Instant now) {
  if (!has_capacity()) return;
  paused_until_ = now + std::chrono::milliseconds(100);  // A shortage leaves the listener ready.
  pending_.reserve(pending_.size() + 1);
  accepted_.reserve(accepted_.size() + pending_.size() + 1);
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && is_shortage(errno)) raise_errno("accept another rank");
  paused_until_ = {};
  if (!socket || (&listener == &local_listener_ && !is_same_user(socket))) return;
  Handshake handshake = Handshake::respond(std::move(socket), credentials_);
  if (advance(handshake)) return;
  if (pending_.size() == max_pending) {
    pending_.erase(std::ranges::find_if(
        pending_, [](const PendingConnection& pending) { return !pending.handshake.has_hello(); }));
  }
  pending_.push_back({.handshake = std::move(handshake), .since = now});
}

AcceptedConnection Acceptor::take_accepted() noexcept {
  TUTTI_ASSERT(has_accepted());
  AcceptedConnection accepted = std::move(accepted_.front());
  accepted_.erase(accepted_.begin());
  return accepted;
}

}  // namespace tutti::net
