#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/descriptor.hpp"
#include "transport/shm/file_space.hpp"
#include "transport/shm/mapping.hpp"

namespace tutti::transport::shm {

/// One allocation in its owner's memory file: a page that holds the `alive` flag and its leases, then the data.
struct Segment {
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// What a peer is told of some bytes that it may read where they lie.
struct Loan {
  Segment segment;
  std::uint64_t offset;  ///< From the start of the segment's data.
  std::uint64_t lease;   ///< The lease's id, which is a hash of its number.
  std::uint64_t slot;    ///< Where in the segment's first page that id stands, until the lease ends.
};

/// While it lives, peers may trust what they read from one allocation. They never write there, so it may be borrowed
/// memory, and need not be taken back from them.
class Lease {
 public:
  Lease(std::span<const std::byte> data, const Loan& first, std::atomic<std::uint64_t>& slot) noexcept
      : data_(data), first_(first), slot_(&slot) {}

  [[nodiscard]] bool covers(std::span<const std::byte> bytes) const noexcept {
    return std::less_equal()(data_.data(), bytes.data()) &&
           std::less_equal()(bytes.data() + bytes.size(), data_.data() + data_.size());
  }
  [[nodiscard]] Loan loan_of(const std::byte* data) const noexcept {
    Loan loan = first_;
    loan.offset = data - data_.data();
    return loan;
  }

 private:
  struct End {
    void operator()(std::atomic<std::uint64_t>* slot) const noexcept {
      slot->store(0, std::memory_order_relaxed);
      std::atomic_thread_fence(std::memory_order_seq_cst);  // A peer that sees a later write to the data sees this too.
    }
  };

  std::span<const std::byte> data_;
  Loan first_;
  std::unique_ptr<std::atomic<std::uint64_t>, End> slot_;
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
  /// them for writing, since unsharing it would disturb whoever uses the rest.
  std::optional<Segment> locate(const std::byte* data, std::size_t bytes);

  /// A second mapping of these bytes, if `locate` finds them, and otherwise null. It may outlive the allocation. Once
  /// that has been unshared, nothing that is written through it shows.
  std::shared_ptr<void> alias(const std::byte* data, std::size_t bytes);

  /// A lease on the allocation that holds `bytes`, if there is one that peers may still use. It must end before that
  /// allocation is freed.
  std::optional<Lease> lease(std::span<const std::byte> bytes);

  /// Moves the next slice of the allocation at `data` to private pages at the same address. Returns true when all have
  /// moved, and no peer can touch it again.
  bool unshare(const std::byte* data, std::size_t slice_bytes) noexcept;

 private:
  struct Allocation;
  Allocation* find_whole(const std::byte* data, std::size_t bytes) const noexcept;
  void check_room(std::size_t bytes) const;
  void free(const Allocation& allocation) noexcept;
  void discard(const Segment& segment) const noexcept;

  Descriptor file_;
  std::mutex mutex_;
  FileSpace space_;
  std::atomic<std::uint64_t> live_bytes_ = 0;
  std::uint64_t leases_ = 0;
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
  /// Whether `bytes` of `loan` lie within the segment.
  [[nodiscard]] bool holds(const Loan& loan, std::size_t bytes) const noexcept;
  /// Whether the lease of `loan` still lasts. If so after a read, what was read is what was lent.
  [[nodiscard]] bool is_leased(const Loan& loan) const noexcept;

 private:
  Mapping mapping_;
  std::byte* data_;
};

}  // namespace tutti::transport::shm
