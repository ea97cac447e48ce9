#include "processes/jobs.hpp"
#include "support/sanitizer.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a rank that runs out of address space fails the call as exhausted, if at all" *
          doctest::skip(needs_spare_resources)) {
  for (const int spare : {0, 512, 2048}) {
    check_job(fmt::format("env SPARE_KIB={} {}", spare, job(4, "run_out_of_memory")), 4);
  }
}

TEST_CASE("a rank with no descriptor left blames nobody, and other groups go on" *
          doctest::skip(needs_spare_resources)) {
  for (const int victim : {0, 1, 2}) {
    check_job(fmt::format("env VICTIM={} {}", victim, job(3, "run_out_of_descriptors")), 3);
  }
}

TEST_CASE("a limit on the size of files ends no process") {
  check_job(job(2, "limit_the_file_size"), 2);
  const Outcome outcome = run(fmt::format("sh -c 'ulimit -f 64; exec {}'", job(2, "tour")));
  CHECK_MESSAGE(contains(outcome.err, "ulimit -f"), outcome.err);
  CHECK(outcome.status == 1);
}

TEST_CASE("writing to a closed standard stream reaches no peer") { check_job(job(2, "close_standard_streams"), 2); }

TEST_CASE("shared memory is refused beyond a container's limit") {
  // These files stand in for both versions of control groups. Of 128 MiB, half is in use and cannot be dropped.
  const std::string stand_in =
      "mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && mkdir memory && "
      "echo 134217728 | tee memory.max > memory/memory.limit_in_bytes && "
      "echo 0 | tee memory.swap.max > memory/memory.swap.max && "
      "echo anon 67108864 file 67108864 > memory.stat && echo total_rss 67108864 > memory/memory.stat)";
  const auto confined = [&](const std::string& command) {
    return fmt::format("unshare --map-root-user --mount sh -c '{} && {}'", stand_in, command);
  };
  if (const Outcome probe = run(confined("true")); probe.status != 0) {
    MESSAGE("skipped, for want of a mount namespace: ", probe.err);
    return;
  }
  check_job(confined(job(1, "exceed_the_container")), 1);
}

}  // namespace
}  // namespace tutti::test
