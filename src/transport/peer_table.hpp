#pragma once

#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "net/address.hpp"

namespace tutti::transport {

/// What a world knows of one of its processes. It never changes.
struct PeerEntry {
  int host;                      ///< The lowest id among the peers that this one shares memory with, itself included.
  net::Address address;          ///< Where the peer accepts connections, if the world uses TCP.
  std::uint64_t local_name = 0;  ///< The Unix socket at which it does so otherwise.
};

/// Every process that a world has ever had, this one included, by id. The first ids are the ranks of start-up.
///
/// The table only grows. A peer that has ended keeps its entry, so an id is never reused, and a reference to an entry
/// is valid for as long as the table. One thread adds peers, and any thread may look them up meanwhile. That takes a
/// lock, so the data path keeps what it needs elsewhere.
class PeerTable {
 public:
  /// Appends a peer, and returns its id. If it throws, the table is unchanged.
  int add(const PeerEntry& entry);

  [[nodiscard]] int size() const noexcept;
  [[nodiscard]] const PeerEntry& operator[](int peer) const noexcept;
  /// Each peer's `host`, by id. Only for the thread that adds peers, and valid until it adds the next.
  [[nodiscard]] std::span<const int> hosts() const noexcept { return hosts_; }

 private:
  mutable std::mutex mutex_;
  std::deque<PeerEntry> entries_;  // Guarded by `mutex_`.
  std::vector<int> hosts_;
};

}  // namespace tutti::transport
