#include "transport/peer_table.hpp"

#include <bit>

#include "base/assert.hpp"

namespace tutti::transport {

int PeerTable::add(const PeerEntry& entry) {
  const auto id = static_cast<int>(hosts_.size());
  TUTTI_ASSERT(entry.host >= 0 && entry.host <= id);
  hosts_.reserve(std::bit_ceil(hosts_.size() + 1));
  const std::lock_guard lock(mutex_);
  entries_.push_back(entry);
  hosts_.push_back(entry.host);
  return id;
}

int PeerTable::size() const noexcept {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(entries_.size());
}

const PeerEntry& PeerTable::operator[](int peer) const noexcept {
  const std::lock_guard lock(mutex_);
  TUTTI_ASSERT(peer >= 0 && peer < std::ssize(entries_));
  return entries_[peer];
}

}  // namespace tutti::transport
