#pragma once

#include <tutti/device.hpp>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

/// The little of CUDA that Tutti uses. Nothing here waits for a GPU or changes the thread's current device, unless it
/// says so. A failure throws `Error`, which is `unsupported` if there is no CUDA to be had.
namespace tutti::cuda {

/// A stream, and its device.
struct Queue {
  int device = 0;
  Stream stream = nullptr;

  auto operator<=>(const Queue&) const = default;
};

/// The CUDA runtime's version, as in "13.0".
std::string runtime_version();
/// How many GPUs this process sees. Throws if there is none.
int device_count();
/// Throws unless other threads can use the stream.
void check_stream(Stream stream);
/// Throws unless the device exists, and other threads can use the stream.
void check_queue(Queue queue);
/// Throws unless `data` is in that device's memory.
void check_pointer(const void* data, int device);
/// Whether `data` is in memory of the host that a GPU can reach.
bool is_pinned(const void* data);

/// Allocates device memory that is usable, and freed, in the order of `queue`.
std::shared_ptr<void> allocate(std::size_t bytes, Queue queue);
/// The same, from a pool of Tutti's own, for memory that a launch needs for a moment.
std::shared_ptr<void> allocate_scratch(std::size_t bytes, Queue queue);
/// Issues the frees that a capture has put off, and returns how many allocations are still to be freed on `queue`.
std::int64_t count_allocations(Queue queue);
/// Allocates pinned memory on the host, and may block. It is never freed, since that would wait for the whole device.
std::byte* allocate_pinned(std::size_t bytes);
void fill_with_zeros(void* data, std::size_t bytes, Queue queue);

/// `height` runs of `width` bytes. Each pitch is from `width` to `max_pitch`, unless there is only one run.
struct Rows {
  static constexpr std::size_t max_pitch = (std::size_t{1} << 31U) - 1;

  std::byte* to;
  const std::byte* from;
  std::size_t width;
  std::size_t height = 1;
  std::size_t to_pitch = 0;
  std::size_t from_pitch = 0;
};
/// Enqueues a copy. It blocks if either end is in memory of the host that is not pinned, or if the stream has a
/// thousand or so entries waiting.
void copy_rows(const Rows& rows, Queue queue);

/// The end of the work that is on a stream when this is made. Copies share it.
class Event {
 public:
  /// Records the event. Throws if the stream is being captured into a graph.
  explicit Event(Queue queue);

  /// Whether the work before this event is done.
  [[nodiscard]] bool query() const;
  /// Makes the later work of `queue` wait for this event.
  void stream_wait(Queue queue) const;
  /// Blocks until the work before this event is done.
  void synchronize() const;

 private:
  std::shared_ptr<void> event_;
};

/// For a thread of Tutti's own: makes the device current, and lets it work while the program captures a graph.
void adopt_thread(int device);
/// Makes a stream that waits for no other. The default priority is the highest, since other ranks wait for its work.
std::shared_ptr<const Queue> create_queue(int device, std::optional<int> priority = std::nullopt);
/// Blocks until the work of `queue` is done.
void synchronize(Queue queue);

}  // namespace tutti::cuda
