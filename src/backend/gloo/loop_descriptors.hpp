#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.hpp"

namespace tutti::gloo_backend {

/// Keeps the descriptors of Gloo's event loop from child processes. Gloo opens them without close-on-exec and does not
/// show them, so they are found in the kernel's list of what its epoll descriptor watches.
class LoopDescriptors {
 public:
  /// `unwatched` are the loop's descriptors that `epoll` does not watch, itself among them. They must outlive this.
  LoopDescriptors(int epoll, std::vector<int> unwatched);

  /// Makes the descriptors that the loop watches now close at `exec`, and in a forked child. Safe from any thread.
  void update();

 private:
  /// A descriptor that the loop watches. Gloo may close it at any time, so the inode tells it from a later file of the
  /// same number.
  struct Watched {
    int fd;
    ino_t inode;

    [[nodiscard]] bool is_open() const noexcept;
    bool operator<(const Watched& other) const noexcept;
  };
  using Snapshot = std::vector<Watched>;

  [[nodiscard]] Snapshot read_snapshot() const;
  void close_all() const noexcept;

  const int epoll_;
  const std::vector<int> unwatched_;
  std::mutex mutex_;
  std::unique_ptr<const Snapshot> snapshot_ = std::make_unique<const Snapshot>();  // Sorted. `mutex_` guards it.
  // `snapshot_`, for a forked child, which cannot lock.
  std::atomic<const Snapshot*> published_ = snapshot_.get();
  ForkHandler on_fork_{[this] { close_all(); }};
};

}  // namespace tutti::gloo_backend
