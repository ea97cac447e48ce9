#include "processes/jobs.hpp"

namespace tutti::test {
namespace {

std::string late_peer_job(std::string_view variable) {
  return fmt::format("env TUTTI_BACKEND=native {} {}", variable, job(2, "await_a_late_peer"));
}

TEST_CASE("a rank sleeps through long waits, unless it is told to poll for longer") {
  CHECK(contains(check_job(late_peer_job("TUTTI_SPIN_US="), 2).out, "slept"));
  CHECK(contains(check_job(late_peer_job("TUTTI_SPIN_US=0"), 2).out, "slept"));
  CHECK(contains(check_job(late_peer_job("TUTTI_SPIN_US=' 60000000 '"), 2).out, "polled"));
}

TEST_CASE("a variable starts the progress thread") {
  CHECK(contains(check_job(late_peer_job("TUTTI_PROGRESS=Thread"), 2).out, "has a thread"));
  CHECK(contains(check_job(late_peer_job("TUTTI_PROGRESS=executor"), 2).out, "slept"));
}

TEST_CASE("short calls that are waited for do not wake the progress thread") {
  check_job("env TUTTI_BACKEND=native TUTTI_PROGRESS=thread " + job(1, "leave_the_thread_asleep"), 1);
}

TEST_CASE("a bad way of waiting is refused by its name") {
  for (const auto& [variable, message] : {std::pair{"TUTTI_SPIN_US=-1", "TUTTI_SPIN_US=-1 must not be negative"},
                                          {"TUTTI_SPIN_US=5ms", "TUTTI_SPIN_US='5ms' is not a whole number"},
                                          {"TUTTI_PROGRESS=on", "TUTTI_PROGRESS='on' must be executor or thread"}}) {
    const Outcome outcome = run(late_peer_job(variable));
    CHECK_MESSAGE(contains(outcome.err, message), outcome.err);
    CHECK(outcome.status == 1);
  }
}

}  // namespace
}  // namespace tutti::test
