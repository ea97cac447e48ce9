#pragma once

#include <deque>
#include <span>

#include "backend/gpu_backend.hpp"
#include "backend/nccl/watchdog.hpp"

namespace tutti::nccl {

/// A launch, from when the backend takes it until it is done.
struct Submission {
  /// Tells the launch's owner that it has ended. Nothing of that owner's may be used afterwards.
  void complete();

  std::shared_ptr<Comm> comm;
  /// All of its group's, which connect together since every rank must take part.
  std::span<const std::shared_ptr<Comm>> group_comms;
  GpuLaunch launch;
  Watchdog::Watch watch;
};

/// A stream, and the submissions that are on it. One `Launcher` uses it.
class LaunchStream {
 public:
  LaunchStream(int device, std::optional<int> priority) noexcept : device_(device), priority_(priority) {}

  /// The stream, which the first call makes.
  const cuda::Queue& queue();

  /// Counts `entries` that are about to be put on the stream. Wait until it `has_room` before that.
  void count(int entries);
  [[nodiscard]] bool has_room() const noexcept;

  /// Takes a submission of which nothing more will be enqueued, and tells it so unless it has failed.
  void add(Submission submission);
  /// Completes the submissions that have ended, and returns whether there were any.
  bool poll();
  /// Asks NCCL for faults, since a kernel seldom ends after one of the network.
  void inspect() const;
  [[nodiscard]] bool is_idle() const noexcept { return marks_.empty(); }

 private:
  /// An event on the stream: the end of a submission, or a point within a long one.
  struct Mark {
    std::optional<cuda::Event> event;  // Empty if the device could record none.
    int entries;                       // Since the mark before.
    std::optional<Submission> submission{};
  };

  void add_mark(std::optional<cuda::Event> event, std::optional<Submission> submission);
  static bool has_passed(const Mark& mark);

  const int device_;
  const std::optional<int> priority_;
  std::shared_ptr<const cuda::Queue> queue_;
  std::deque<Mark> marks_;
  int marked_entries_ = 0;
  int unmarked_entries_ = 0;
};

}  // namespace tutti::nccl
