#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "transport/shm/file_space.hpp"
#include "transport/shm/mapping.hpp"

namespace tutti::transport::shm {

/// One allocation in its owner's memory file: a page that holds the `alive` flag, then the data.
struct Segment {
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// Hands out memory that peers on this host can map. Allocations may outlive the world, and be freed on any thread.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  /// Creates the memory file. Its first `reserved_bytes` are not the arena's.
  explicit Arena(std::size_t reserved_bytes);

  [[nodiscard]] int fd() const noexcept { return file_.get(); }

  /// Allocates page-aligned zeros, touched first by the caller. Null if the limit on a file's size leaves no room.
  std::shared_ptr<void> allocate(std::size_t bytes);

  /// The segment of these bytes, if they are a whole allocation that peers may still use. A part is never offered to
  /// peers, since unsharing it would disturb whoever uses the rest.
  std::optional<Segment> locate(const std::byte* data, std::size_t bytes);

  /// Moves the next slice of the allocation at `data` to private pages at the same address. Returns true when all have
  /// moved, and no peer can touch it again.
  bool unshare(const std::byte* data, std::size_t slice_bytes) noexcept;

 private:
  struct Allocation;
  void check_room(std::size_t bytes) const;
  void free(const Allocation& allocation) noexcept;
  void discard(const Segment& segment) const noexcept;

  Descriptor file_;
  std::mutex mutex_;
  FileSpace space_;
  std::atomic<std::uint64_t> live_bytes_ = 0;
  std::map<const std::byte*, Allocation*> allocations_;  // By their data.
};

/// A peer's allocation, mapped here.
class PeerSegment {
 public:
  PeerSegment(int fd, const Segment& segment)
      : mapping_(fd, segment.offset, segment.bytes), data_(mapping_.data() + page_bytes()) {}

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t mapped_bytes() const noexcept { return mapping_.size(); }

  /// Whether the owner still shares the segment. If so after an access, that access was to the owner's real memory.
  [[nodiscard]] bool is_alive() const noexcept;

 private:
  Mapping mapping_;
  std::byte* data_;
};

}  // namespace tutti::transport::shm
