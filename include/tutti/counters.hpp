#pragma once

#include <cstdint>

namespace tutti {

/// What this rank has done so far.
struct Counters {
  // In the group that was asked.
  std::uint64_t calls = 0;         ///< Operations started. A coalesced call is one per tensor.
  std::uint64_t pending = 0;       ///< Those of them that have not finished.
  std::uint64_t failed_calls = 0;  ///< Those of them that have failed.
  std::uint64_t stalls = 0;        ///< Reports to the hook of `Group::on_stall`.
  std::uint64_t launches = 0;      ///< Calls into any backend but the native one.
  std::uint64_t fused_calls = 0;   ///< Operations that shared a launch with another.

  // In its whole world, over Tutti's own transports. These are 0 once every group has closed.
  std::uint64_t frames_sent = 0;  ///< A frame is a header, and perhaps a chunk of data.
  std::uint64_t bytes_sent = 0;
  std::uint64_t tcp_bytes_sent = 0;   ///< Those of them that went to other hosts.
  std::uint64_t tcp_connections = 0;  ///< Made for data. Each pair of ranks makes one when it first needs it.
  std::uint64_t writes = 0;           ///< Fewer than `frames_sent` when frames share a write.
  std::uint64_t wakeups = 0;          ///< Of sleeping peers.
  std::uint64_t early_bytes = 0;      ///< Held now, for calls that this rank has yet to make.
  std::uint64_t match_queues = 0;     ///< Held now: one per peer and key with something waiting out of order.
  std::uint64_t known_groups = 0;     ///< Held now: groups that are open on some member.
};

}  // namespace tutti
