#include "transport/shm/arena.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "transport/shm/memory_limit.hpp"

namespace tutti::transport::shm {
namespace {

/// Reading a container's limit takes longer than making a smaller allocation than this.
constexpr std::size_t least_checked_bytes = 1 << 20;

std::atomic<std::uint32_t>& alive_flag(const Mapping& mapping) noexcept {
  return *reinterpret_cast<std::atomic<std::uint32_t>*>(mapping.data());
}

/// The slots for leases, which follow the flag.
std::span<std::atomic<std::uint64_t>> lease_slots(const Mapping& mapping) noexcept {
  return std::span(reinterpret_cast<std::atomic<std::uint64_t>*>(mapping.data()), page_bytes() / sizeof(std::uint64_t))
      .subspan(1);
}

}  // namespace

struct Arena::Allocation {
  Allocation(std::shared_ptr<Arena> home, const Segment& where, std::size_t size)
      : arena(std::move(home)), segment(where), mapping(arena->fd(), where.offset, where.bytes), bytes(size) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() {
    if (!mapping.is_inherited()) arena->free(*this);
  }

  [[nodiscard]] std::byte* data() const noexcept { return mapping.data() + page_bytes(); }

  std::shared_ptr<Arena> arena;
  Segment segment;
  Mapping mapping;
  std::size_t bytes;
  bool is_unshared = false;
  std::shared_ptr<Mapping> alias;  // Made when it is first needed.
};

Arena::Arena(std::size_t reserved_bytes)
    : file_(::memfd_create("tutti", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"), space_(reserved_bytes) {
  if (reserved_bytes > file_size_limit()) {
    raise(errc::exhausted, "shared memory needs a file of {} bytes, but the limit (ulimit -f) is {}", reserved_bytes,
          file_size_limit());
  }
  if (::ftruncate(fd(), static_cast<off_t>(reserved_bytes)) != 0) raise_errno("size shared memory");
  // A file that cannot shrink cannot raise SIGBUS in those that map it.
  if (::fcntl(fd(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) raise_errno("seal shared memory");
}

/// Shared pages escape the kernel's overcommit check, so too many would end in the OOM killer.
void Arena::check_room(std::size_t bytes) const {
  if (bytes + live_bytes_ >= host_memory_bytes()) {
    raise(errc::exhausted, "cannot allocate {} bytes: this host has less memory", bytes);
  }
  const std::optional<std::uint64_t> room = bytes < least_checked_bytes ? std::nullopt : container_room_bytes();
  if (room && bytes > *room) {
    raise(errc::exhausted, "cannot allocate {} bytes: the container's memory limit leaves {}", bytes, *room);
  }
}

std::shared_ptr<void> Arena::allocate(std::size_t bytes) {
  check_room(bytes);
  const std::uint64_t segment_bytes = page_bytes() + round_up(bytes, page_bytes());
  std::unique_lock lock(mutex_);
  const std::optional<std::uint64_t> offset = space_.take(segment_bytes, file_size_limit());
  if (!offset) return nullptr;
  lock.unlock();
  const auto allocation =
      std::make_shared<Allocation>(shared_from_this(), Segment{.offset = *offset, .bytes = segment_bytes}, bytes);
  live_bytes_ += bytes;
  while (::fallocate(fd(), 0, static_cast<off_t>(*offset), static_cast<off_t>(segment_bytes)) != 0) {
    if (errno != EINTR) raise_errno(fmt::format("allocate {} bytes of shared memory", bytes));
  }
  alive_flag(allocation->mapping).store(1);
  const std::lock_guard relock(mutex_);
  allocations_.emplace(allocation->data(), allocation.get());
  return {allocation, allocation->data()};
}

/// It needs the lock.
Arena::Allocation* Arena::find_whole(const std::byte* data, std::size_t bytes) const noexcept {
  const auto found = allocations_.find(data);
  const bool is_shared = found != allocations_.end() && found->second->bytes == bytes && !found->second->is_unshared;
  return is_shared ? found->second : nullptr;
}

std::optional<Segment> Arena::locate(const std::byte* data, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const Allocation* allocation = find_whole(data, bytes);
  return allocation != nullptr ? std::optional(allocation->segment) : std::nullopt;
}

std::shared_ptr<void> Arena::alias(const std::byte* data, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  Allocation* allocation = find_whole(data, bytes);
  if (allocation == nullptr) return nullptr;
  if (!allocation->alias)
    allocation->alias = std::make_shared<Mapping>(fd(), allocation->segment.offset, allocation->segment.bytes);
  return {allocation->alias, allocation->alias->data() + page_bytes()};
}

std::optional<Lease> Arena::lease(std::span<const std::byte> bytes) {
  if (live_bytes_.load(std::memory_order_relaxed) == 0) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const auto next = allocations_.upper_bound(bytes.data());
  if (next == allocations_.begin()) return std::nullopt;
  const Allocation& allocation = *std::prev(next)->second;
  const std::span<const std::byte> data(allocation.data(), allocation.bytes);
  if (allocation.is_unshared || std::greater()(bytes.data() + bytes.size(), data.data() + data.size()))
    return std::nullopt;
  const std::span slots = lease_slots(allocation.mapping);
  const auto slot =
      std::ranges::find_if(slots, [](const auto& word) { return word.load(std::memory_order_relaxed) == 0; });
  if (slot == slots.end()) return std::nullopt;
  // The page may later be part of a tensor, in which a peer that was frozen must not find this id.
  const std::uint64_t id = mix(0, ++leases_) | 1U;
  slot->store(id, std::memory_order_relaxed);
  const auto index = static_cast<std::uint64_t>(slot - slots.begin());
  return Lease(data, {.segment = allocation.segment, .offset = 0, .lease = id, .slot = index}, *slot);
}

bool Arena::unshare(const std::byte* data, std::size_t slice_bytes) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = allocations_.find(data);
  TUTTI_ASSERT(found != allocations_.end());
  Allocation& allocation = *found->second;
  if (!std::exchange(allocation.is_unshared, true)) alive_flag(allocation.mapping).store(0);
  const std::uint64_t offset = allocation.segment.offset + allocation.mapping.private_bytes();
  // With no memory for a copy, the cleared flag alone stops a peer, at the end of the chunk that it is in.
  const std::size_t moved = allocation.mapping.make_private(round_up(slice_bytes, page_bytes()));
  if (moved > 0) discard({.offset = offset, .bytes = moved});
  return moved == 0 || allocation.mapping.private_bytes() == allocation.mapping.size();
}

void Arena::free(const Allocation& allocation) noexcept {
  discard(allocation.segment);  // Without the lock, since it is slow and a call may be waiting to look up its tensor.
  live_bytes_ -= allocation.bytes;
  const std::lock_guard lock(mutex_);
  allocations_.erase(allocation.data());
  // A frozen peer may yet wake and write to what was unshared.
  if (allocation.is_unshared) return;
  try {
    space_.give_back(allocation.segment.offset, allocation.segment.bytes);
  } catch (const std::bad_alloc&) {  // The range has no pages, so only its offsets are lost.
  }
}

void Arena::discard(const Segment& segment) const noexcept {
  ::fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(segment.offset),
              static_cast<off_t>(segment.bytes));
}

bool PeerSegment::is_alive() const noexcept {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return alive_flag(mapping_).load(std::memory_order_relaxed) == 1;
}

bool PeerSegment::holds(const Loan& loan, std::size_t bytes) const noexcept {
  const std::size_t size = mapping_.size();
  return size >= page_bytes() + bytes && loan.offset <= size - page_bytes() - bytes &&
         loan.slot < lease_slots(mapping_).size();
}

bool PeerSegment::is_leased(const Loan& loan) const noexcept {
  std::atomic_thread_fence(std::memory_order_acquire);
  return lease_slots(mapping_)[loan.slot].load(std::memory_order_relaxed) == loan.lease;
}

}  // namespace tutti::transport::shm
