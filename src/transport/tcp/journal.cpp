#include "transport/tcp/journal.hpp"

#include <algorithm>
#include <cstring>
#include <new>

namespace tutti::transport::tcp {

bool Journal::try_to_keep(const Prefix& prefix) noexcept try {
  if (kept_.size() - oldest_ > max_bytes) return false;
  if (oldest_ > kept_.size() / 2) {
    kept_.erase(kept_.begin(), kept_.begin() + static_cast<std::ptrdiff_t>(oldest_));
    oldest_ = 0;
  }
  const auto* frame = reinterpret_cast<const std::byte*>(&prefix);
  kept_.insert(kept_.end(), frame, frame + kept_bytes(prefix));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Journal::add(const Prefix& prefix) noexcept {
  end_ += prefix.frame_bytes();
  if (try_to_keep(prefix)) return;
  kept_.clear();
  oldest_ = 0;
  start_ = end_;
}

void Journal::forget_before(std::uint64_t position) noexcept {
  while (oldest_ < kept_.size() && start_ + prefix_at(oldest_).frame_bytes() <= position) {
    start_ += prefix_at(oldest_).frame_bytes();
    oldest_ += kept_bytes(prefix_at(oldest_));
  }
}

std::vector<std::byte> Journal::replay(std::uint64_t departed) const {
  const Resumption resumption{.from = std::min(start_, departed), .until = departed};
  std::vector<std::byte> bytes(sizeof resumption + (departed - resumption.from));
  std::memcpy(bytes.data(), &resumption, sizeof resumption);
  for (std::size_t from = oldest_, to = sizeof resumption; to < bytes.size();) {
    const Prefix& prefix = prefix_at(from);
    std::memcpy(&bytes[to], &prefix, std::min(kept_bytes(prefix), bytes.size() - to));
    from += kept_bytes(prefix);
    to += prefix.frame_bytes();
  }
  return bytes;
}

}  // namespace tutti::transport::tcp
