#include "base/descriptor.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>

#include "base/raise.hpp"

namespace tutti {
namespace {

/// A bit for each number that a `Descriptor` owns, up to the system's usual greatest. Unused pages cost nothing.
constexpr int word_bits = 64;
std::array<std::atomic<std::uint64_t>, (1 << 20) / word_bits> owned_descriptors;

void mark_owned(int fd, bool is_owned) noexcept {
  if (fd < 0 || fd / word_bits >= std::ssize(owned_descriptors)) return;
  const std::uint64_t bit = std::uint64_t{1} << fd % word_bits;
  std::atomic<std::uint64_t>& word = owned_descriptors[fd / word_bits];
  is_owned ? word.fetch_or(bit) : word.fetch_and(~bit);
}

/// Moves `fd` off the number of a closed standard stream, where a later `printf` would write to a peer. Returns its new
/// number, or -1. Each closed standard stream gets a stand-in that fails as it did, which also keeps the descriptors of
/// Gloo and io_uring away.
int vacate_standard_stream(int fd) noexcept {
  const int moved = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const int cause = errno;
  ::close(fd);
  int filler = 0;
  while ((filler = ::open("/dev/null", O_PATH | O_CLOEXEC)) >= 0 && filler <= STDERR_FILENO) {
  }
  if (filler >= 0) ::close(filler);
  errno = cause;
  return moved;
}

/// Returns and clears one word of the ownership bits. A child may close every number and use it again, so its own
/// children must not find them.
std::uint64_t take_owned(int word) noexcept {
  return owned_descriptors[word] == 0 ? 0 : owned_descriptors[word].exchange(0);
}

}  // namespace

bool is_shortage(int error_number) noexcept {
  constexpr std::array shortages{ENOMEM, EMFILE, ENFILE, ENOSPC, ENOBUFS, EFBIG, ETOOMANYREFS};
  return std::ranges::count(shortages, error_number) > 0;
}

void raise_errno(std::string_view action) {
  const int number = errno;
  raise(is_shortage(number) ? errc::exhausted : errc::invalid_argument, "cannot {}: {}", action,
        std::generic_category().message(number));
}

Descriptor::Descriptor(int fd) noexcept : fd_(fd >= 0 && fd <= STDERR_FILENO ? vacate_standard_stream(fd) : fd) {
  mark_owned(fd_, true);
}

Descriptor::~Descriptor() {
  mark_owned(fd_, false);
  if (fd_ >= 0) ::close(fd_);
}

void Descriptor::release() noexcept { mark_owned(std::exchange(fd_, -1), false); }

void Descriptor::disconnect_all() noexcept {
  int null = -1;
  for (int index = 0; index < std::ssize(owned_descriptors); ++index) {
    for (std::uint64_t bits = take_owned(index); bits != 0; bits &= bits - 1) {
      const int fd = index * word_bits + std::countr_zero(bits);
      if (null < 0) {
        ::close(fd);  // The process may have no other number free.
        null = ::open("/dev/null", O_RDWR | O_CLOEXEC);
        if (null == fd) continue;
        const int lower = std::exchange(null, ::dup3(null, fd, O_CLOEXEC));
        ::close(lower);
      } else {
        ::dup3(null, fd, O_CLOEXEC);
      }
    }
  }
}

Descriptor Descriptor::duplicate(int fd) { return {::fcntl(fd, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"}; }

Doorbell::Doorbell() : eventfd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd") {}

void Doorbell::ring() const noexcept { ::eventfd_write(fd(), 1); }

bool Doorbell::drain() const noexcept {
  eventfd_t rings = 0;
  return ::eventfd_read(fd(), &rings) == 0;
}

bool poll_until(std::span<pollfd> watched, Instant deadline) noexcept {
  constexpr std::int64_t nanoseconds_per_second = 1'000'000'000;
  while (true) {
    const std::int64_t left = std::max(Duration::zero(), deadline - Clock::now()).count();
    const timespec timeout{.tv_sec = left / nanoseconds_per_second, .tv_nsec = left % nanoseconds_per_second};
    const int ready = ::ppoll(watched.data(), watched.size(), deadline == never ? nullptr : &timeout, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

}  // namespace tutti
