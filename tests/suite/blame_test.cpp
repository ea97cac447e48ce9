// Whom errors and hooks name, and what they say.
#include <algorithm>
#include <fstream>
#include <thread>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

std::string place(int line) { return fmt::format("blame_test.cpp:{}", line); }

/// The sizes to test. Over TCP, the second is large enough for most of its ranks not to be neighbours.
constexpr std::array world_sizes{4, 11};

TEST_CASE("a mismatch shows each side's ranks, call, file and line, and blames the minority") {
  for (const int size : world_sizes) {
    in_world(size, [](Group world) -> Task {
      const int odd = world.size() - 1;
      for (const std::uint64_t key : std::array<std::uint64_t, 2>{0, 7}) {
        const Group group = co_await world.split(0);
        const Tensor tensor = sample(0, {6});
        const auto common = [&] { return group.all_reduce(tensor, {.key = key}); };
        const auto other = [&] { return group.all_reduce(tensor, {.op = ReduceOp::max, .key = key}); };
        const int line = __LINE__;
        // Every other rank has made its call before the odd one does.
        Work work = world.rank() == odd ? Work() : common();
        co_await world.barrier();
        if (world.rank() == odd) work = other();
        const std::string ending = co_await ending_of(work);
        CHECK_SAYS(ending, fmt::format("mismatch {{{}}}: the ranks disagree on the reduction: ranks 0, 1, 2", odd),
                   "called all_reduce(i32, 6 elements, sum) at ", place(line - 2) + ", but");
        CHECK_SAYS(ending, "", fmt::format("rank {} called all_reduce(i32, 6 elements, max) at ", odd),
                   place(line - 1));
      }
    });
  }
}

TEST_CASE("calls in which every rank only waits are a mismatch, long before the deadline") {
  in_world(2, [](Group world) -> Task {
    const Work work = world.broadcast(sample(0, {100'000}), 1 - world.rank(), {.timeout = 1h});
    CHECK_SAYS(co_await ending_of(work), "mismatch {0, 1}: the ranks disagree on the root");
  });
}

TEST_CASE("a timeout names the ranks that never called, and says what they last did while they compute") {
  for (const int size : world_sizes) {
    const SharedCount failed;
    in_world(size, [&](Group world) -> Task {
      const Group group = co_await world.split(0, 0, {.name = "workers"});
      co_await group.barrier();
      const int line = __LINE__;
      if (world.rank() == 1 || world.rank() == 3) {
        failed.wait_for(world.size() - 2);
        co_return;
      }
      const std::string ending = co_await ending_of(group.all_reduce(sample(0, {3}), {.timeout = 1s}));
      failed.add();
      CHECK_SAYS(ending, "timeout {1, 3}: all_reduce(i32, 3 elements, sum) at ", place(line + 5));
      CHECK_SAYS(ending, "", "ranks 1, 3 never made the matching call");
      CHECK_SAYS(ending, "", "rank 3 last finished barrier at ", place(line - 1) + " in 'workers'");
    });
  }
}

TEST_CASE("a timeout names the rank whose input never came") {
  in_world(3, [](Group world) -> Task {
    const Group group = co_await world.split(0);
    const Group pair = co_await world.split(world.rank() == 0 ? no_color : 0);
    const Tensor tensor = sample(0, {3});
    const AsyncTensor input = world.rank() == 2 ? all_reduce(tensor, pair) : AsyncTensor(Work(), tensor);
    CHECK_SAYS(co_await ending_of(all_reduce(input, group, {.timeout = 1s}).work()), "timeout {2}", "input never");
    co_await world.barrier();
    if (world.rank() == 1) co_await all_reduce(tensor, pair);
    co_await input;
  });
}

TEST_CASE("a group does not wait for a member whose split has failed") {
  const SharedCount sent;
  const SharedCount opened;
  in_world(2, [&](Group world) -> Task {
    const Group parent = co_await world.split(0, 0, {.name = "parent"});
    if (world.rank() == 0) {
      sent.wait_for(1);
      const Group child = co_await parent.split(0);
      opened.add();
      CHECK_SAYS(co_await ending_of(child.barrier()), "aborted", "rank 1 of 'parent' failed in the split", "too late");
      const Group alone = co_await child.shrink();
      CHECK(alone.size() == 1);
    } else {
      const Async<Group> child = parent.split(0);
      CHECK_FALSE(child.ready());
      sent.add();
      opened.wait_for(1);
      parent.abort("too late");
      CHECK_SAYS(co_await ending_of(child.work()), "aborted");
    }
    co_await world.barrier();
  });
}

void check_monitored_barrier(const std::vector<int>& absent, std::string_view expected) {
  in_world(5, [&](Group world) -> Task {
    const Group group = co_await world.split(world.rank() == 2 ? no_color : 0, -world.rank());
    if (group && std::ranges::count(absent, group.rank()) == 0) {
      const Timeout limit = absent.empty() ? 1min : 1s;
      CHECK_SAYS(co_await ending_of(group.monitored_barrier({.timeout = limit})), expected);
    }
    co_await world.barrier();
  });
}

TEST_CASE("every rank in a monitored barrier learns exactly who is absent") {
  check_monitored_barrier({}, "success");
  check_monitored_barrier({1, 3}, "timeout {1, 3}: monitored_barrier at ");
  check_monitored_barrier({0}, "timeout {0}");
}

TEST_CASE("a monitored barrier waits for all that can come, and then names all that have left") {
  in_world(4, [](Group world) -> Task {
    const Group group = co_await world.split(0);
    co_await world.barrier();
    if (world.rank() == 3) co_await pause_for(50ms);
    if (world.rank() % 2 == 1) co_await group.close();
    if (world.rank() % 2 == 0) CHECK_SAYS(co_await ending_of(group.monitored_barrier()), "peer_lost {1, 3}");
  });
}

TEST_CASE("a monitored barrier does not match a plain one") {
  in_world(2, [](Group world) -> Task {
    const Work work = world.rank() == 0 ? world.monitored_barrier() : world.barrier();
    CHECK_SAYS(co_await ending_of(work), "mismatch", "rank 0 called monitored_barrier", "rank 1 called barrier");
  });
}

TEST_CASE("a stall is reported once, before the deadline, and the call goes on") {
  in_world(3, [](Group world) -> Task {
    const Group group = co_await world.split(0);
    CHECK_REFUSED(invalid_argument, "after", group.on_stall([](const Stall&) {}, -1s));
    std::vector<Stall> stalls;
    if (world.rank() == 0) group.on_stall([&](const Stall& stall) { stalls.push_back(stall); }, 20ms);
    Work work = world.rank() == 1 ? group.barrier() : Work();
    co_await world.barrier();
    if (world.rank() == 0) {
      const int line = __LINE__;
      work = group.barrier();
      const auto has_stalled = [&] { return !stalls.empty(); };
      const bool is_reported = co_await comes_true(has_stalled);
      REQUIRE(is_reported);
      CHECK(stalls[0].ranks == std::vector{2});
      CHECK(stalls[0].site.line == line + 1);
      CHECK(stalls[0].waited >= 19ms);
      CHECK_SAYS(stalls[0].message, "barrier at ", "rank 2 never made the matching call; rank 2 ");
      co_await pause_for(50ms);
    }
    co_await world.barrier();
    if (world.rank() == 2) work = group.barrier();
    co_await work;
    CHECK(stalls.size() == (world.rank() == 0 ? 1 : 0));
    CHECK(group.counters().stalls == stalls.size());
  });
}

TEST_CASE("a failure is logged, counted, and written as a trace by a rank that is computing") {
  const Scratch folder;
  const auto program = [&](Group world) -> Task {
    std::vector<LogRecord> log;
    world.on_log([&](const LogRecord& record) { log.push_back(record); });
    const Group group = co_await world.split(0, 0, {.name = "pair"});
    const std::string own_file = world.dump_trace();
    std::remove(own_file.c_str());
    co_await world.barrier();
    if (world.rank() == 0) {
      CHECK_SAYS(co_await ending_of(group.barrier({.timeout = 50ms})), "timeout {1}");
      CHECK(group.counters().failed_calls == 1);
    }
    // It blocks its loop, so only another thread can write the file.
    for (int tries = 0; tries < 30'000 && !std::ifstream(own_file); ++tries) std::this_thread::sleep_for(1ms);
    std::string first_line;
    std::getline(std::ifstream(own_file), first_line);
    CHECK_SAYS(first_line, R"({"format":"tutti-trace","version":1,)", R"("code":"timeout","ranks":[1])");

    const auto has_logged = [&] { return group.error() && log.size() == 2; };
    const bool is_logged = co_await comes_true(has_logged);
    REQUIRE(is_logged);
    std::ranges::sort(log, {}, &LogRecord::level);
    CHECK(log[0].message == "wrote the trace " + own_file);
    CHECK(log[1].level == LogLevel::error);
    CHECK(log[1].group == "pair");
    CHECK_SAYS(log[1].message, "barrier at ", "rank 1 never made");
    world.on_log(nullptr);
  };
  in_world(2, program, {.trace_dir = folder.path()});
}

TEST_CASE("the flight recorder keeps the latest calls and every pending one" * doctest::test_suite("once")) {
  const auto program = [](Group world) -> Task {
    const Work pending = world.recv(sample(0, {1}), 0, {.tag = -5}).work();
    for (int count = 1; count <= 5; ++count) co_await world.all_reduce(sample(0, {count}));
    const std::string trace = world.trace();
    CHECK_SAYS(trace, "{", R"("calls_dropped":2,)", R"("calls_made":5)");
    CHECK_SAYS(trace, "{", R"x("call":"all_reduce(i32, 3 elements, sum)")x", R"("state":"pending")");
    CHECK_FALSE(says(trace, "", "2 elements"));
    CHECK_REFUSED(invalid_argument, "TUTTI_TRACE_DIR", world.dump_trace());
    CHECK_REFUSED(invalid_argument, "/dev/null/x", world.dump_trace("/dev/null/x"));
    co_await world.send(sample(0, {1}), 0, {.tag = -5});
    co_await pending;
  };
  in_world(1, program, {.trace_calls = 3});
  CHECK_THROWS_WITH(in_world(1, program, {.trace_calls = -1}), doctest::Contains("trace_calls=-1"));
}

}  // namespace
}  // namespace tutti::test
