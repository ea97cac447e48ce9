// Work that must not hold up the loop, wait for the next call, or be cut short by its own deadline.
#include <sys/mman.h>
#include <unistd.h>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/cancellation_signal.hpp>
#include <deque>
#include <filesystem>
#include <fstream>

#include "support/outcome.hpp"
#include "support/pair.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

bool has_been_touched(const std::int64_t* element) {
  const auto address = reinterpret_cast<std::uintptr_t>(element);
  unsigned char state = 0;
  REQUIRE(::mincore(reinterpret_cast<void*>(address - address % ::getpagesize()), 1, &state) == 0);
  return (state & 1U) != 0;
}

TEST_CASE("an input that overlaps its output is copied after the call has returned") {
  on_each_backend([](const InitOptions& options) {
    constexpr std::int64_t count = 2 << 20;
    const Pair pair(options);
    const Tensor ours = Tensor::zeros({count}, DType::i64);  // Its pages do not exist until they are read.
    const Work work = pair.world.all_to_all(ours, ours);
    CHECK_FALSE(has_been_touched(&ours.at<std::int64_t>(count - 1)));
    const Tensor theirs = filled(5, count);
    when_all(work, pair.peer.all_to_all(theirs, theirs)).wait();
    for (const Tensor& result : {ours, theirs}) {
      CHECK(holds(result.narrow(0, 0, count / 2), 0));
      CHECK(holds(result.narrow(0, count / 2, count / 2), 5));
    }
  });
}

TEST_CASE("a failed call's shared tensor is taken from its peers over many passes, and keeps its elements") {
  const Pair pair({.transport = "auto"});
  const auto [group, peer] = pair.new_group();
  const Tensor shared = group.zeros({2 << 20}, DType::i64);
  std::ranges::fill(shared.span<std::int64_t>(), 3);
  const Work work = group.all_reduce(shared);
  group.abort();
  int passes = 0;
  while (!work.ready()) ++passes;
  CHECK(passes >= 8);
  CHECK(code_of(work) == errc::aborted);
  CHECK(holds(shared, 3));
  const Tensor other = pair.peer.zeros({2 << 20}, DType::i64);
  when_all(pair.world.all_reduce(shared), pair.peer.all_reduce(other)).wait();
  CHECK(holds(other, 3));
}

TEST_CASE("nothing tells of a group's failure until its shared tensors are out of its peers' reach") {
  const Pair pair({.transport = "auto"});
  const auto [group, peer] = pair.new_group();
  const Work earlier = group.barrier();
  const Work shared = group.all_reduce(group.zeros({2 << 20}, DType::i64));
  const Work end = group.ended();
  group.abort();
  const Async<Group> theirs = peer.shrink();
  const Work shrunk = group.shrink().work();
  while (!shared.is_done()) {
    REQUIRE_FALSE((earlier.is_done() || end.is_done() || shrunk.is_done()));
    std::ignore = shared.ready();
  }
  CHECK(code_of(earlier) == errc::aborted);
  CHECK_FALSE(code_of(when_all(end, shrunk, theirs)));
}

TEST_CASE("groups that fail together share their traces, and a call fails only once its trace is on disk") {
  constexpr int group_count = 1000;
  const Scratch folder;
  asio::io_context loop;
  const Store store = Store::in_memory(loop.get_executor());
  const Group world =
      init(loop.get_executor(), {.rank = 0, .world_size = 1, .store = &store, .trace_dir = folder.path()}).wait();
  int written = 0;
  world.on_log([&](const LogRecord& record) { written += record.message.starts_with("wrote the trace") ? 1 : 0; });
  std::vector<Group> groups;
  groups.reserve(group_count);
  for (int index = 0; index < group_count; ++index) groups.push_back(world.new_group({0}).wait());
  const Work last = groups.back().recv(filled(0), 0).work();
  for (const Group& group : groups) group.abort(&group == &groups.back() ? "the last" : "");
  CHECK(code_of(last) == errc::aborted);
  std::ifstream file(std::filesystem::directory_iterator(folder.path())->path());
  const std::string trace(std::istreambuf_iterator<char>(file), {});
  CHECK(says(trace, "{", "the last", "\n]}\n"));
  loop.run();
  CHECK(written >= 1);
  CHECK(written < group_count);
}

TEST_CASE("a short send goes at once, though the rank awaits the group's end or a message, or has had a call refused") {
  for (const char* transport : {"auto", "tcp"}) {
    CAPTURE(transport);
    const Pair pair({.transport = transport});
    when_all(pair.world.barrier(), pair.peer.barrier()).wait();
    const Work end = pair.world.ended();
    const Group aborted = pair.world.new_group({0}).wait();
    aborted.abort();
    for (const bool is_receiving : {false, true}) {
      CHECK(aborted.barrier().is_done());
      const Work reply = is_receiving ? pair.world.recv(filled(0), 1).work() : Work();
      const Work sent = pair.world.send(filled(7), 1);
      const Tensor got = filled(0);
      pair.peer.recv(got, 0, {.timeout = 20s}).wait();  // Nothing drives rank 0 meanwhile.
      CHECK(holds(got, 7));
      if (is_receiving) pair.peer.send(got, 0).wait();
      when_all(sent, reply).wait();
    }
  }
}

TEST_CASE("a receive that has matched finishes, though its deadline passes meanwhile") {
  for (const char* transport : {"auto", "tcp"}) {
    CAPTURE(transport);
    const Pair pair({.transport = transport});
    const Work sent = pair.peer.send(filled(9, 4 << 20), 0);
    when_all(pair.world.barrier(), pair.peer.barrier()).wait();  // The send has been announced by now.
    const Tensor got = filled(0, 4 << 20);
    CHECK_SAYS(outcome_of([&] { pair.world.recv(got, 1, {.timeout = 1us}).wait(); }), "success");
    CHECK(holds(got, 9));
  }
}

TEST_CASE("a receive that has matched, and then stands still, times out") {
  const Pair pair;
  const Work sent = pair.world.send(filled(9, 4 << 20), 1);
  when_all(pair.world.barrier(), pair.peer.barrier()).wait();
  const Work received = pair.peer.recv(filled(0, 4 << 20), 0, {.timeout = 1ms}).work();
  CHECK_SAYS(outcome_of([&] { received.wait(); }), "timeout {0}");
}

TEST_CASE("a close message does not overtake a full ring of messages") {
  constexpr int count = 3500;
  const Pair pair({.transport = "auto"});
  const auto [group, peer] = pair.new_group();
  std::vector<Work> sent;
  sent.reserve(count);
  for (int tag = 0; tag < count; ++tag) sent.push_back(peer.send(filled(tag, 1), 0, {.tag = tag}));
  // With a smaller ring, some must wait for the receiver.
  const auto have_gone = [&] { return sent.back().ready(); };
  for (int tries = 0; tries < 100'000 && !have_gone(); ++tries) std::this_thread::yield();
  const Work closed = peer.close();
  std::this_thread::sleep_for(20ms);  // The close message is then likely to be here first, but need not be.
  const Tensor got = filled(0, 1);
  CHECK_SAYS(outcome_of([&] { group.recv(got, 1, {.tag = count - 1}).wait(); }), "success");
  CHECK(holds(got, count - 1));
}

TEST_CASE("waits on one handle can be cancelled in any order, and the rest finish in theirs") {
  const Pair pair;
  const Work work = pair.world.barrier();
  std::deque<asio::cancellation_signal> signals(8);
  std::vector<int> ended;
  for (int index = 0; index < 8; ++index) {
    work.async_wait(asio::bind_cancellation_slot(signals[index].slot(), [&, index](const std::exception_ptr& error) {
      ended.push_back(error ? -index - 1 : index);
    }));
  }
  for (const int index : {0, 7, 3, 3, 4, 1}) signals[index].emit(asio::cancellation_type::total);
  pair.peer.barrier();
  pair.run();
  CHECK(ended == std::vector{-1, -8, -4, -5, -2, 2, 5, 6});
}

}  // namespace
}  // namespace tutti::test
