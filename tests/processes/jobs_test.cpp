#include "processes/jobs.hpp"
#include "support/sanitizer.hpp"

#include <sched.h>

#include <cstdlib>

namespace tutti::test {
namespace {

/// The command for a job in which rank N runs on host N % 3, and rank 0 serves the store.
std::string job_on_hosts(int ranks, std::string_view scenario) {
  return fmt::format(R"("$TUTTI" run -n {} --keep-going sh -c 'exec ip netns exec host$((RANK % 3)) )"
                     R"(env -u LOCAL_RANK -u LOCAL_WORLD_SIZE TUTTI_INIT=tcp://10.77.0.1:29500 "$SCENARIO" {}')",
                     ranks, scenario);
}

/// Runs the soak scenario. Each world has 12 ranks, of which 10 are killed.
void check_soak(int worlds, int seed) {
  check_job(fmt::format(R"(env SOAK_WORLDS={} SOAK_SEED="${{SOAK_SEED:-{}}}" "$TUTTI" run -n 12 "$SCENARIO" soak)",
                        worlds, seed),
            12);
}

TEST_CASE("a walk through the API gives the right values on 7 ranks, on the chosen backend") {
  const char* backend = std::getenv("TUTTI_BACKEND");
  CHECK(check_job(job(7, "tour"), 7)
            .out.starts_with(fmt::format("done on {}\n", backend == nullptr ? "native" : backend)));
}

TEST_CASE("a rank whose call differs is named, with the field") { check_job(job(3, "disagree"), 3); }

TEST_CASE("a monitored barrier names exactly the absent and the dead") {
  check_job(job(4, "absent_from_barrier"), 3, killed);
}

TEST_CASE("a rank that is killed while connecting is named as lost") {
  for (const int victim : {0, 1}) {
    check_job(fmt::format("env VICTIM={} {}", victim, job(4, "killed_starting")), 2, killed);
  }
  check_job(job(3, "killed_connecting"), 2, killed);
}

TEST_CASE("a death reaches the ranks that were not talking to the dead one") {
  for (const int ranks : {3, 11}) check_job(job(ranks, "killed_bystander"), ranks - 1, killed);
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

TEST_CASE("a forked child harms nothing, whatever it writes, calls or destroys" * doctest::skip(may_hang_after_fork)) {
  check_job(job(2, "fork_and_exit"), 2);
  check_job(job(2, "fork_and_return"), 2);
  check_job(job(2, "fork_with_calls_pending"), 2);
}

TEST_CASE("a forked child does not hide its parent's death" * doctest::skip(may_hang_after_fork)) {
  check_job(job(2, "fork_and_die"), 1, killed);
}

TEST_CASE("a rank that only asks for error() hears of a death behind unread messages") {
  check_job(job(2, "killed_after_sending"), 1, killed);
}

TEST_CASE("a rank with no loop that drops its world and exits has closed it") {
  check_job(job(2, "exit_with_no_loop"), 2);
}

TEST_CASE("closing and aborting end every wait, and leave nothing") { check_job(job(3, "close_and_abort"), 3); }

TEST_CASE("the deadline applies to a batch that the peer never posts") {
  check_job(job(2, "leave_a_batch_unposted"), 2);
}

TEST_CASE("a group shrinks each time its rank 0 dies, down to one") { check_job(job(4, "dwindle"), 1, killed); }

TEST_CASE("a mesh that loses a rank keeps all the others") { check_job(job(4, "recover_on_a_mesh"), 3, killed); }

TEST_CASE("a death fails every scope") { check_job(job(3, "die_among_scopes"), 2, killed); }

TEST_CASE("a scope that fails with its parent fails after it on every rank") {
  for (const int ranks : {2, 3})
    check_job("env TUTTI_SPIN_US=5000 " + job(ranks, "fail_scopes_after_their_parent"), ranks);
}

TEST_CASE("scopes that fail while a peer is frozen take bounded memory") {
  check_job(job(2, "fail_scopes_of_the_frozen"), 2);
}

TEST_CASE("a group shrinks although another rank dies meanwhile") {
  for (const char* scenario : {"die_before_voting", "die_after_voting"}) {
    for (const int ranks : {3, 5}) check_job(job(ranks, scenario), ranks - 2, killed);
  }
}

TEST_CASE("a frozen rank is voted out, and refused when it wakes") {
  for (const int ranks : {2, 3}) check_job(job(ranks, "vote_out_the_frozen"), ranks);
}

TEST_CASE("a group shrinks when the store's host has died" * doctest::test_suite("hosts")) {
  check_job(job_on_hosts(4, "dwindle"), 1, killed);
  check_job(job_on_hosts(5, "die_after_voting"), 3, killed);
}

TEST_CASE("cut links end at the deadline, and only the majority goes on" * doctest::test_suite("hosts")) {
  check_job(job_on_hosts(3, "partition"), 3);
}

TEST_CASE("of two equal sides, that of the lowest rank goes on" * doctest::test_suite("hosts")) {
  check_job(job_on_hosts(4, "partition"), 4);
}

TEST_CASE("250 kills at random moments leave no hang, wrong sum or leak" * doctest::test_suite("soak")) {
  check_soak(25, 1);
}

TEST_CASE("a save that is killed at any moment leaves a checkpoint that loads" * doctest::test_suite("checkpoints")) {
  const Folder folder;
  int last_step = 0;
  for (int seed = 0; seed < 40; ++seed) {
    const int ranks = 2 + (seed % 3);
    const std::string command =
        fmt::format("env SEED={} CHECKPOINT={} {}", seed, folder.path().string(), job(ranks, "save_until_killed"));
    const int step = std::stoi(check_job(command, ranks - 1, killed).out.substr(std::size("loaded step")));
    CHECK(step >= last_step);
    last_step = step;
  }
  CHECK(last_step > 0);
}

TEST_CASE("a load reads and keeps little more than its shard" * doctest::test_suite("checkpoints") *
          doctest::skip(needs_spare_resources)) {
  check_job("env CHECKPOINT=saved " + job(4, "load_only_the_shard"), 4);
}

TEST_CASE("nothing is mapped from /dev/shm") { check_job(job(2, "share_memory"), 2); }

TEST_CASE("a 64 MiB /dev/shm is enough, and killed ranks leave nothing in it or in TMPDIR") {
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

TEST_CASE("a rank that waits uses next to none of a core") { check_job(job(3, "wait_idly"), 3); }

TEST_CASE("8 ranks on 2 cores finish") {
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
