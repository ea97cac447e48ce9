// Which threads wait for a late peer, and whether they sleep.
#include <sys/resource.h>

#include <fstream>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

long sleeps_of_this_thread() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

bool has_progress_thread() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (std::ifstream(task.path() / "comm") >> name && name == "tutti-progress") return true;
  }
  return false;
}

/// Rank 1 is late for each sum, and rank 0 says how it waited.
Task await_a_late_peer(Group world) {
  constexpr int sums = 20;
  co_await world.barrier();
  const long sleeps_before = sleeps_of_this_thread();
  for (int sum = 0; sum < sums; ++sum) {
    if (world.rank() == 1) co_await pause_for(10ms);
    std::array value{sum * (world.rank() + 1)};
    co_await world.all_reduce(value);
    expect(value[0] == sum * total_factor(world), "a sum");
  }
  const bool has_slept = sleeps_of_this_thread() - sleeps_before >= sums / 2;
  if (world.rank() == 0) report(has_progress_thread() ? "has a thread" : has_slept ? "slept" : "polled");
  report("done");
}

}  // namespace

Scenarios waiting() { return {{"await_a_late_peer", await_a_late_peer}}; }

}  // namespace tutti::scenario
