#include "cli/launch/cores.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "cli/process.hpp"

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
