// Runs the scenarios as jobs. The ranks check their own results, and each that gets to the end says "done".
#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sched.h>

#include <csignal>
#include <cstdlib>

#include "cli/process.hpp"

namespace tutti::test {
namespace {

constexpr int killed = 128 + SIGKILL;

std::string job(int ranks, std::string_view scenario) {
  return fmt::format(R"("$TUTTI" run -n {} --keep-going "$SCENARIO" {})", ranks, scenario);
}

/// Passes on the job's measurements.
Outcome check_job(const std::string& command, int finishers, int status = 0) {
  Outcome outcome = run(command);
  INFO(command, "\n", outcome.out, outcome.err);
  int done = 0;
  for (const std::string& line : lines_of(outcome.out)) {
    if (line.starts_with("done")) ++done;
    if (line.starts_with('#')) fmt::print("{}\n", line);
  }
  CHECK(done == finishers);
  CHECK(outcome.status == status);
  CHECK_FALSE(contains(outcome.err, "exited with status"));
  return outcome;
}

TEST_CASE("the tour, alone and on 1, 2, 3 and 7 ranks") {
  const char* backend = std::getenv("TUTTI_BACKEND");
  const Outcome alone = check_job(R"("$SCENARIO" tour)", 1);
  CHECK(alone.out == fmt::format("done on {}\n", backend == nullptr ? "native" : backend));
  for (const int ranks : {1, 2, 3, 7}) check_job(job(ranks, "tour"), ranks);
}

TEST_CASE("a rank that is killed, idle or in a transfer, is named as lost") {
  for (const char* scenario : {"killed_idle", "killed_busy", "killed_busy_shared"}) {
    for (const int ranks : {2, 4}) check_job(job(ranks, scenario), ranks - 1, killed);
  }
}

TEST_CASE("a rank that is frozen is named at the deadline") { check_job(job(3, "frozen_idle"), 3); }

TEST_CASE("a rank that wakes after a failure cannot write to its peer's memory") {
  check_job(job(2, "frozen_busy"), 2);
  check_job(job(2, "frozen_busy_shared"), 2);
}

TEST_CASE("a rank that exits as soon as its call has finished fails nobody") {
  for (const char* call : {"all_reduce", "broadcast", "send"}) {
    for (const char* length : {"short", "long"}) check_job(job(3, fmt::format("exit_after_{}_{}", call, length)), 3);
  }
}

TEST_CASE("S5: nothing is mapped from /dev/shm") { check_job(job(2, "share_memory"), 2); }

TEST_CASE("S5: a 64 MiB /dev/shm is enough, and killed ranks leave nothing in it or in TMPDIR") {
  const auto confined = [](const std::string& script) {
    return fmt::format("unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=64m none /dev/shm && {}'",
                       script);
  };
  if (const Outcome probe = run(confined("true")); probe.status != 0) {
    MESSAGE("skipped, for want of a mount namespace: ", probe.err);
    return;
  }
  check_job(confined(job(2, "share_memory")), 2);
  const Outcome outcome = run(confined(job(3, "all_killed") + R"(; echo $?; find /dev/shm "$TMPDIR" -mindepth 1)"));
  CHECK_MESSAGE(outcome.out == fmt::format("{}\n", killed), outcome.err);
}

TEST_CASE("S8: a rank that waits uses under 1% of a core") { check_job(job(3, "wait_idly"), 3); }

TEST_CASE("S8: 8 ranks on 2 cores finish") {
  cpu_set_t allowed;
  REQUIRE(::sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE && cpus.size() < 2; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  check_job(fmt::format("taskset -c {},{} {}", cpus.front(), cpus.back(), job(8, "crowd")), 8);
}

TEST_CASE("an all_reduce and a send of more than 2^31 elements" * doctest::test_suite("slow")) {
  check_job(job(2, "pass_two_billion"), 2);
}

TEST_CASE("a 1 GiB all_reduce needs under 32 MiB beyond the tensor" * doctest::test_suite("slow")) {
  for (const int ranks : {2, 3}) check_job(job(ranks, "sum_a_gibibyte"), ranks);
}

}  // namespace
}  // namespace tutti::test
