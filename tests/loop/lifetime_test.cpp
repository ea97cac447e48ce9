// Dropping handles, withdrawing, aborting and closing, while calls are pending.

#include "support/pair.hpp"

#include <asio/bind_cancellation_slot.hpp>
#include <asio/cancellation_signal.hpp>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using Values = std::vector<std::int64_t>;

constexpr std::int64_t large = 1 << 19;

/// Each way to end up with one handle for a sum of `memory` on `group`.
std::vector<std::function<Work(const Group& group, const Group& other, Values& memory)>> ways_to_hold() {
  using In = const Group&;
  return {
      [](In group, In, Values& memory) { return group.all_reduce(memory); },
      [](In group, In, Values& memory) { return all_reduce(memory, group).narrow(0, 0, 1).work(); },
      [](In group, In, Values& memory) { return all_gather(all_reduce(memory, group), group, {.key = 9}).work(); },
      [](In group, In other, Values& memory) { return all_gather(all_reduce(memory, group), other).work(); },
      [](In group, In other, Values& memory) { return when_all(other.barrier(), when_all(group.all_reduce(memory))); },
      [](In group, In other, Values& memory) {
        return all_reduce(AsyncTensor(when_all(group.all_reduce(memory)), filled(1)), other).work();
      },
      [](In group, In, Values& memory) {
        Batch batch = group.batch();
        batch.all_reduce(memory);
        return batch.submit();
      },
      [](In group, In other, Values& memory) {
        Work failed_first = all_gather(all_reduce(memory, group), other).work();
        other.abort();
        return failed_first;
      },
  };
}

/// Overwrites `memory` as its owner now may, and checks that it neither changes nor reaches the peer's sum.
void check_memory_is_free(const Pair& pair, Values& memory, const AsyncTensor& theirs) {
  std::ranges::fill(memory, -1);
  pair.loop->poll();
  CHECK((code_of(theirs) == errc::aborted || holds(theirs, 3)));
  pair.loop->poll();
  CHECK(holds(Tensor::borrow(memory), -1));
}

TEST_CASE("dropping the last handle of a call on borrowed memory aborts it") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    int way = 0;
    for (const auto& hold : ways_to_hold()) {
      ++way;
      CAPTURE(way);
      const auto [group, peer_group] = pair.new_group();
      const auto [other, peer_other] = pair.new_group();
      Values memory(100, 1);
      Work handle = hold(group, other, memory);
      Work copy = handle;
      handle = {};
      CHECK(!group.error());
      copy = {};
      CHECK(group.error().value().code() == errc::aborted);
      const AsyncTensor theirs = all_reduce(filled(2, 100), peer_group);
      check_memory_is_free(pair, memory, theirs);
      CHECK(code_of(peer_group.barrier()) == errc::aborted);
      CHECK(peer_group.error().value().ranks() == std::vector{0});
      other.abort();
    }
  });
}

TEST_CASE("borrowed memory is safe as soon as its last handle has gone, even while data is moving") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    int polls = 0;
    for (const auto& hold : ways_to_hold()) {
      CAPTURE(polls);
      const auto [group, peer_group] = pair.new_group();
      const auto [other, peer_other] = pair.new_group();
      peer_group.all_reduce(filled(1));
      group.all_reduce(filled(1)).wait();  // So that the backend has connected.
      Values memory(large, 1);
      const AsyncTensor theirs = all_reduce(filled(2, large), peer_group);
      {
        const Work handle = hold(group, other, memory);
        for (int poll = 0; poll < polls && !handle.ready(); ++poll) std::this_thread::sleep_for(50us);
      }
      check_memory_is_free(pair, memory, theirs);
      other.abort();
      polls += 3;
    }
  });
}

TEST_CASE("a pending wait counts as a handle until it is cancelled") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    Values memory(4, 1);
    pair.world.all_reduce(memory).async_wait([](const std::exception_ptr&) {});
    pair.peer.all_reduce(filled(2));
    pair.run();
    CHECK(memory == Values(4, 3));

    asio::cancellation_signal signal;
    std::optional<Error> seen_by_handler;
    pair.world.all_reduce(memory).async_wait(asio::bind_cancellation_slot(
        signal.slot(), [&](const std::exception_ptr&) { seen_by_handler = pair.world.error(); }));
    signal.emit(asio::cancellation_type::terminal);
    pair.run();
    CHECK(seen_by_handler.value().code() == errc::aborted);
  });
}

TEST_CASE("a detached call on borrowed memory outlives its handles") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    std::array<Values, 4> memory;
    memory.fill(Values(100, 1));
    pair.world.all_reduce(memory[0]).detach();
    when_all(pair.world.all_reduce(memory[1])).detach();
    Batch batch = pair.world.batch();
    batch.all_reduce(memory[2]).detach();
    batch.submit();
    pair.world.all_reduce(AsyncTensor(pair.world.all_reduce(memory[3]), filled(0)), {.key = 1}).detach();
    for (std::size_t i = 0; i < memory.size(); ++i) pair.peer.all_reduce(filled(2, 100));
    pair.peer.all_reduce(filled(2), {.key = 1});
    CHECK(!code_of(pair.world.close()));
    for (const Values& sum : memory) CHECK(sum == Values(100, 3));
  });
}

TEST_CASE("calls on owning tensors finish without handles, and then free them") {
  on_each_setup([](const InitOptions& options) {
    Pair pair(options);
    std::weak_ptr<void> storage;
    {
      const Tensor tensor = filled(1, large);
      storage = tensor.owner();
      when_all(all_gather(all_reduce(tensor, pair.world), pair.world));
    }
    pair.world = {};
    CHECK(!storage.expired());
    const AsyncTensor theirs = all_gather(all_reduce(filled(2, large), pair.peer), pair.peer);
    pair.run();
    CHECK(holds(theirs, 3));
    CHECK(eventually([&] { return storage.expired(); }));
  });
}

TEST_CASE("an unmatched receive is withdrawn with its last handle") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    Values withdrawn(4, 0);
    pair.world.recv(withdrawn, 1);
    pair.world.recv(withdrawn, any_source);
    CHECK(pair.world.counters().pending == 0);
    pair.peer.send(filled(7), 0);
    CHECK(holds(pair.world.recv_tensor(1).wait().value, 7));
    CHECK(withdrawn == Values(4, 0));
    CHECK(!code_of(pair.world.close()));
  });
}

TEST_CASE("abort() stops a group's calls on every rank, and no other group's") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    const auto [other, peer_other] = pair.new_group();
    const Work bystander = other.barrier();
    const std::array doomed{pair.world.all_reduce(filled(1, large)), pair.world.send(filled(1, large), 1),
                            pair.peer.barrier({.key = 1}), pair.peer.recv(filled(0), 0, {.tag = 1}).work()};
    pair.world.abort("enough");
    for (const Work& work : doomed) CHECK(code_of(work) == errc::aborted);
    CHECK(pair.peer.error().value().message().ends_with("enough"));
    peer_other.barrier();
    CHECK(!code_of(bystander));
  });
}

TEST_CASE("close() drains pending calls, and refuses new ones") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    const Tensor tensor = filled(1, large);
    pair.world.all_reduce(tensor);
    const Work closing = pair.world.close();
    CHECK(code_of(pair.world.barrier()) == errc::invalid_argument);
    CHECK(!closing.ready());
    const AsyncTensor theirs = all_reduce(filled(2, large), pair.peer);
    CHECK(!code_of(closing));
    CHECK((holds(tensor, 3) && holds(theirs, 3)));
    CHECK(!code_of(pair.world.close()));
  });
}

TEST_CASE("close() keeps to the group's timeout, and throws only what has not been reported") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    const auto [slow, peer_slow] = pair.new_group();
    slow.barrier({.timeout = 1h});
    slow.set_timeout(5ms);
    CHECK(code_of(slow.close()) == errc::timeout);

    for (const bool is_reported : {false, true}) {
      const auto [group, peer_group] = pair.new_group();
      const Work work = group.all_reduce(filled(1, 4));
      peer_group.all_reduce(filled(1, 5));
      if (is_reported) CHECK(code_of(work) == errc::mismatch);
      CHECK(code_of(group.close()) == (is_reported ? std::error_code() : errc::mismatch));
      CHECK(!code_of(group.close()));
    }
  });
}

TEST_CASE("close() throws an unseen failure that follows one that was seen") {
  const Pair pair;
  CHECK(code_of(pair.world.recv(filled(0), 1, {.timeout = 1ms})) == errc::timeout);
  pair.peer.abort();
  REQUIRE(eventually([&] {
    const std::uint64_t calls = pair.world.counters().calls;
    pair.world.send(filled(1), 0);  // Once the group has failed, it is not even counted.
    return pair.world.counters().calls == calls;
  }));
  CHECK(code_of(pair.world.close()) == errc::aborted);
}

TEST_CASE("dropping a call leaves its borrowed input alone while that has a handle") {
  const Pair pair;
  Values memory(4, 1);
  const AsyncTensor sum = all_reduce(memory, pair.world);
  all_gather(sum, pair.world);
  const AsyncTensor theirs = all_gather(all_reduce(filled(2), pair.peer), pair.peer);
  CHECK(holds(sum, 3));
  CHECK(!code_of(pair.world.close()));
  CHECK(holds(theirs, 3));
}

TEST_CASE("a failure on part of a shared tensor disturbs no call on the rest") {
  const Pair pair;
  const auto [other, peer_other] = pair.new_group();
  std::vector<std::vector<Tensor>> halves;
  for (const Group& group : {pair.world, pair.peer}) {
    const Tensor whole = group.zeros({2 * large}, DType::i64);
    whole.copy_from(filled(group.rank() + 1, 2 * large));
    halves.push_back(whole.chunk(2));
  }
  const Work doomed = other.all_reduce(halves[0][0]);
  const Work sound = pair.world.all_reduce(halves[0][1]);
  other.abort();
  pair.peer.all_reduce(halves[1][1]);
  CHECK(!code_of(sound));
  CHECK(holds(halves[0][1], 3));
}

TEST_CASE("long chains of when_all, and of abandoned waits for room, do not exhaust the stack") {
  const Pair pair({.max_pending = 2});
  const Work last = pair.world.barrier();
  Work all;
  for (int link = 0; link < 100'000; ++link) {
    all = when_all(last, all);
    std::ignore = pair.world.room();
  }
  pair.peer.barrier();
  CHECK(!code_of(all));
  CHECK(!code_of(pair.world.room()));
}

TEST_CASE("a reduction that throws anything at all fails its call") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    const auto throwing = Reduction::custom<std::int64_t>([](std::int64_t, std::int64_t) -> std::int64_t { throw 7; });
    pair.peer.all_reduce(filled(2), {.op = throwing});
    CHECK(code_of(pair.world.all_reduce(filled(1), {.op = throwing})) == errc::aborted);
  });
}

TEST_CASE("a rank outside a new group hears so on its own executor") {
  const Pair pair;
  std::thread::id thread;
  pair.world.new_group({1}).async_wait([&](const std::exception_ptr&, const Group& group) {
    CHECK(!group);
    thread = std::this_thread::get_id();
  });
  pair.run();
  CHECK(thread == std::this_thread::get_id());
}

TEST_CASE("a batch takes the calls that learn their sizes") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    Batch batch = pair.world.batch();
    const Async<std::vector<int>> objects = batch.all_gather_object(10);
    const Async<Message<Tensor>> message = batch.recv_tensor(1);
    const Work all = batch.submit();
    pair.peer.all_gather_object(11);
    pair.peer.send(filled(5, 3), 0);
    all.wait();
    CHECK(objects.wait() == std::vector{10, 11});
    CHECK(message.wait().value.to_vector<std::int64_t>() == Values(3, 5));
  });
}

TEST_CASE("a rank may leave as soon as its call has finished") {
  on_each_setup([](const InitOptions& options) {
    const auto rank = [](const InitOptions& own) {
      asio::io_context loop;
      const Group world = init(loop.get_executor(), own).wait();
      const Group rest = world.new_group({1, 2}).wait();
      CHECK(holds(broadcast(filled(7 + world.rank(), large), 0, world), 7));
      if (world.rank() == 0) return;
      CHECK(code_of(world.barrier()) == errc::peer_lost);
      CHECK(world.error().value().ranks() == std::vector{0});
      CHECK(holds(all_reduce(filled(world.rank(), large), rest), 3));
    };
    on_threads(3, rank, options);
  });
}

TEST_CASE("waiting for a batch's call before it is submitted is refused") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    Batch batch = pair.world.batch();
    const std::vector tensors{filled(1), filled(1), filled(1)};
    const Work single = batch.all_reduce(tensors[0]);
    const std::array staged{single, when_all(when_all(single)), batch.all_reduce_coalesced(std::span(tensors).last(2))};
    for (const Work& work : staged) {
      CHECK(!work.ready());
      REQUIRE(code_of([&] { work.async_wait([](const std::exception_ptr&) {}); }) == errc::invalid_argument);
      CHECK(code_of(work) == errc::invalid_argument);
    }
    CHECK(pair.world.counters().calls == 0);

    const AsyncTensor takes_its_place_first = all_reduce(filled(10), pair.world);
    Batch moved = std::move(batch);
    moved.submit();
    all_reduce(filled(20), pair.peer);
    pair.peer.all_reduce(filled(2));
    pair.peer.all_reduce_coalesced(std::vector{filled(2), filled(2)});
    for (const Work& work : staged) CHECK(!code_of(work));
    for (const Tensor& tensor : tensors) CHECK(holds(tensor, 3));
    CHECK(holds(takes_its_place_first, 30));
  });
}

TEST_CASE("the calls of a batch that is destroyed unsubmitted never start") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    Values memory(4, 1);
    std::vector<Work> members;
    {
      Batch batch = pair.world.batch();
      members = {batch.all_reduce(memory), batch.send(memory, 1), batch.all_reduce_coalesced(std::vector{filled(1)})};
      batch.all_reduce(memory);
    }
    for (const Work& member : members) CHECK(code_of(member) == errc::aborted);
    all_reduce(filled(20), pair.peer);
    CHECK(holds(all_reduce(filled(10), pair.world), 30));
    CHECK(memory == Values(4, 1));
    CHECK(!code_of(pair.world.close()));
  });
}

}  // namespace
}  // namespace tutti::test
