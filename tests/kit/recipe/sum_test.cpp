// A test that each process of a job runs.
#include <doctest/doctest.h>
#include <tutti/init.hpp>

#include <unistd.h>

#include <set>
#include <vector>

static asio::awaitable<void> count_ranks(tutti::Group world) {
  std::vector<int> count{1};
  co_await world.all_reduce(count);
  CHECK(count[0] == world.size());
}

TEST_CASE("every rank is counted") { CHECK(tutti::run(count_ranks) == 0); }

static asio::awaitable<void> compare_processes(tutti::Group world) {
  const std::vector<int> own{::getpid()};
  std::vector<int> all(world.size());
  co_await world.all_gather(all, own);
  CHECK(std::set(all.begin(), all.end()).size() == all.size());
}

TEST_CASE("every rank is a process") { CHECK(tutti::run(compare_processes) == 0); }
