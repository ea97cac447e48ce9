#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/fork.hpp"

namespace tutti::transport::shm {

inline std::size_t page_bytes() noexcept { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) noexcept {
  return (bytes + unit - 1) / unit * unit;
}

/// Takes the page faults of a range at once, which costs a fraction of taking them one by one. Old kernels ignore it.
inline void populate(std::byte* pages, std::size_t bytes) noexcept { ::madvise(pages, bytes, MADV_POPULATE_WRITE); }

/// Owns a shared, writable mapping of part of a file. In a forked child it is private, so the child's writes are its
/// own.
class Mapping {
 public:
  /// Maps a range of `fd`, which must stay open for as long as the mapping lives.
  Mapping(int fd, std::uint64_t offset, std::size_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// Asks for the file's pages to be on the caller's NUMA node, whichever process touches them first. It defers to a
  /// policy that the user has set, and does nothing where it is not allowed.
  void prefer_own_node() const noexcept;

  /// Replaces the next pages with private copies at the same address. Returns their bytes, or 0 for want of memory.
  std::size_t make_private(std::size_t most_bytes) noexcept;
  /// How much `make_private` has replaced, from the start.
  [[nodiscard]] std::size_t private_bytes() const noexcept { return private_bytes_; }

  /// Whether the mapping was made by the process that forked this one.
  [[nodiscard]] bool is_inherited() const noexcept { return is_inherited_; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_; }

 private:
  void inherit() noexcept;

  int fd_;
  std::uint64_t offset_;
  std::size_t bytes_;
  std::byte* data_ = nullptr;
  std::byte* spare_ = nullptr;  // The pages that `make_private` moves in.
  std::size_t private_bytes_ = 0;
  bool is_inherited_ = false;
  std::optional<ForkHandler> on_fork_;
};

}  // namespace tutti::transport::shm
