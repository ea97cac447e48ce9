#pragma once

#include <filesystem>
#include <mutex>

namespace tutti::test {

/// Counts the entries of `folder`: this process's descriptors in /proc/self/fd, or its threads in /proc/self/task.
inline std::ptrdiff_t entries_in(const char* folder) {
  static std::mutex mutex;  // Or one thread could count the descriptor that another is counting with.
  const std::lock_guard lock(mutex);
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

}  // namespace tutti::test
