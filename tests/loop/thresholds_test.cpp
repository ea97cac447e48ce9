// Where a call changes schedule depends on the host, so these tests find the sizes from the bytes that are sent.

#include "support/pair.hpp"

namespace tutti::test {
namespace {

enum class Memory : std::uint8_t { ordinary, zeros, zeros_on_rank_0 };

/// Runs a checked `all_reduce` of `count` elements. Returns whether every rank sent all of its tensor to every other.
bool sends_everything(const Group& world, std::int64_t count, Memory memory) {
  const bool is_shared = memory == Memory::zeros || (memory == Memory::zeros_on_rank_0 && world.rank() == 0);
  const Tensor tensor = is_shared ? world.zeros({count}, DType::i64) : Tensor::empty({count}, DType::i64);
  tensor.copy_from(filled(world.rank() + 1, count));
  const std::uint64_t before = world.counters().bytes_sent;
  world.all_reduce(tensor).wait();
  std::array answer{std::cmp_greater_equal(world.counters().bytes_sent - before, tensor.nbytes() * (world.size() - 1))};
  CHECK(holds(tensor, world.size() * (world.size() + 1) / 2));
  world.all_reduce(answer, {.op = ReduceOp::min}).wait();
  return answer[0];
}

/// The most elements for which `sends_everything` holds. Both that count and the next are tried on the way.
std::int64_t one_round_limit(const Group& world, Memory memory) {
  std::int64_t within = 1;
  std::int64_t beyond = 1 << 16;
  CHECK(sends_everything(world, within, memory));
  CHECK_FALSE(sends_everything(world, beyond, memory));
  while (within + 1 < beyond) {
    const std::int64_t middle = (within + beyond) / 2;
    (sends_everything(world, middle, memory) ? within : beyond) = middle;
  }
  return within;
}

TEST_CASE("sums are right on both sides of the one-round limit, which falls as ranks are added") {
  const auto program = [](Group world) -> asio::awaitable<void> {
    const Group half = co_await world.new_subgroups(4);
    CHECK(one_round_limit(world, Memory::ordinary) < one_round_limit(half, Memory::ordinary));
  };
  for (const char* transport : {"auto", "tcp"}) {
    CAPTURE(transport);
    on_ranks(8, program, {.backend = "native", .transport = transport});
  }
}

TEST_CASE("larger Group::zeros memory is reduced where it lies, but only if every rank has it") {
  const auto program = [](Group world) -> asio::awaitable<void> {
    const std::int64_t limit = one_round_limit(world, Memory::zeros);
    for (const std::int64_t count : {limit, limit + 1}) CHECK(sends_everything(world, count, Memory::zeros_on_rank_0));
    co_return;
  };
  on_ranks(2, program, {.backend = "native", .transport = "auto"});
}

TEST_CASE("over TCP, a long message takes one write whatever its length") {
  const Pair pair({.transport = "tcp"});
  when_all(pair.world.barrier(), pair.peer.barrier()).wait();
  for (std::int64_t bytes = 20'000; bytes < 20'008; ++bytes) {
    CAPTURE(bytes);
    const Async<Received> received = pair.peer.recv(Tensor::empty({bytes}, DType::u8), 0);
    const std::uint64_t before = pair.world.counters().writes;
    pair.world.send(Tensor::zeros({bytes}, DType::u8), 1).wait();
    received.wait();
    CHECK(pair.world.counters().writes - before == 1);
  }
}

}  // namespace
}  // namespace tutti::test
