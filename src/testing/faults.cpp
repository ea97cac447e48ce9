// What a test can do to a rank.
#include <thread>

#include "base/raise.hpp"
#include "testing/test_cluster.hpp"

namespace tutti::testing {
namespace {

Rank& victim_of(const char* call, const Group& group, int rank) {
  TestCluster* cluster = TestCluster::current();
  if (cluster == nullptr) reject("{} works only on a rank of testing::run", call);
  if (rank < 0 || rank >= group.size()) reject("{}: rank={} must be from 0 to {}", call, rank, group.size() - 1);
  return cluster->rank(group.global_rank(rank));
}

}  // namespace
}  // namespace tutti::testing

std::function<bool()> tutti::detail::kill_rank(const Group& group, int rank) {
  testing::Rank& victim = testing::victim_of("testing::kill", group, rank);
  victim.kill();
  return [&victim] { return victim.has_left(); };
}

std::function<bool()> tutti::detail::delay_rank(const Group& group, int rank, std::chrono::nanoseconds time) {
  testing::Rank& victim = testing::victim_of("testing::delay", group, rank);
  if (time < Duration::zero()) reject("testing::delay: time={:g} s must not be negative", seconds_in(time));
  const auto has_begun = std::make_shared<std::atomic<bool>>(false);
  victim.post([has_begun, time] {
    *has_begun = true;
    std::this_thread::sleep_for(time);
  });
  return [&victim, has_begun] { return *has_begun || victim.has_left(); };
}
