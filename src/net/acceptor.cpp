#include "net/acceptor.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/assert.hpp"
#include "net/local_socket.hpp"

namespace tutti::bootstrap {

Acceptor::Acceptor(Credentials credentials)
    : credentials_(std::move(credentials)), local_name_(random_bits()), local_listener_(listen_locally(local_name_)) {}

void Acceptor::open_port(const Address& address) {
  port_listener_ = listen_at(address.with_port(0));
  address_ = Address::local_of(port_listener_);
}

/// A silent caller gives up its place to a new one. Beyond that, callers wait in the kernel's queue.
bool Acceptor::has_room() const noexcept {
  const auto has_spoken = [](const Caller& caller) { return caller.handshake.has_spoken(); };
  return callers_.size() < max_callers || !std::ranges::all_of(callers_, has_spoken);
}

Instant Acceptor::watch(std::vector<pollfd>& watched) const {
  const bool is_resting = Clock::now() < rests_until_;
  for (const Descriptor* listener : {&local_listener_, &port_listener_}) {
    watched.push_back({.fd = has_room() && !is_resting ? listener->get() : -1, .events = POLLIN, .revents = 0});
  }
  Instant next = is_resting ? rests_until_ : never;
  for (const Caller& caller : callers_) {
    watched.push_back(caller.handshake.watch());
    next = std::min(next, caller.deadline());
  }
  return next;
}

bool Acceptor::advance(Handshake& handshake) {
  const Handshake::Status status = handshake.advance();
  if (status == Handshake::Status::denied) ++denials_;
  if (status == Handshake::Status::done && handshake.purpose() != Purpose::probe) {
    visitors_.push_back(
        {.socket = handshake.take_socket(), .rank = handshake.caller(), .purpose = handshake.purpose()});
  }
  return status != Handshake::Status::pending;
}

void Acceptor::serve(std::span<const pollfd> events) {
  TUTTI_ASSERT(events.size() >= 2 + callers_.size());
  const Instant now = Clock::now();
  const auto has_ended = [](const Caller& caller) { return caller.handshake.status() != Handshake::Status::pending; };
  auto event = events.begin() + 2;
  for (Caller& caller : callers_) {
    if ((event++)->revents != 0 && !has_ended(caller)) advance(caller.handshake);
  }
  std::erase_if(callers_, [&](const Caller& caller) { return has_ended(caller) || now >= caller.deadline(); });
  if (events[0].revents != 0) admit(local_listener_, now);
  if (events[1].revents != 0) admit(port_listener_, now);
}

void Acceptor::admit(const Descriptor& listener, Instant now) {
  if (!has_room()) return;
  rests_until_ = now + std::chrono::milliseconds(100);  // In case of a shortage, when the listener stays ready.
  callers_.reserve(callers_.size() + 1);
  visitors_.reserve(visitors_.size() + callers_.size() + 1);
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && is_shortage(errno)) raise_errno("accept another rank");
  rests_until_ = {};
  if (!socket || (&listener == &local_listener_ && !is_same_user(socket))) return;
  Handshake handshake = Handshake::answer(std::move(socket), credentials_);
  if (advance(handshake)) return;
  if (callers_.size() == max_callers) {
    callers_.erase(std::ranges::find_if(callers_, [](const Caller& caller) { return !caller.handshake.has_spoken(); }));
  }
  callers_.push_back({.handshake = std::move(handshake), .since = now});
}

Visitor Acceptor::take_visitor() noexcept {
  TUTTI_ASSERT(has_visitor());
  Visitor visitor = std::move(visitors_.front());
  visitors_.erase(visitors_.begin());
  return visitor;
}

}  // namespace tutti::bootstrap
