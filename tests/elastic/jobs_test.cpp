// Elastic jobs of real processes, which are killed and started again.
#include <map>
#include <set>
#include <sstream>

#include "hosts/deployment.hpp"
#include "processes/jobs.hpp"
#include "support/sockets.hpp"

namespace tutti::test {
namespace {

std::string restarting_job(int ranks, int restarts, std::string_view scenario, std::string_view variables = "") {
  return fmt::format(R"(env {} "$TUTTI" run -n {} --max-restarts {} "$ELASTIC_RANK" {})", variables, ranks, restarts,
                     scenario);
}

/// Shell for one rank, which starts its program once more if that is killed.
std::string twice(std::string_view scenario) {
  return fmt::format(R"(sh -c '"$ELASTIC_RANK" {0} || {{ [ $? = 137 ] && "$ELASTIC_RANK" {0}; }}')", scenario);
}

/// Three ranks of four die `deaths` times each. Returns how many processes have been members.
std::size_t check_random_deaths(int seed, int deaths, std::string_view variables) {
  const std::string all = fmt::format("SEED={} SURVIVOR={} DEATHS={} {}", seed, seed % 4, deaths, variables);
  INFO(all);
  Process process(restarting_job(4, 3 * deaths, "survive_random_deaths", all));
  const Outcome outcome = process.finish();
  check_done(outcome, 4);
  CHECK_FALSE(contains(outcome.err, "exited with status"));
  std::map<int, std::string> groups;
  std::set<int> members;
  for (const std::string& line : lines_of(process.folder().read("groups"))) {
    std::istringstream numbers(line);
    int changes = -1;
    numbers >> changes;
    for (int member = 0; numbers >> member;) members.insert(member);
    CHECK(changes >= 0);
    CHECK(groups.emplace(changes, line).first->second == line);
  }
  CHECK(members.size() >= 4);
  return members.size();
}

TEST_CASE("every process is replaced in turn, and each kind of group then works") {
  for (const int ranks : {2, 3, 10}) check_job(restarting_job(ranks, ranks, "replace_in_turn"), ranks);
}

TEST_CASE("joiners can take the places of the dead, rank 0's too") {
  check_job(restarting_job(4, 4, "replace_in_turn", "REPLACE_DEAD=1"), 4);
}

TEST_CASE("a job outlives the process that serves its store") {
  const ReservedPort port;
  check_job(fmt::format(R"("$TUTTI" run -n 3 env -u LOCAL_WORLD_SIZE TUTTI_INIT={} {})", port.url(),
                        twice("replace_in_turn")),
            3);
}

TEST_CASE("processes that die at random moments, in grow too, never split the job") {
  for (int seed = 0; seed < 4; ++seed) {
    check_random_deaths(seed, 8, fmt::format("LIFE_MS={} MIN_SIZE={} REPLACE_DEAD={}", 30 << seed, 1 + seed, seed % 2));
  }
}

TEST_CASE("a process that is started again after its job has ended says so") {
  const Outcome outcome = run(restarting_job(2, 20, "fail_at_the_end"));
  CHECK(outcome.status == 1);
  CHECK_FALSE(contains(outcome.err, "(2 of 20)"));
  CHECK_MESSAGE(contains(outcome.err, "the job has ended"), outcome.err);
}

TEST_CASE("a death during start-up costs one restart") {
  const char* program = R"(sh -c 'case $RANK.$TUTTI_RESTART_COUNT in
    1.0) timeout -s KILL 1 "$ELASTIC_RANK" sum_once; touch killed; exit 1;;
    2.0) until [ -e killed ]; do sleep 0.1; done;;
    esac; exec "$ELASTIC_RANK" sum_once')";
  const Outcome outcome = run(fmt::format(R"("$TUTTI" run -n 3 --max-restarts 1 {})", program));
  check_done(outcome, 3);
}

TEST_CASE("a process waits for a member that is frozen, and does not begin a second job") {
  const char* program = R"(sh -c 'export WORLD_SIZE=1 LOCAL_WORLD_SIZE=1
    "$ELASTIC_RANK" admit_one & member=$!
    until [ -e listed ]; do sleep 0.1; done
    kill -STOP $member; "$ELASTIC_RANK" admit_one & sleep 1; kill -CONT $member; wait $! && wait $member')";
  check_done(run(fmt::format(R"("$TUTTI" run -n 1 {})", program)), 2);
}

TEST_CASE("a joiner that is short of something says so at once, and the next is admitted") {
  const char* program = R"(sh -c 'export WORLD_SIZE=1 LOCAL_WORLD_SIZE=1
    "$ELASTIC_RANK" admit_one &
    until [ -e listed ]; do sleep 0.1; done
    (ulimit -f 100; "$ELASTIC_RANK" admit_one) || "$ELASTIC_RANK" admit_one && wait $!')";
  const Outcome outcome = run(fmt::format(R"("$TUTTI" run -n 1 {})", program));
  check_done(outcome, 2);
  CHECK_MESSAGE(contains(outcome.err, "shared memory needs a file"), outcome.err);
}

TEST_CASE("500 replacements leave memory and descriptors flat" * doctest::test_suite("slow")) {
  CHECK(check_random_deaths(0, 220, "LIFE_MS=600 CHECK_FLAT=1") >= 504);
}

TEST_CASE("many more random deaths never split the job" * doctest::test_suite("slow")) {
  for (int seed = 0; seed < 60; ++seed) {
    check_random_deaths(
        seed, 15,
        fmt::format("LIFE_MS={} MIN_SIZE={} REPLACE_DEAD={}", 20 << (seed % 5), 1 + (seed / 4 % 4), seed / 2 % 2));
  }
}

TEST_CASE("a job that was started by hand on several hosts replaces every process" * doctest::test_suite("hosts")) {
  check_done(Deployment{.hosts = "0 1 2 2"}.run(twice("replace_in_turn")), 4);
  const std::string encrypted =
      "MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 TUTTI_ENCRYPTION=tls TUTTI_SECRET=s REPLACE_DEAD=1";
  check_done(Deployment{.variables = encrypted, .hosts = "0 1 2"}.run(twice("replace_in_turn")), 3);
}

TEST_CASE("a process with no rank joins by the store's name, after its first host has gone" *
          doctest::test_suite("hosts")) {
  const Deployment job{.variables = "TUTTI_INIT=tcp://job:29500",
                       .hosts = "0 1 2",
                       .on_each = R"(if [ $RANK = 0 ]; then
                                       "$ELASTIC_RANK" lose_first_host || until [ -e shrunk ]; do sleep 0.1; done
                                       ip link set eth0 down
                                       exec nsenter --net=$TEST_HOSTS/host2 env -u RANK -u WORLD_SIZE "$ELASTIC_RANK" lose_first_host
                                     fi)",
                       .names = R"(10.77.0.1 job\n10.77.0.2 job\n10.77.0.3 job)"};
  check_done(job.run(R"("$ELASTIC_RANK" lose_first_host)"), 3);
}

}  // namespace
}  // namespace tutti::test
