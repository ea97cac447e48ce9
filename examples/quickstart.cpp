#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <vector>

static asio::awaitable<void> quickstart(tutti::Group world) {
  std::vector<int> values(1000, world.rank() + 1);

  co_await world.all_reduce(values);  // The event loop is free while the ranks add up.

  fmt::print("rank {} of {} put in {} and got the sum {}\n", world.rank(), world.size(), world.rank() + 1, values[0]);
}

int main() { return tutti::run(quickstart); }
