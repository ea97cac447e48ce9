#pragma once

#include <vector>

#include "transport/tcp/prefix.hpp"

namespace tutti::transport::tcp {

/// The frames that a peer has yet to acknowledge, so that they can be sent again on a new connection.
///
/// Copying long payloads would slow every large call, so only their prefixes are kept. They are repeated as zeros, and
/// the receiver marks them as `interrupted_payload`. That fails one call's group, and keeps the stream in step.
class Journal {
 public:
  static constexpr std::size_t max_kept_payload_bytes = 4 << 10;

  /// Notes the stream's next frame, whose payload follows `prefix` if it is short enough to keep. For want of room it
  /// forgets all frames so far, and the stream then survives a reset only if they had arrived.
  void add(const Prefix& prefix) noexcept;
  /// Forgets the frames that end by `position`.
  void forget_before(std::uint64_t position) noexcept;
  /// What a new connection must start with, if the stream had been sent up to `departed`.
  [[nodiscard]] std::vector<std::byte> replay(std::uint64_t departed) const;

 private:
  static constexpr std::size_t max_bytes = 16 << 20;

  static std::size_t kept_bytes(const Prefix& prefix) noexcept {
    return prefix.bytes > max_kept_payload_bytes ? sizeof prefix : prefix.frame_bytes();
  }
  [[nodiscard]] const Prefix& prefix_at(std::size_t offset) const noexcept {
    return *reinterpret_cast<const Prefix*>(&kept_[offset]);
  }
  bool try_to_keep(const Prefix& prefix) noexcept;

  std::vector<std::byte> kept_;
  std::size_t oldest_ = 0;   // Where the oldest frame starts in `kept_`.
  std::uint64_t start_ = 0;  // Where that frame starts in the stream.
  std::uint64_t end_ = 0;    // Where the newest ends in the stream.
};

}  // namespace tutti::transport::tcp
