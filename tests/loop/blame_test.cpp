// Which ranks a mismatch names, when they are at different calls of a key as it is found.
#include "support/pair.hpp"

namespace tutti::test {
namespace {

/// Three ranks for one thread. Each makes progress only while that thread waits for one of its calls.
struct ThreeRanks {
  ThreeRanks() {
    std::vector<Async<Group>> joining;
    for (int rank = 0; rank < 3; ++rank) {
      InitOptions options = pair_address.place(rank);
      options.world_size = 3;
      joining.push_back(init(loop.get_executor(), options));
    }
    for (const Async<Group>& world : joining) ranks.push_back(world.wait());
  }

  /// What rank 0 is told when rank 2 differs in the second call with `key`, and ranks 1 and 2 are still in the first.
  [[nodiscard]] std::vector<int> blamed_for_second_call(std::uint64_t key) const {
    for (const int rank : {1, 2}) {
      Batch batch = ranks[rank].batch();
      batch.barrier({.key = key});
      batch.all_reduce(filled(1), {.op = rank == 2 ? ReduceOp::max : ReduceOp::sum, .key = key});
      batch.submit();
    }
    ranks[0].barrier({.key = key}).wait();
    CHECK(code_of(ranks[0].all_reduce(filled(1), {.key = key})) == errc::mismatch);
    const std::optional<Error> error = ranks[0].error();
    return error ? error->ranks() : std::vector<int>();
  }

  PairAddress pair_address;
  asio::io_context loop;
  std::vector<Group> ranks;
};

TEST_CASE("a mismatch names the rank that differs, though the others have yet to finish an earlier call") {
  for (const std::uint64_t key : {0, 7}) {
    CAPTURE(key);
    CHECK(ThreeRanks().blamed_for_second_call(key) == std::vector{2});
  }
}

TEST_CASE("under a key that is past those counted, a mismatch names two ranks that differ") {
  const ThreeRanks three;
  for (std::uint64_t key = 1; key <= 1024; ++key) {
    const auto meet = [&](int rank) { return three.ranks[rank].barrier({.key = key}); };
    when_all(meet(0), meet(1), meet(2)).wait();
  }
  CHECK(three.blamed_for_second_call(5000) == std::vector{0, 2});
}

TEST_CASE("calls on objects with different roots are a mismatch") {
  const auto gather = [](const Group& group) { return group.gather_object(1, group.rank()).work(); };
  const auto scatter = [](const Group& group) { return group.scatter_object(std::vector{1, 2}, group.rank()).work(); };
  const auto broadcast = [](const Group& group) { return group.broadcast_object(1, group.rank()).work(); };
  on_each_backend([&](const InitOptions& options) {
    for (const auto call : {+gather, +scatter, +broadcast}) {
      const Pair pair(options);
      const Work theirs = call(pair.peer);
      CHECK(code_of(call(pair.world)) == errc::mismatch);
      CHECK(code_of(theirs) == errc::mismatch);
    }
  });
}

}  // namespace
}  // namespace tutti::test
