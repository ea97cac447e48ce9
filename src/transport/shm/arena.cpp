#include "transport/shm/arena.hpp"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <cerrno>
#include <cstring>

#include "base/raise.hpp"

namespace tutti::transport::shm {
namespace {

std::atomic<std::uint32_t>& alive_flag(const Mapping& mapping) noexcept {
  return *reinterpret_cast<std::atomic<std::uint32_t>*>(mapping.data());
}

/// Shared pages escape the kernel's overcommit check, so an absurd size would end in the OOM killer.
bool fits_in_memory(std::size_t bytes) noexcept {
  struct sysinfo system{};
  return ::sysinfo(&system) != 0 || bytes / system.mem_unit < system.totalram + system.totalswap;
}

}  // namespace

struct Arena::Allocation {
  Allocation(int fd, const Segment& where, std::size_t size)
      : segment(where), mapping(fd, where.offset, where.bytes), bytes(size) {}
  [[nodiscard]] std::byte* data() const noexcept { return mapping.data() + page_bytes(); }

  Segment segment;
  Mapping mapping;
  std::size_t bytes;
};

Arena::Arena(std::size_t reserved_bytes)
    : file_(::memfd_create("tutti", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"), end_(reserved_bytes) {
  if (::ftruncate(fd(), static_cast<off_t>(reserved_bytes)) != 0) raise_errno("size shared memory");
  // A file that cannot shrink cannot raise SIGBUS in those that map it.
  if (::fcntl(fd(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) raise_errno("seal shared memory");
}

std::shared_ptr<void> Arena::allocate(std::size_t bytes) {
  if (!fits_in_memory(bytes)) raise(errc::exhausted, "cannot allocate {} bytes: this host has less memory", bytes);
  Segment segment{.offset = 0, .bytes = page_bytes() + round_up(bytes, page_bytes())};
  {
    const std::lock_guard lock(mutex_);
    segment.offset = std::exchange(end_, end_ + segment.bytes);
  }
  const std::shared_ptr<Allocation> allocation(new Allocation(fd(), segment, bytes),
                                               [arena = shared_from_this()](Allocation* last) { arena->free(last); });
  while (::fallocate(fd(), 0, static_cast<off_t>(segment.offset), static_cast<off_t>(segment.bytes)) != 0) {
    if (errno != EINTR) raise_errno(fmt::format("allocate {} bytes of shared memory", bytes));
  }
  alive_flag(allocation->mapping).store(1);
  const std::lock_guard lock(mutex_);
  shared_.emplace(allocation->data(), allocation.get());
  return {allocation, allocation->data()};
}

std::optional<Segment> Arena::locate(const std::byte* data, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = shared_.find(data);
  return found != shared_.end() && found->second->bytes == bytes ? std::optional(found->second->segment) : std::nullopt;
}

void Arena::cut_off(const std::byte* data) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = shared_.extract(data);
  if (!found) return;
  const Allocation* allocation = found.mapped();
  const Mapping& mapping = allocation->mapping;
  alive_flag(mapping).store(0);
  // With no memory for a copy, the cleared flag alone stops a peer, at the end of the chunk that it is in.
  void* copy = ::mmap(nullptr, mapping.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  std::memcpy(copy, mapping.data(), mapping.size());
  if (::mremap(copy, mapping.size(), mapping.size(), MREMAP_MAYMOVE | MREMAP_FIXED, mapping.data()) == MAP_FAILED) {
    ::munmap(copy, mapping.size());
    return;
  }
  discard(allocation->segment);
}

void Arena::free(Allocation* allocation) noexcept {
  const std::unique_ptr<Allocation> owner(allocation);
  std::unique_lock lock(mutex_);
  shared_.erase(allocation->data());
  lock.unlock();  // Freeing pages is slow, and a call may be waiting to look up its tensor.
  discard(allocation->segment);
}

void Arena::discard(const Segment& segment) const noexcept {
  ::fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(segment.offset),
              static_cast<off_t>(segment.bytes));
}

bool PeerSegment::is_alive() const noexcept {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return alive_flag(mapping_).load(std::memory_order_relaxed) == 1;
}

}  // namespace tutti::transport::shm
