#include "testing/deadlock_detector.hpp"

#include <filesystem>
#include <fstream>

#include "base/raise.hpp"

namespace tutti::testing {

/// Without /proc the answer is yes, and only the ranks' own signs of life are left to go by.
bool other_threads_sleep() {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/thread-self", error).filename();
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end; task != end; task.increment(error)) {
    if (task->path().filename() == self) continue;
    std::string status;
    std::getline(std::ifstream(task->path() / "stat"), status);
    const std::size_t name_end = status.rfind(") ");
    const char state = name_end == std::string::npos ? 'S' : status[name_end + 2];
    if (state == 'R' || state == 'D') return false;
  }
  return true;
}

DeadlockDetector::DeadlockDetector(const Options& options)
    : deadlock_after_(options.deadlock_after), hang_after_(options.hang_after) {
  if (deadlock_after_.count() <= 0) reject("deadlock_after={} ms must be positive", deadlock_after_.count());
  if (hang_after_.count() <= 0) reject("hang_after={} ms must be positive", hang_after_.count());
}

std::optional<std::string> DeadlockDetector::check(const Activity& ranks, bool is_process_asleep) {
  const Activity before = std::exchange(before_, ranks);
  if (ranks.movement != before.movement) hung_for_ = deadlocked_for_ = {};
  if (ranks.handlers != before.handlers || !ranks.awaits_peers) deadlocked_for_ = {};
  if (!ranks.is_waiting || !is_process_asleep) return std::nullopt;
  hung_for_ += interval;
  if (ranks.awaits_peers) deadlocked_for_ += interval;
  if (deadlocked_for_ > deadlock_after_) {
    return fmt::format("deadlock: no rank has been able to go on for {} ms (deadlock_after)", deadlock_after_.count());
  }
  if (hung_for_ > hang_after_) {
    return fmt::format("hang: no call has moved for {} ms (hang_after)", hang_after_.count());
  }
  return std::nullopt;
}

}  // namespace tutti::testing
