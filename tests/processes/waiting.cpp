// Which threads wait for a late peer, and whether they sleep.
#include <sys/resource.h>

#include <fstream>
#include <thread>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

long sleeps_of_this_thread() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

/// Its folder in /proc, if there is one.
std::optional<std::filesystem::path> progress_thread() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (std::ifstream(task.path() / "comm") >> name && name == "tutti-progress") return task.path();
  }
  return std::nullopt;
}

long sleeps_of(const std::filesystem::path& thread) {
  std::ifstream status(thread / "status");
  for (std::string word; status >> word;) {
    if (long sleeps = 0; word == "voluntary_ctxt_switches:" && status >> sleeps) return sleeps;
  }
  throw std::runtime_error("a thread has no count of its sleeps");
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
  if (world.rank() == 0) report(progress_thread() ? "has a thread" : has_slept ? "slept" : "polled");
  report("done");
}

/// The thread may wake by its timer, and a few times more if it then finds the lock held, but not for each call.
Task leave_the_thread_asleep(Group world) {
  co_await until([] { return progress_thread().has_value(); }, "the thread to run, and so to have its name");
  const std::filesystem::path thread = progress_thread().value_or("");
  std::array value{1};
  const long sleeps_before = sleeps_of(thread);
  const Clock::time_point start = Clock::now();
  for (int call = 0; call < 1000; ++call) {
    world.broadcast(value, 0).wait();
    for (const Clock::time_point next = Clock::now() + 50us; Clock::now() < next;) std::this_thread::yield();
  }
  expect(sleeps_of(thread) - sleeps_before <= 10 + (5 * ((Clock::now() - start) / 1ms)), "few wake-ups");
  const Work unattended = world.broadcast(value, 0);
  co_await until([&] { return unattended.is_done(); }, "the thread to finish a call that nobody waits for");
  report("done");
}

}  // namespace

Scenarios waiting() {
  return {{"await_a_late_peer", await_a_late_peer}, {"leave_the_thread_asleep", leave_the_thread_asleep}};
}

}  // namespace tutti::scenario
