// What a job uses of the host: CPU, memory and /dev/shm. Lines that start with # are measurements.
#include <sys/resource.h>

#include <fstream>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The CPU time of all this process's threads.
double cpu_seconds() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         (static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6);
}

/// A field of /proc/self/status, such as "VmRSS:".
double mebibytes_of(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size())) / 1024;
  }
  throw std::runtime_error(fmt::format("there is no {} in /proc/self/status", field));
}

/// Rank 0 waits for a message and rank 1 for a collective, while rank 2 does nothing.
Task wait_idly(Group world) {
  std::array value{world.rank()};
  co_await world.all_reduce(value);
  const double cpu_before = cpu_seconds();
  const Clock::time_point start = Clock::now();
  if (world.rank() == 0) co_await world.recv(value, 2);
  if (world.rank() == 2) {
    co_await pause_for(2s);
    co_await world.send(value, 0);
  }
  co_await world.barrier();
  const double percent = 100 * (cpu_seconds() - cpu_before) / seconds_since(start);
  report(fmt::format("# rank {} used {:.3f}% of a core over {:.2f} s", world.rank(), percent, seconds_since(start)));
  // Gloo's own thread wakes every 10 ms, at a cost that is the host's. There this only shows that nothing spins.
  expect(percent < (world.backend() == "gloo" ? 10 : 1), "next to none of a core");
  report("done");
}

Task crowd(Group world) {
  const int rounds = world.backend() == "native" ? 2'000 : 200;
  const Clock::time_point start = Clock::now();
  for (int round = 0; round < rounds; ++round) {
    std::array value{round * (world.rank() + 1)};
    co_await world.all_reduce(value);
    expect(value[0] == round * total_factor(world), "a sum");
  }
  if (world.rank() == 0) report(fmt::format("# {:.0f} us for each all_reduce", 1e6 * seconds_since(start) / rounds));
  report("done");
}

Task sum_patterns(Group world, Tensor bytes) {
  fill_pattern(bytes, world.rank() + 1);
  co_await world.all_reduce(bytes);
  expect(has_pattern(bytes, total_factor(world)), "the sum of the patterns");
}

/// Uses more shared memory than a small /dev/shm has.
Task share_memory(Group world) {
  const Tensor bytes = world.zeros({80 << 20}, DType::u8);
  co_await sum_patterns(world, bytes);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) expect(line.find("/dev/shm") == std::string::npos, "no " + line);
  report("done");
}

Task pass_two_billion(Group world) {
  const Tensor bytes = Tensor::empty({(std::int64_t{1} << 31) + 4'099}, DType::u8);
  const Clock::time_point start = Clock::now();
  co_await sum_patterns(world, bytes);
  if (world.rank() == 0) {
    report(fmt::format("# filled, summed and checked {} elements in {:.1f} s", bytes.numel(), seconds_since(start)));
    fill_pattern(bytes, 5);
    co_await world.send(bytes, 1);
  } else {
    const Received received = co_await world.recv(bytes, 0);
    expect(received.count == bytes.numel() && has_pattern(bytes, 5), "the whole message");
  }
  report("done");
}

Task sum_a_gibibyte(Group world) {
  const Tensor bytes = Tensor::empty({1 << 30}, DType::u8);
  fill_pattern(bytes, 1);
  const double before = mebibytes_of("VmRSS:");
  co_await sum_patterns(world, bytes);
  const double peak = mebibytes_of("VmHWM:");
  report(fmt::format("# rank {}: the call took {:.1f} MiB, and the process {:.1f} MiB beyond the tensor", world.rank(),
                     peak - before, peak - 1024));
  expect(peak - before < 32, "under 32 MiB");
  report("done");
}

}  // namespace

Scenarios resources() {
  return {{"wait_idly", wait_idly},
          {"crowd", crowd},
          {"share_memory", share_memory},
          {"pass_two_billion", pass_two_billion},
          {"sum_a_gibibyte", sum_a_gibibyte}};
}

}  // namespace tutti::scenario
