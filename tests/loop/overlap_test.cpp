// Many calls in flight: keys, coalescing, batches, and the rule that timing never changes a result.

#include "support/pair.hpp"

#include <cstring>
#include <random>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

/// As `on_ranks`, for a program that blocks. What it leaves on the loop runs afterwards.
void on_worlds(int size, const std::function<void(const Group&)>& program, const InitOptions& options) {
  const auto rank = [&](const InitOptions& own) {
    asio::io_context loop;
    const Group world = init(loop.get_executor(), own).wait();
    program(world);
    loop.run();
    world.close().wait();
  };
  on_threads(size, rank, options);
}

/// The sum of the ranks' numbers.
std::int64_t rank_sum(const Group& group) { return group.size() * (group.size() - 1) / 2; }

asio::awaitable<void> serve_key(Group world, std::int64_t key, std::chrono::microseconds delay, int* right) {
  const std::int64_t count = key % 50 == 0 ? 40'000 : 1 + key % 7;
  const auto own = static_cast<std::uint64_t>(key);
  co_await pause_for(delay);
  const Tensor sum = co_await all_reduce(filled(key + world.rank(), count), world, {.key = own});
  const int root = static_cast<int>(key % world.size());
  const Tensor chosen = co_await broadcast(filled(key * world.rank(), count), root, world, {.key = own});
  if (holds(sum, key * world.size() + rank_sum(world)) && holds(chosen, key * root)) ++*right;
}

TEST_CASE("hundreds of coroutines reach their keys in a different order on each rank") {
  on_each_setup([](const InitOptions& options) {
    constexpr int keys = 300;
    std::array<int, 3> right{};
    const auto program = [&](const Group& world) {
      std::mt19937 random(world.rank());
      for (int key = 0; key < keys; ++key) {
        const std::chrono::microseconds delay(random() % 20'000);
        spawn(world.executor(), serve_key(world, key, delay, &right.at(world.rank())));
      }
    };
    on_worlds(right.size(), program, options);
    for (const int count : right) CHECK(count == keys);
  });
}

TEST_CASE("a waiting key holds up no other") {
  on_each_backend([](const InitOptions& options) {
    for (const std::int64_t count : {1, 1 << 19}) {
      const Pair pair(options);
      const AsyncTensor mine = all_reduce(filled(1, count), pair.world, {.key = 1});
      const AsyncTensor theirs = all_gather(filled(2, count), pair.peer, {.key = 2});
      const Work unreceived = pair.peer.send(filled(3, count), 0);
      for (const std::int64_t passing : {1, 1 << 19}) {
        all_reduce(filled(20, passing), pair.peer, {.key = 3});
        CHECK(holds(all_reduce(filled(10, passing), pair.world, {.key = 3}), 30));
      }
      CHECK((!mine.ready() && !theirs.ready()));

      CHECK(holds(all_gather(filled(2, count), pair.world, {.key = 2}), 2));
      all_reduce(filled(5, count), pair.peer, {.key = 1});
      CHECK(holds(mine, 6));
      CHECK(holds(pair.world.recv_tensor(1).wait().value, 3));
    }
  });
}

/// Returns once `world` has read all that `peer` sent before.
void catch_up(const Pair& pair) {
  const Work theirs = pair.peer.barrier();
  when_all(pair.world.barrier(), theirs).wait();
}

TEST_CASE("the memory for early messages is bounded") {
  on_each_backend([](const InitOptions& options) {
    constexpr std::uint64_t keys = 2000;  // 12 MiB in all.
    const auto count_for = [](std::uint64_t key) { return key % 500 == 0 ? 1 << 18 : 256; };
    const Pair pair(options);
    for (std::uint64_t key = 1; key <= keys; ++key) pair.peer.all_reduce(filled(2, count_for(key)), {.key = key});
    catch_up(pair);
    CHECK(pair.world.counters().early_bytes > 0);
    CHECK(pair.world.counters().early_bytes <= 1 << 20);

    std::vector<AsyncTensor> sums;
    for (std::uint64_t key = keys; key > 0; --key) {
      sums.push_back(all_reduce(filled(1, count_for(key)), pair.world, {.key = key}));
    }
    CHECK(std::ranges::all_of(sums, [](const AsyncTensor& sum) { return holds(sum, 3); }));
    CHECK(pair.world.counters().early_bytes == 0);
  });
}

TEST_CASE("a finished key leaves nothing behind") {
  on_each_backend([](const InitOptions& options) {
    constexpr std::uint64_t at_once = 1000;
    const std::uint64_t keys = options.backend == "native" ? 100'000 : 5000;
    const Pair pair(options);
    catch_up(pair);
    const std::uint64_t baseline = pair.world.counters().match_queues;
    const std::uint64_t peer_baseline = pair.peer.counters().match_queues;
    for (std::uint64_t first = 1; first <= keys; first += at_once) {
      std::vector<Work> calls;
      calls.reserve(2 * at_once);
      for (std::uint64_t i = 0; i < at_once; ++i) calls.push_back(pair.world.all_reduce(filled(1), {.key = first + i}));
      calls.push_back(pair.peer.all_reduce(filled(1), {.key = first + at_once - 1}));
      when_all(calls.back(), calls[at_once - 1]).wait();
      if (first == 1) CHECK(pair.world.counters().match_queues >= at_once - 1);
      for (std::uint64_t i = at_once - 1; i-- > 0;)
        calls.push_back(pair.peer.all_reduce(filled(1), {.key = first + i}));
      when_all(calls).wait();
    }
    CHECK(pair.world.counters().match_queues == baseline);
    CHECK(pair.peer.counters().match_queues == peer_baseline);
  });
}

constexpr std::uint64_t burst = 256;

/// What `world` adds to its counters by `burst` sums of 256 bytes that it starts together.
Counters counters_of_burst(const InitOptions& options) {
  const Pair pair(options);
  const Counters before = pair.world.counters();
  std::vector<AsyncTensor> sums;
  for (std::int64_t i = 0; std::cmp_less(i, burst); ++i) all_reduce(filled(i, 32), pair.peer);
  for (std::int64_t i = 0; std::cmp_less(i, burst); ++i) sums.push_back(all_reduce(filled(2 * i, 32), pair.world));
  for (std::int64_t i = 0; std::cmp_less(i, burst); ++i) CHECK(holds(sums[i], 3 * i));
  Counters after = pair.world.counters();
  CHECK(after.calls == burst);
  after.frames_sent -= before.frames_sent;
  after.writes -= before.writes;
  return after;
}

TEST_CASE("small calls that start together are coalesced") {
  on_each_backend([](InitOptions options) {
    const Counters counters = counters_of_burst(options);
    if (options.backend == "native") {
      CHECK(counters.frames_sent >= burst);
      CHECK(counters.writes * 4 < counters.frames_sent);
      CHECK((counters.launches == 0 && counters.fused_calls == 0));
      return;
    }
    CHECK(counters.launches * 4 < burst);
    CHECK(counters.fused_calls + counters.launches > burst);

    options.fusion_bytes = 4 * 256;
    const Counters limited = counters_of_burst(options);
    CHECK(limited.launches >= burst / 4);
    CHECK(limited.fused_calls > 0);

    options.fusion_bytes = 0;
    const Counters unfused = counters_of_burst(options);
    CHECK(unfused.launches == burst);
    CHECK(unfused.fused_calls == 0);
  });
}

/// Rank 1 makes separate calls, and the others batch theirs.
void mix_in_a_batch(const Group& world) {
  Batch batch = world.batch();
  CHECK(!code_of(batch.submit()));
  const Calls& calls = world.rank() == 1 ? static_cast<const Calls&>(world) : batch;
  std::vector<float> sum(3, 0.5F + static_cast<float>(world.rank()));
  std::vector<std::int64_t> max{world.rank(), -world.rank()};
  const std::vector<std::int32_t> own(1, 10 * world.rank());
  std::vector<std::int32_t> gathered(3);
  std::vector<std::int32_t> passed(1);
  const Async<Received> receipt = calls.recv(passed, any_source);
  const std::array members{calls.all_reduce(sum), calls.all_reduce(max, {.op = ReduceOp::max}),
                           calls.all_gather(gathered, own), calls.send(own, (world.rank() + 1) % 3)};
  batch.submit().wait();
  if (world.rank() != 1) CHECK((receipt.ready() && std::ranges::all_of(members, &Work::ready)));
  when_all(members).wait();
  CHECK(receipt.wait().source == (world.rank() + 2) % 3);
  CHECK(passed[0] == 10 * receipt.wait().source);
  CHECK(sum == std::vector<float>(3, 4.5F));
  CHECK(max == std::vector<std::int64_t>{2, 0});
  CHECK(gathered == std::vector<std::int32_t>{0, 10, 20});
  CHECK(!code_of(batch.submit()));
}

TEST_CASE("a batch of mixed calls, or of none, gives the results of separate calls") {
  on_each_backend([](const InitOptions& options) { on_worlds(3, mix_in_a_batch, options); });
}

void overlap_at_random(const Group& group, unsigned seed) {
  std::mt19937 shared(seed);
  std::mt19937 own(seed + 1 + group.rank());
  std::vector<std::pair<AsyncTensor, std::int64_t>> expected;
  for (std::int64_t call = 0; call < 80; ++call) {
    const std::int64_t limit = std::int64_t{1} << (shared() % 17);
    const Tensor input = filled(call + group.rank(), 1 + static_cast<std::int64_t>(shared()) % limit);
    const int root = static_cast<int>(shared() % group.size());
    if (shared() % 3 == 0) {
      expected.emplace_back(broadcast(input, root, group), call + root);
    } else {
      expected.emplace_back(AsyncTensor(group.all_reduce(input), input), call * group.size() + rank_sum(group));
    }
    if (own() % 16 == 0) expected[own() % expected.size()].first.wait();
  }
  std::ranges::shuffle(expected, own);
  for (const auto& [result, value] : expected) CHECK(holds(result, value));
}

TEST_CASE("operations of random size overlap on two groups, from two threads") {
  on_each_setup([](const InitOptions& options) {
    const auto program = [](const Group& world) {
      const std::jthread second(overlap_at_random, world.new_group({2, 0, 1}).wait(), 100);
      overlap_at_random(world, 200);
    };
    on_worlds(3, program, options);
  });
}

/// One call of a program that every rank follows.
struct Step {
  Step(std::mt19937& shared, std::mt19937& own, const Group& world) : kind(shared() % 7), key(shared() % 3) {
    root = static_cast<int>(shared() % world.size());
    const std::int64_t limit = shared() % 16 == 0 ? 20'000 : 40;
    input = Tensor::empty({world.size() * (1 + static_cast<std::int64_t>(shared()) % limit)}, DType::f32);
    // Fusion reorders Gloo's sums, so only the native backend gets values that round.
    const float unit = world.backend() == "native" ? 0.37F : 1.0F;
    for (float& value : input.span<float>()) value = unit * static_cast<float>(own() % 4096);
  }

  [[nodiscard]] AsyncTensor start(const Calls& calls, int size) const {
    Tensor output = input.clone();
    switch (kind) {
      case 0: return {calls.broadcast(output, root, {.key = key}), output};
      case 1: return {calls.reduce(output, root, {.key = key}), output};
      case 2: return {calls.all_reduce(output, {.op = ReduceOp::max, .key = key}), output};
      case 3: return {calls.all_to_all(output, input, {.key = key}), output};
      case 4: output = output.chunk(size)[0]; return {calls.reduce_scatter(output, input, {.key = key}), output};
      default: return {calls.all_reduce(output, {.key = key}), output};
    }
  }

  std::uint64_t kind;
  std::uint64_t key;
  int root = 0;
  Tensor input;
};

/// Makes the calls with pauses, polls, waits and batches that differ from rank to rank.
asio::awaitable<void> follow_erratically(Group world, std::vector<Step> steps, std::vector<Tensor> expected,
                                         std::mt19937 own) {
  std::vector<AsyncTensor> results;
  Batch batch = world.batch();
  while (results.size() < steps.size()) {
    const Calls& calls = own() % 3 == 0 ? batch : static_cast<const Calls&>(world);
    for (auto count = 1 + own() % 8; count > 0 && results.size() < steps.size(); --count) {
      results.push_back(steps[results.size()].start(calls, world.size()));
    }
    batch.submit();
    const AsyncTensor& earlier = results[results.size() - 1 - own() % std::min<std::size_t>(results.size(), 12)];
    const std::chrono::microseconds delay(own() % 600);
    switch (own() % 6) {
      case 0: std::this_thread::sleep_for(delay); break;
      case 1: co_await pause_for(delay); break;
      case 2: std::ignore = earlier.ready(); break;
      case 3: earlier.wait(); break;
      case 4: co_await earlier; break;
      default: break;
    }
  }
  co_await when_all(results);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    CHECK(std::memcmp(results[i].data(), expected[i].data(), expected[i].nbytes()) == 0);
  }
}

TEST_CASE("delays and waits that differ between ranks change no bit of any result") {
  on_each_setup([](const InitOptions& options) {
    for (const unsigned seed : {1, 2, 3}) {
      CAPTURE(seed);
      const auto program = [seed](const Group& world) {
        std::mt19937 shared(seed);
        std::mt19937 own(100 * seed + world.rank());
        std::vector<Step> steps;
        std::vector<Tensor> separate;
        while (steps.size() < 120) {
          separate.push_back(steps.emplace_back(shared, own, world).start(world, world.size()).wait());
        }
        spawn(world.executor(), follow_erratically(world, std::move(steps), std::move(separate), own));
      };
      on_worlds(static_cast<int>(seed) + 1, program, options);
    }
  });
}

}  // namespace
}  // namespace tutti::test
