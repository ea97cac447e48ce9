#include "transport/shm/mapping.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/descriptor.hpp"

namespace tutti::transport::shm {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

}  // namespace

Mapping::Mapping(int fd, std::uint64_t offset, std::size_t bytes) : fd_(fd), offset_(offset), bytes_(bytes) {
  on_fork_.emplace([this] { inherit(); });
  void* address = ::mmap(nullptr, bytes, read_write, MAP_SHARED, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) raise_errno("map shared memory");
  data_ = static_cast<std::byte*>(address);
}

Mapping::~Mapping() {
  on_fork_.reset();
  ::munmap(data_, bytes_);
  if (spare_ != nullptr && private_bytes_ < bytes_) ::munmap(spare_ + private_bytes_, bytes_ - private_bytes_);
}

void Mapping::inherit() noexcept {
  is_inherited_ = true;
  if (data_ == nullptr || private_bytes_ == bytes_) return;
  std::ignore = ::mmap(data_ + private_bytes_, bytes_ - private_bytes_, read_write,
                       MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd_, static_cast<off_t>(offset_ + private_bytes_));
}

/// The slices come from one spare mapping, so that the kernel joins them into one again.
std::size_t Mapping::make_private(std::size_t most_bytes) noexcept {
  const std::size_t bytes = std::min(most_bytes, bytes_ - private_bytes_);
  if (bytes == 0) return 0;
  if (spare_ == nullptr) {
    void* address = ::mmap(nullptr, bytes_, read_write, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return 0;
    spare_ = static_cast<std::byte*>(address);
  }
  std::byte* copy = spare_ + private_bytes_;
  std::byte* place = data_ + private_bytes_;
  std::memcpy(copy, place, bytes);
  // UCX, which an MPI may bring, replaces the C library's `mremap` with one that drops the last argument.
  if (::syscall(SYS_mremap, copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) == -1) return 0;
  private_bytes_ += bytes;
  return bytes;
}

void Mapping::prefer_own_node() const noexcept {
  unsigned node = 0;
  int policy = MPOL_DEFAULT;
  std::array<unsigned long, 16> nodes{};
  constexpr unsigned word_bits = 8 * sizeof nodes[0];
  if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT) return;
  if (::getcpu(nullptr, &node) != 0 || node + 1 >= nodes.size() * word_bits) return;
  nodes[node / word_bits] = 1UL << node % word_bits;
  ::syscall(SYS_mbind, data_, bytes_, MPOL_PREFERRED, nodes.data(), nodes.size() * word_bits, 0);
}

}  // namespace tutti::transport::shm
