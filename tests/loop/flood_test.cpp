// More calls at once than a channel has slots, bytes or credit for, in every size that travels differently.

#include "support/pair.hpp"

#include <deque>
#include <numeric>
#include <random>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using Values = std::vector<std::int64_t>;

/// Sizes in elements: inline, in the ring, at its edge, in a bounce buffer, a whole chunk of either usual size, and
/// past a window.
constexpr std::array<std::size_t, 9> sizes{1, 10, 128, 256, 257, 3'000, 8'192, 16'384, 80'000};

Values values_of(int rank, int call, std::size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 1'000'003 * rank + 7 * call);
  return values;
}

struct Flood {
  /// Starts one call of a kind that depends on its number, and notes what it should leave.
  void start(const Group& world, int call, std::size_t count, std::uint64_t key) {
    const int rank = world.rank();
    const int size = world.size();
    const int root = call % size;
    Values& mine = buffers.emplace_back(values_of(rank, call, count));
    Values& wanted = expected.emplace_back(mine);
    if (call % 4 == 0) {
      wanted = values_of(root, call, count);
      works.push_back(world.broadcast(mine, root, {.key = key}));
    } else if (call % 4 == 1) {
      works.push_back(world.send(mine, (rank + 1) % size, {.tag = call}));
      const int previous = (rank + size - 1) % size;
      expected.push_back(values_of(previous, call, count));
      works.push_back(world.recv(buffers.emplace_back(count), previous, {.tag = call}).work());
    } else {
      std::ranges::transform(values_of(0, call, count), wanted.begin(),
                             [&](std::int64_t value) { return value * size + 1'000'003 * size * (size - 1) / 2; });
      works.push_back(world.all_reduce(mine, {.key = key}));
    }
  }

  std::deque<Values> buffers;
  std::deque<Values> expected;
  std::vector<Work> works;
};

/// Starts `calls` calls at once and checks them. With no `size`, each call draws its own.
asio::awaitable<void> flood(Group world, int calls, std::optional<std::size_t> size, bool is_shuffled) {
  std::vector<int> order(calls);
  std::iota(order.begin(), order.end(), 0);
  if (is_shuffled) std::ranges::shuffle(order, std::mt19937(world.rank()));
  if (world.rank() == 1) co_await pause_for(20ms);
  Flood flood;
  for (const int call : order) {
    const std::size_t count = size.value_or(sizes[std::minstd_rand(call + 1)() % sizes.size()]);
    flood.start(world, call, count, is_shuffled ? call : 0);
  }
  co_await when_all(flood.works);
  CHECK((flood.buffers == flood.expected));
}

TEST_CASE("a flood of calls of one size all finish, and are right") {
  for (const int ranks : {1, 2, 3}) {
    for (const std::size_t size : sizes) {
      CAPTURE(ranks);
      CAPTURE(size);
      const int calls = static_cast<int>(std::min<std::size_t>(3'000, 1'000'000 / size));
      on_ranks(ranks, [&](Group world) { return flood(std::move(world), calls, size, false); });
    }
  }
}

TEST_CASE("so does a flood of mixed sizes, in a different order on each rank") {
  for (const int ranks : {2, 5, 9}) {
    CAPTURE(ranks);
    on_ranks(ranks, [](Group world) { return flood(std::move(world), 600, std::nullopt, true); });
  }
}

}  // namespace
}  // namespace tutti::test
