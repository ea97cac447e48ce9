// Short calls take the fast path. No user can tell, whatever ends it.

#include "support/manual_world.hpp"

#include <numeric>
#include <random>

#include "support/outcome.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<std::int64_t>;

Numbers counting_from(std::int64_t first, std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// The sum over `ranks` of `counting_from(first + 100 * rank, count)`.
Numbers sum_from(std::int64_t first, std::size_t count, int ranks) {
  Numbers sum = counting_from(first, count);
  for (std::int64_t& number : sum) number = number * ranks + 50 * ranks * (ranks - 1);
  return sum;
}

TEST_CASE("short reductions that meet at once are right, counted and recorded, and are never matched") {
  const ManualWorld world(3);
  std::vector<Numbers> data;
  std::vector<Work> calls;
  for (int rank = 0; rank < 3; ++rank) {
    for (int call = 0; call < 40; ++call) {
      calls.push_back(world.ranks[rank].all_reduce(data.emplace_back(counting_from(call + 100 * rank, 1 + call))));
    }
    static_cast<void>(calls.back().ready());  // Flushes.
  }
  drive(calls);
  for (int index = 0; index < 120; ++index) CHECK(data[index] == sum_from(index % 40, 1 + index % 40, 3));
  for (const Group& rank : world.ranks) {
    CHECK(rank.counters().calls == 40);
    CHECK(rank.counters().pending == 0);
    CHECK(rank.calls_completed() == 40);
    CHECK(rank.trace().find("fast_path_test.cpp") != std::string::npos);
  }
  // The last rank found every frame waiting for it.
  CHECK(world.ranks[2].counters().match_queues == 0);
}

TEST_CASE("a short reduction meets one that runs the schedule, and others in another order") {
  const ManualWorld world(3);
  Numbers plain = counting_from(0, 6);
  Numbers batched = counting_from(100, 6);
  const Tensor strided = Tensor::zeros({6, 2}, DType::i64).select(1, 0);
  strided.copy_from(Tensor::copy_of(counting_from(200, 6)));
  Batch batch = world.ranks[1].batch();
  batch.all_reduce(batched);
  drive({world.ranks[0].all_reduce(plain), batch.submit(), world.ranks[2].all_reduce(strided)});
  CHECK(plain == sum_from(0, 6, 3));
  CHECK(batched == plain);
  CHECK(strided.to_vector<std::int64_t>() == plain);

  std::vector<Numbers> data;
  std::vector<Work> calls;
  for (int index = 0; index < 9; ++index) {
    const int key = (index + index / 3) % 3;
    data.push_back(counting_from(key + 100 * (index / 3), 6));
    calls.push_back(world.ranks[index / 3].all_reduce(data.back(), {.key = static_cast<std::uint64_t>(key)}));
  }
  drive(calls);
  for (int index = 0; index < 9; ++index) CHECK(data[index] == sum_from((index + index / 3) % 3, 6, 3));
}

TEST_CASE("a short reduction that differs from its peer's in any one field is a mismatch") {
  const auto differing = [](const std::function<Work(const Group&)>& other) {
    const ManualWorld world(2);
    const std::vector calls{world.ranks[0].all_reduce(filled(1)), other(world.ranks[1])};
    drive(calls);
    CHECK(code_of(calls[1]) == errc::mismatch);
    return outcome_of([&] { calls[0].wait(); });
  };
  CHECK_SAYS(differing([](const Group& peer) { return peer.all_reduce(filled(1, 5)); }), "mismatch", "count");
  CHECK_SAYS(differing([](const Group& peer) { return peer.all_reduce(Tensor::zeros({4}, DType::f64)); }), "mismatch",
             "dtype", "fast_path_test.cpp");
  CHECK_SAYS(differing([](const Group& peer) { return peer.all_reduce(filled(1), {.op = ReduceOp::max}); }), "mismatch",
             "max");
  CHECK_SAYS(differing([](const Group& peer) { return peer.broadcast(filled(1), 1); }), "mismatch", "broadcast");
}

TEST_CASE("the timeout of a short reduction names only the absent") {
  const ManualWorld world(3);
  const Work undriven = world.ranks[1].all_reduce(filled(1));
  const Work late = world.ranks[0].all_reduce(filled(1), {.timeout = 600ms});
  CHECK_SAYS(outcome_of([&] { late.wait(); }), "timeout {2}");
  CHECK(code_of(undriven) == errc::timeout);
}

TEST_CASE("a short call that waits holds up no other group's") {
  const ManualWorld world(3);
  const Group stalled = world.ranks[0].new_group({0, 1}).wait();
  const Group sound = world.ranks[0].new_group({0, 2}).wait();
  const Group peer = world.ranks[2].new_group({0, 2}).wait();
  const Work theirs = peer.all_reduce(filled(1));
  const Work stuck = stalled.all_reduce(filled(1));
  const Work behind = sound.all_reduce(filled(1));
  CHECK(behind.ready());
  CHECK_FALSE(stuck.is_done());
}

/// Starts every kind of short call on one rank of 3, and appends the outputs. A strided rank runs the schedules.
void start_every_kind(const Group& group, bool is_strided, std::vector<Work>& calls, std::vector<Tensor>& outputs) {
  const auto tensor = [&](std::int64_t count) {
    const Tensor made = Tensor::zeros({count, is_strided ? 2 : 1}, DType::i64).select(1, 0);
    made.copy_from(Tensor::copy_of(counting_from(100 * group.rank(), count)));
    return made;
  };
  const auto output = [&](std::int64_t count) { return outputs.emplace_back(tensor(count)); };
  calls.push_back(group.barrier());
  calls.push_back(group.all_reduce(output(2)));
  calls.push_back(group.reduce(output(2), 1));
  calls.push_back(group.broadcast(output(2), 2));
  calls.push_back(group.all_gather(output(6), tensor(2)));
  calls.push_back(group.reduce_scatter(output(2), tensor(6)));
  calls.push_back(group.all_to_all(output(6), tensor(6)));
  calls.push_back(group.gather(output(6), tensor(2), 1));
  calls.push_back(group.scatter(output(2), tensor(6), 2));
  calls.push_back(group.recv(output(3), (group.rank() + 1) % 3).work());
  calls.push_back(group.send(tensor(2).unsqueeze(0), (group.rank() + 2) % 3));
}

TEST_CASE("every kind of short call gives the same, whichever ranks run the schedule or fall back") {
  const std::vector<Numbers> of_rank_1{{300, 303},
                                       {300, 303},
                                       {200, 201},
                                       {0, 1, 100, 101, 200, 201},
                                       {306, 309},
                                       {2, 3, 102, 103, 202, 203},
                                       {0, 1, 100, 101, 200, 201},
                                       {202, 203},
                                       {200, 201, 102}};
  const ManualWorld world(3);
  for (unsigned ways = 0; ways < 64; ++ways) {
    CAPTURE(ways);
    std::vector<Work> calls;
    std::array<std::vector<Tensor>, 3> outputs;
    for (const Group& group : world.ranks) {
      start_every_kind(group, (ways >> group.rank() & 1U) != 0, calls, outputs[group.rank()]);
      static_cast<void>(calls.back().ready());
    }
    for (const Group& group : world.ranks) {
      if ((ways >> (3 + group.rank()) & 1U) != 0) static_cast<void>(group.counters());
    }
    drive(calls);
    when_all(calls).wait();
    for (std::size_t call = 0; call < of_rank_1.size(); ++call)
      CHECK(outputs[1][call].to_vector<std::int64_t>() == of_rank_1[call]);
  }
}

TEST_CASE("a short receive comes after an older one that could take the same message") {
  const ManualWorld world(2);
  std::array<Numbers, 3> got{Numbers(1), Numbers(1), Numbers(2)};
  const Work any = world.ranks[0].recv(got[0], any_source).work();
  const Work first = world.ranks[0].recv(got[1], 1).work();
  const Async<Received> second = world.ranks[0].recv(got[2], 1);
  std::vector calls{any, first, second.work()};
  for (const std::int64_t number : {7, 8, 9}) calls.push_back(world.ranks[1].send(Tensor::copy_of(Numbers{number}), 0));
  drive(calls);
  CHECK(got == std::array{Numbers{7}, Numbers{8}, Numbers{9, 0}});
  CHECK(second.wait().source == 1);
  CHECK(second.wait().count == 1);
}

TEST_CASE("batches of two threads keep their calls together, though the fast path turns some down") {
  const ManualWorld world(2);
  constexpr int batches = 200;
  const auto send_all = [&](std::int64_t name) {
    const Tensor header = Tensor::copy_of(Numbers{name});
    const Tensor body = Tensor::copy_of(Numbers(6000, name));
    for (int index = 0; index < batches; ++index) {
      Batch batch = world.ranks[0].batch();
      batch.send(header, 1);
      batch.send(body, 1);
      batch.submit().wait();
    }
  };
  const std::jthread one(send_all, 1);
  const std::jthread other(send_all, 2);
  int strays = 0;
  for (int index = 0; index < 2 * batches; ++index) {
    std::array got{Numbers(6000), Numbers(6000)};
    const std::int64_t header_count = world.ranks[1].recv(got[0], 0).wait().count;
    world.ranks[1].recv(got[1], 0).wait();
    strays += header_count == 1 && got[0].front() == got[1].back() ? 0 : 1;
  }
  CHECK(strays == 0);
}

TEST_CASE("a message that is read while it is being written arrives whole") {
  on_ranks(2, [](Group world) -> asio::awaitable<void> {
    std::minstd_rand shared(1);
    Numbers buffer(8192);
    for (std::int64_t round = 0; round < 400; ++round) {
      const Numbers message = counting_from(round, 2049 + shared() % 6144);
      if (round % 2 == world.rank()) {
        co_await world.send(Tensor::borrow(message).unsqueeze(0), 1 - world.rank());
        continue;
      }
      const Received received = co_await world.recv(buffer, 1 - world.rank());
      CHECK(std::ranges::equal(std::span(buffer).first(received.count), message));
    }
  });
}

TEST_CASE("dropping a short reduction aborts it if its memory is borrowed, and otherwise lets it finish") {
  const ManualWorld world(2);
  const Tensor owned = filled(1);
  world.ranks[0].all_reduce(owned);
  drive({world.ranks[1].all_reduce(filled(2))});
  drive({world.ranks[0].barrier(), world.ranks[1].barrier()});
  CHECK(holds(owned, 3));

  {
    Numbers borrowed = counting_from(0, 4);
    world.ranks[0].all_reduce(borrowed);
  }
  CHECK_SAYS(outcome_of(world.ranks[0].error()), "aborted {0}", "dropped the last handle");
}

/// Runs of short reductions, which each rank interrupts at moments of its own.
asio::awaitable<void> run_with_interruptions(Group world, unsigned seed) {
  std::minstd_rand shared(seed);
  std::minstd_rand own(seed * 31 + world.rank() + 1);
  for (int run = 0; run < 150; ++run) {
    std::vector<Numbers> data(1 + shared() % 12);
    std::vector<Work> calls;
    for (std::size_t call = 0; call < data.size(); ++call) {
      data[call] = counting_from(run + 100 * world.rank(), 1 + shared() % (call % 2 == 0 ? 12 : 1500));
      calls.push_back(world.all_reduce(data[call], {.key = shared() % 2}));
      if (shared() % 16 == 0) calls.push_back(world.barrier());
      if (own() % 16 == 0) static_cast<void>(world.counters());
      if (own() % 16 == 0) static_cast<void>(calls.front().ready());
      if (own() % 64 == 0) co_await pause_for(100us);
    }
    co_await when_all(calls);
    for (const Numbers& sum : data) CHECK((sum == sum_from(run, sum.size(), world.size())));
  }
}

TEST_CASE("short reductions are right wherever the fast path ends") {
  for (const Progress progress : {Progress::executor, Progress::thread}) {
    for (const int ranks : {1, 2, 3, 5}) {
      CAPTURE(ranks);
      on_ranks(ranks, [=](Group world) { return run_with_interruptions(std::move(world), ranks); },
               {.progress = progress});
    }
  }
}

}  // namespace
}  // namespace tutti::test
