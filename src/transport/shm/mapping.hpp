#pragma once

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/descriptor.hpp"

namespace tutti::transport::shm {

inline std::size_t page_bytes() noexcept { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) noexcept {
  return (bytes + unit - 1) / unit * unit;
}

/// Takes the page faults of a range at once, which costs a fraction of taking them one by one. Old kernels ignore it.
inline void populate(std::byte* pages, std::size_t bytes) noexcept { ::madvise(pages, bytes, MADV_POPULATE_WRITE); }

/// Owns a shared, writable mapping of part of a file.
class Mapping {
 public:
  Mapping(int fd, std::uint64_t offset, std::size_t bytes)
      : data_(::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset))),
        bytes_(bytes) {
    if (data_ == MAP_FAILED) raise_errno("map shared memory");
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { ::munmap(data_, bytes_); }

  /// Asks for the file's pages to be on the caller's NUMA node, whichever process touches them first. It defers to a
  /// policy that the user has set, and does nothing where it is not allowed.
  void prefer_own_node() const noexcept {
    unsigned node = 0;
    int policy = MPOL_DEFAULT;
    std::array<unsigned long, 16> nodes{};
    constexpr unsigned word_bits = 8 * sizeof nodes[0];
    if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT) return;
    if (::getcpu(nullptr, &node) != 0 || node + 1 >= nodes.size() * word_bits) return;
    nodes[node / word_bits] = 1UL << node % word_bits;
    ::syscall(SYS_mbind, data_, bytes_, MPOL_PREFERRED, nodes.data(), nodes.size() * word_bits, 0);
  }

  [[nodiscard]] std::byte* data() const noexcept { return static_cast<std::byte*>(data_); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_; }

 private:
  void* data_;
  std::size_t bytes_;
};

}  // namespace tutti::transport::shm
