#include "cli/launch/cores.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <optional>

#include "cli/process.hpp"
#include "transport/cpu_info.hpp"

namespace {

/// While it has a value, the two functions below stand in for a kernel with 4,096 CPUs, of which these are allowed.
std::optional<std::vector<int>> stand_in_cpus;
constexpr int stand_in_cpu_count = 4096;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones.
extern "C" int sched_getaffinity(pid_t pid, std::size_t bytes, cpu_set_t* set) noexcept {
  std::memset(set, 0, bytes);
  if (!stand_in_cpus) return ::syscall(SYS_sched_getaffinity, pid, bytes, set) < 0 ? -1 : 0;
  if (bytes < CPU_ALLOC_SIZE(stand_in_cpu_count)) {
    errno = EINVAL;
    return -1;
  }
  for (const int cpu : *stand_in_cpus) CPU_SET_S(cpu, bytes, set);
  return 0;
}

extern "C" int sched_setaffinity(pid_t pid, std::size_t bytes, const cpu_set_t* set) noexcept {
  if (!stand_in_cpus) return static_cast<int>(::syscall(SYS_sched_setaffinity, pid, bytes, set));
  std::erase_if(*stand_in_cpus, [&](int cpu) { return !CPU_ISSET_S(cpu, bytes, set); });
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace tutti::test {
namespace {

using cli::Cpus;
using Shares = std::vector<Cpus>;

/// The CPUs that each rank may use, as the kernel lists them.
std::vector<std::string> affinities(const std::string& launcher) {
  return sorted_lines_of(run(launcher + " sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status").out);
}

TEST_CASE("ranks get whole cores, then hardware threads, then no binding") {
  const Shares cores{{0, 4}, {1, 5}, {2, 6}};
  CHECK(cli::share_cores(cores, 1) == Shares{{0, 4, 1, 5, 2, 6}});
  CHECK(cli::share_cores(cores, 2) == Shares{{0, 4, 1, 5}, {2, 6}});
  CHECK(cli::share_cores(cores, 3) == cores);
  CHECK(cli::share_cores(cores, 4) == Shares{{0, 4}, {1}, {5, 2}, {6}});
  CHECK(cli::share_cores(cores, 7) == Shares(7));
  CHECK(cli::share_cores({}, 2) == Shares(2));
}

TEST_CASE("a machine may have more than 1,024 CPUs") {
  const auto cpu_info_on = [](const Cpus& cpus) {
    stand_in_cpus = Cpus{1023, 1024, 4095};
    cli::bind_to(cpus);
    CHECK(transport::allowed_cpus() == cpus);
    return transport::own_cpu_info();
  };
  const transport::CpuInfo low = cpu_info_on({1023});
  const transport::CpuInfo high = cpu_info_on({4095});
  const transport::CpuInfo both = cpu_info_on({1024, 4095});
  std::size_t allowed = 0;
  for (const Cpus& core : cli::allowed_cores()) allowed += core.size();
  stand_in_cpus.reset();
  CHECK(allowed == 2);

  transport::CpuInfo elsewhere = high;
  elsewhere.machine = "another";
  CHECK(transport::find_oversubscribed({low, high, both, elsewhere}) == std::vector{false, false, false, false});
  CHECK(transport::find_oversubscribed({high, low, high, elsewhere}) == std::vector{true, false, true, false});
  CHECK(transport::find_oversubscribed({both, low, both, high}) == std::vector{true, false, true, true});
}

TEST_CASE("ranks are bound within the launcher's own affinity") {
  Cpus cpus;
  for (const Cpus& core : cli::allowed_cores()) cpus.insert(cpus.end(), core.begin(), core.end());
  REQUIRE(!cpus.empty());
  const std::string first = std::to_string(cpus.front());
  const std::string last = std::to_string(cpus.back());
  CHECK(affinities(fmt::format("taskset -c {} $TUTTI run -n 1", last)) == std::vector{last});
  if (cpus.size() < 2) return;

  const std::string on_two = fmt::format("taskset -c {},{}", first, last);
  const std::string both = affinities(on_two).at(0);
  CHECK(affinities(on_two + " $TUTTI run -n 2") == sorted_lines_of(first + '\n' + last));
  CHECK(affinities(on_two + " $TUTTI run -n 2 --no-bind") == std::vector{both, both});
  CHECK(affinities(on_two + " $TUTTI run -n 3") == std::vector{both, both, both});
}

}  // namespace
}  // namespace tutti::test
