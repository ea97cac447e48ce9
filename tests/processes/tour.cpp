// A walk through the public API, for any number of ranks.
#include <numeric>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

Task reduce_in_place(Group world) {
  const int total = total_factor(world);
  std::vector<float> ramp(1'000);
  for (std::size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<float>(i * (world.rank() + 1));
  co_await world.all_reduce(ramp);
  for (std::size_t i = 0; i < ramp.size(); ++i) expect(ramp[i] == static_cast<float>(i * total), "a sum");

  const Tensor shared = world.zeros({9'000}, DType::f64);
  std::iota(shared.span<double>().begin(), shared.span<double>().end(), 2 * world.rank());
  co_await world.all_reduce(shared, {.op = ReduceOp::avg});
  for (int i = 0; i < shared.numel(); ++i) expect(shared.at<double>(i) == i + world.size() - 1, "an average");

  std::array<std::int64_t, 2> pair{world.rank() + 1, -3 * (world.rank() + 1)};
  co_await world.reduce(pair, world.size() - 1);
  co_await world.broadcast(pair, world.size() - 1);
  expect(pair[0] == total && pair[1] == -3 * total, "the root's sum everywhere");
  co_await world.barrier();
}

Task move_in_place(Group world) {
  const int size = world.size();
  std::array own{100 * world.rank()};
  std::vector<int> gathered(size);
  co_await world.all_gather(gathered, own);
  for (int peer = 0; peer < size; ++peer) expect(gathered[peer] == 100 * peer, "each rank's value");

  for (int& value : gathered) value += world.rank();
  std::vector<int> swapped(size);
  co_await world.all_to_all(swapped, gathered);
  for (int peer = 0; peer < size; ++peer) expect(swapped[peer] == (100 * world.rank()) + peer, "a transpose");

  co_await world.reduce_scatter(own, swapped, {.op = ReduceOp::max, .timeout = 1min});
  expect(own[0] == (100 * (size - 1)) + world.rank(), "the largest of a column");
}

Task chain_functional(Group world) {
  const int factor = world.rank() + 1;
  const std::vector<int> values{factor, 2 * factor, 3 * factor, 4 * factor, 5 * factor, 6 * factor};
  const AsyncTensor sum = all_reduce(Tensor::borrow(values, {3, 2}), world);
  const AsyncTensor columns = all_gather(sum, world, {.dim = -1});
  expect(columns.shape() == Shape{3, 2 * world.size()}, "the shape before the data");
  const Tensor rows = co_await columns.transpose(0, 1);
  expect(columns.ready(), "a view to share its operation");
  expect(rows.at<int>((2 * world.size()) - 1, 1) == 4 * total_factor(world), "the last rank's copy of the sum");
  expect(all_reduce(values, world).span<int>()[5] == 6 * total_factor(world), "the first use to wait");
  expect(values[5] == 6 * factor, "an unchanged input");
}

Task pass_messages(Group world) {
  const int right = (world.rank() + 1) % world.size();
  const int left = (world.rank() + world.size() - 1) % world.size();
  const std::array letter{world.rank(), right};
  std::array inbox{-1, -1, -1};
  Batch batch = world.batch();
  batch.recv(inbox, left, {.tag = 3});
  batch.send(letter, right, {.tag = 3});
  co_await batch.submit();
  expect(inbox == std::array{left, world.rank(), -1}, "the left neighbour's letter");

  const Work reply = world.send(letter, left);
  const Received received = co_await world.recv(inbox, any_source);
  co_await reply;
  expect(received.source == right && received.count == 2 && inbox[0] == right, "the right neighbour's letter");
}

Task reorder_keys(Group world) {
  std::array<std::array<int, 1>, 3> values{};
  std::vector<Work> sums;
  for (int index = 0; index < 3; ++index) {
    const int key = (index + world.rank()) % 3;
    values[key][0] = (key + 1) * (world.rank() + 1);
    sums.push_back(world.all_reduce(values[key], {.key = static_cast<std::uint64_t>(key)}));
  }
  co_await when_all(sums);
  for (int key = 0; key < 3; ++key) expect(values[key][0] == (key + 1) * total_factor(world), "each key's own sum");
}

Task split_and_close(Group world) {
  const Group half = co_await world.split(world.rank() % 2);
  const std::vector<int> members = co_await half.all_gather_object(world.rank());
  expect(members == half.global_ranks() && half.rank() == world.rank() / 2, "every second rank");
  co_await half.close();
}

Task tour(Group world) {
  co_await reduce_in_place(world);
  co_await move_in_place(world);
  co_await chain_functional(world);
  co_await pass_messages(world);
  co_await reorder_keys(world);
  co_await split_and_close(world);
  report(fmt::format("done on {}", world.backend()));
}

}  // namespace

Scenarios tours() { return {{"tour", tour}}; }

}  // namespace tutti::scenario
