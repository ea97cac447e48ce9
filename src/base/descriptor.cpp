#include "base/descriptor.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/raise.hpp"

namespace tutti {

bool is_shortage(int error_number) noexcept {
  constexpr std::array shortages{ENOMEM, EMFILE, ENFILE, ENOSPC, ENOBUFS, EFBIG, ETOOMANYREFS};
  return std::ranges::count(shortages, error_number) > 0;
}

void raise_errno(std::string_view action) {
  const int number = errno;
  raise(is_shortage(number) ? errc::exhausted : errc::invalid_argument, "cannot {}: {}", action,
        std::generic_category().message(number));
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

Descriptor Descriptor::duplicate(int fd) { return {::fcntl(fd, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"}; }

Doorbell::Doorbell() : eventfd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd") {}

void Doorbell::ring() const noexcept { ::eventfd_write(fd(), 1); }

bool Doorbell::silence() const noexcept {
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
