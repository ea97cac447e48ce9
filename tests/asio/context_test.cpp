// A world and its io_context: who drives it, what keeps it running, and which of the two may end first.

#include "asio/chosen_asio.hpp"

#include <atomic>

#include "support/entries.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

/// Elements enough for an operation to take many passes.
constexpr std::int64_t large = 1 << 18;

void on_several_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

TEST_CASE("ready() alone makes progress, and notices a deadline") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    const AsyncTensor sum = all_reduce(filled(1, large), pair.world);
    CHECK(!sum.ready());
    all_reduce(filled(2, large), pair.peer);
    REQUIRE(eventually([&] { return sum.ready(); }));
    CHECK(holds(sum, 3));

    const Work absent = pair.world.barrier({.timeout = 5ms});
    REQUIRE(eventually([&] { return absent.ready(); }));
    CHECK(code_of(absent) == errc::timeout);
  });
}

TEST_CASE("wait() works inside a handler, while the loop sleeps on the same world") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    const AsyncTensor sum = all_reduce(filled(1, large), pair.world);
    asio::steady_timer timer(*pair.loop, 2ms);
    bool is_right = false;
    timer.async_wait([&](std::error_code) {
      const std::jthread late([&] {
        std::this_thread::sleep_for(2ms);
        all_reduce(filled(2, large), pair.peer);
      });
      is_right = holds(sum.wait(), 3);
    });
    pair.run();
    CHECK(is_right);
  });
}

TEST_CASE("several threads can wait at once, for one operation and for their own") {
  on_each_setup([](const InitOptions& options) {
    constexpr int waiters = 4;
    constexpr int rounds = 25;
    const Pair pair(options);
    const AsyncTensor shared = all_reduce(filled(1, large), pair.world);
    on_several_threads(waiters + 1, [&](int index) {
      if (index < waiters) {
        CHECK(holds(shared.wait(), 3));
        const ReduceOptions own{.key = static_cast<std::uint64_t>(index) + 1};
        for (int round = 0; round < rounds; ++round) {
          CHECK(holds(all_reduce(filled(round), pair.world, own), round + index));
        }
        return;
      }
      std::this_thread::sleep_for(2ms);
      all_reduce(filled(2, large), pair.peer);
      for (int call = 0; call < rounds * waiters; ++call) {
        if (call % 7 == 0) std::this_thread::sleep_for(300us);  // Long enough for the waiters to fall asleep.
        all_reduce(filled(call % waiters), pair.peer, {.key = static_cast<std::uint64_t>(call % waiters) + 1});
      }
    });
  });
}

using Strand = asio::strand<asio::io_context::executor_type>;

/// `*unguarded` is shared with the other coroutines of `strand`.
asio::awaitable<void> sum_on_strand(Group world, Group peer, std::uint64_t key, Strand strand, int* unguarded) {
  for (int round = 0; round < 20; ++round) {
    const AsyncTensor pending = all_reduce(filled(round), world, {.key = key});
    all_reduce(filled(1), peer, {.key = key});
    const Tensor sum = co_await pending;
    CHECK(strand.running_in_this_thread());
    if (holds(sum, round + 1)) ++*unguarded;
  }
}

TEST_CASE("coroutines keep to their strands on a context that several threads run") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    std::array<int, 3> right{};
    std::uint64_t key = 0;
    for (int& count : right) {
      const Strand strand = asio::make_strand(*pair.loop);
      for (int i = 0; i < 4; ++i) spawn(strand, sum_on_strand(pair.world, pair.peer, ++key, strand, &count));
    }
    on_several_threads(3, [&](int) { pair.loop->run(); });
    for (const int count : right) CHECK(count == 4 * 20);
  });
}

TEST_CASE("a world on a strand runs its handlers there") {
  on_each_setup([](const InitOptions& options) {
    asio::io_context loop;
    const Strand strand = asio::make_strand(loop);
    const Pair pair(options, strand);
    int on_strand = 0;
    for (int call = 0; call < 100; ++call) {
      pair.world.all_reduce(filled(1)).async_wait([&](const std::exception_ptr& error) {
        if (!error && strand.running_in_this_thread()) ++on_strand;
      });
    }
    on_several_threads(4, [&](int index) {
      if (index > 0) loop.run();
      for (int call = 0; index == 0 && call < 100; ++call) pair.peer.all_reduce(filled(1));
    });
    CHECK(on_strand == 100);
  });
}

TEST_CASE("pending work keeps run() going, and an idle group does not") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    pair.run();
    for (int round = 0; round < 3; ++round) {
      const Tensor tensor = filled(1);
      const Work work = pair.world.all_reduce(tensor);
      pair.loop->restart();
      pair.loop->run_for(3ms);
      CHECK(!pair.loop->stopped());
      pair.peer.all_reduce(filled(2));
      if (round == 1) work.wait();  // Behind the back of the sleeping loop.
      pair.run();
      CHECK(pair.world.counters().pending == 0);
      CHECK(holds(tensor, 3));
    }
  });
}

TEST_CASE("blocking waits before run() do not stop the context") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    pair.peer.barrier();
    pair.world.barrier().wait();
    CHECK(!pair.loop->stopped());
  });
}

asio::awaitable<void> hold_while_waiting(Group world, std::shared_ptr<int> resumed) {
  std::vector<std::int64_t> in_the_frame(large, 1);
  co_await failure_of(world.all_reduce(in_the_frame));
  ++*resumed;
}

TEST_CASE("destroying the context aborts what is pending, and destroys its handlers without running them") {
  on_each_setup([](const InitOptions& options) {
    for (const int handlers_run : {0, 1, 3, 10, 30}) {
      CAPTURE(handlers_run);
      Pair pair(options);
      const auto calls = std::make_shared<int>(0);
      pair.world.barrier({.key = 1}).async_wait([calls](const std::exception_ptr&) { ++*calls; });
      spawn(pair.loop->get_executor(), hold_while_waiting(std::exchange(pair.world, {}), calls));
      const Work theirs = pair.peer.barrier({.key = 2});
      for (int count = 0; count < handlers_run; ++count) pair.loop->poll_one();
      pair.loop.reset();
      CHECK(*calls == 0);
      CHECK(calls.use_count() == 1);
      CHECK(code_of(theirs) == errc::aborted);
    }
  });
}

TEST_CASE("the context may be destroyed while data is moving") {
  on_each_setup([](const InitOptions& options) {
    for (const auto delay : {0us, 300us, 3000us}) {
      Pair pair(options);
      std::vector<std::int64_t> borrowed(4 * large, 1);
      const AsyncTensor theirs = all_reduce(filled(2, 4 * large), pair.peer);
      const Work mine = pair.world.all_reduce(borrowed);
      pair.loop->run_for(delay);
      pair.loop.reset();
      CHECK(mine.ready());
      std::ranges::fill(borrowed, -1);
      CHECK((code_of(theirs) == errc::aborted || holds(theirs, 3)));
      CHECK(holds(Tensor::borrow(borrowed), -1));
    }
  });
}

TEST_CASE("handles outlive the context") {
  on_each_setup([](const InitOptions& options) {
    Pair pair(options);
    const auto [idle, peer_idle] = pair.new_group();
    all_reduce(filled(2), pair.peer);
    const AsyncTensor finished = all_reduce(filled(1), pair.world);
    finished.wait();
    const AsyncTensor pending = all_reduce(filled(1), pair.world);
    const AsyncTensor chained = all_reduce(pending, pair.world);
    const Work room = pair.world.room();
    Batch batch = pair.world.batch();
    batch.barrier();
    pair.loop.reset();

    CHECK(holds(finished, 3));
    CHECK(code_of(pending) == errc::aborted);
    CHECK(code_of(chained) == errc::aborted);
    CHECK(code_of(batch.submit()) == errc::aborted);
    CHECK(code_of(pair.world.barrier()) == errc::aborted);
    CHECK(code_of(idle.barrier()) == errc::invalid_argument);
    CHECK(code_of(peer_idle.barrier()) == errc::peer_lost);
    CHECK(pair.world.counters().pending == 0);
    CHECK(!code_of(pair.world.close()));

    asio::io_context other;
    std::error_code code;
    pending.work().async_wait(
        asio::bind_executor(other, [&](const std::exception_ptr& error) { code = code_of(error); }));
    other.run();
    CHECK(code == errc::aborted);
  });
}

TEST_CASE("executor() may be asked on one thread while another destroys the context") {
  on_each_setup([](const InitOptions& options) {
    Pair pair(options);
    const asio::any_io_executor own = pair.loop->get_executor();
    const asio::any_io_executor system = asio::system_executor();
    std::atomic<bool> has_asked = false;
    const std::jthread asker([&] {
      asio::any_io_executor given;
      do {
        given = pair.world.executor();
        has_asked = true;
      } while (given == own);
      CHECK(given == system);
    });
    REQUIRE(eventually([&] { return has_asked.load(); }));
    pair.loop.reset();
  });
}

TEST_CASE("the context may be destroyed during init") {
  on_each_setup([](const InitOptions& options) {
    for (const int rank : {0, 1}) {
      for (const auto delay : {0ms, 2ms}) {
        const PairAddress pair_address;
        auto loop = std::make_unique<asio::io_context>();
        const Async<Group> joining = init(loop->get_executor(), pair_address.place(rank, options));
        const auto calls = std::make_shared<int>(0);
        joining.async_wait([calls](const std::exception_ptr&, const Group&) { ++*calls; });
        loop->run_for(delay);
        loop.reset();
        CHECK(code_of(joining) == errc::aborted);
        CHECK(*calls == 0);
        CHECK(calls.use_count() == 1);
      }
    }
  });
}

TEST_CASE("close() gives back every descriptor and thread, though handles and the context remain") {
  on_each_setup([](const InitOptions& options) {
    asio::io_context loop;
    const asio::steady_timer opens_the_reactor(loop);
    std::jthread([] {}).join();  // A sanitizer starts a thread of its own along with the first.
    const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
    const std::ptrdiff_t threads = entries_in("/proc/self/task");

    const PairAddress pair_address;
    const std::array joining{init(loop.get_executor(), pair_address.place(0, options)),
                             init(loop.get_executor(), pair_address.place(1, options))};
    loop.run();
    CHECK(entries_in("/proc/self/fd") > descriptors);
    std::vector<Work> kept;
    for (const Async<Group>& rank : joining) {
      kept.push_back(rank.wait().all_reduce(filled(1, large)));
      kept.push_back(rank.wait().close());
    }
    loop.restart();
    loop.run();
    CHECK(!code_of(when_all(kept)));
    CHECK(eventually([&] { return entries_in("/proc/self/fd") == descriptors; }));
    CHECK(eventually([&] { return entries_in("/proc/self/task") <= threads; }));
  });
}

}  // namespace
}  // namespace tutti::test
