// Taking results without Asio: `is_done`, `wait_for` and `on_complete`, and worlds and stores that have no loop.
#include <future>
#include <set>

#include "support/entries.hpp"
#include "support/outcome.hpp"
#include "support/pair.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

/// Both ranks of a world in which neither has a loop.
struct LooplessPair {
  explicit LooplessPair(InitOptions options = {}) {
    const Store store = Store::in_memory(no_loop);
    options.store = &store;
    options.world_size = 2;
    options.rank = 0;
    const Async<Group> joining = init(no_loop, options);
    options.rank = 1;
    peer = init(no_loop, options).wait();
    world = joining.wait();
  }

  Group world;
  Group peer;
};

/// What `on_complete` gives for `work`, once it does.
std::future<std::error_code> code_by_callback(const Work& work) {
  std::promise<std::error_code> promise;
  std::future<std::error_code> code = promise.get_future();
  work.on_complete(
      [told = std::move(promise)](const std::exception_ptr& error) mutable { told.set_value(code_of(error)); });
  return code;
}

TEST_CASE("is_done does none of the work that ready does") {
  const Pair pair;
  const Work work = pair.world.barrier();
  pair.peer.barrier().wait();  // All that the call needs has come.
  CHECK_FALSE(work.is_done());
  CHECK(eventually([&] { return work.ready(); }));
  CHECK(work.is_done());
  CHECK(Work().is_done());
}

TEST_CASE("wait_for gives up, and leaves the operation as it was") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    std::array<std::int64_t, 2> values{1, 1};
    const Work work = pair.world.all_reduce(values);
    const auto start = std::chrono::steady_clock::now();
    CHECK_FALSE(work.wait_for(20ms));
    CHECK(std::chrono::steady_clock::now() - start >= 20ms);
    for (const double seconds : {0.0, -1.0, 1e-12, std::nan("")}) {
      CHECK_FALSE(work.wait_for(std::chrono::duration<double>(seconds)));
    }
    const Work theirs = pair.peer.all_reduce(filled(2, 2));
    CHECK(work.wait_for(std::chrono::hours::max()));
    CHECK(values == std::array<std::int64_t, 2>{3, 3});
    CHECK(work.wait_for(0s));
    CHECK_FALSE(pair.world.error());
  });
}

TEST_CASE("wait_for says that a call has failed by returning, and refuses one that cannot start") {
  const Pair pair;
  const Work late = pair.world.recv(filled(0), 1, {.timeout = 1ms}).work();
  CHECK(late.wait_for(1min));
  CHECK(code_of(late) == errc::timeout);
  Batch batch = pair.world.batch();
  CHECK_REFUSED(invalid_argument, "not been submitted", batch.barrier().wait_for(1s));
  CHECK_REFUSED(invalid_argument, "not been submitted", code_by_callback(batch.barrier()));
}

TEST_CASE("on_complete runs once, on the group's executor, and never inside the call") {
  const Pair pair;
  const Async<Received> received = pair.world.recv(filled(0), 1);
  std::vector<std::int64_t> counts;
  const auto note = [&](const std::exception_ptr& error, Received message) {
    CHECK(pair.loop->get_executor().running_in_this_thread());
    counts.push_back(error ? -1 : message.count);
  };
  received.on_complete(note);
  pair.peer.send(filled(5, 3), 0);
  received.wait();
  received.on_complete(note);
  pair.world.recv(filled(0), 1, {.timeout = 1ms}).on_complete(note);
  CHECK(counts.empty());
  pair.run();
  CHECK(counts == std::vector<std::int64_t>{3, 3, -1});
}

TEST_CASE("a world with no loop moves its data while nobody waits, and a callback counts as a handle") {
  on_each_setup([](const InitOptions& options) {
    const LooplessPair pair(options);
    for (const std::size_t count : {1U, 300'000U}) {
      std::vector<std::int64_t> ours(count, 1);
      std::future<std::error_code> code = code_by_callback(pair.world.all_reduce(ours));
      const Tensor theirs = filled(2, std::ssize(ours));
      const Work unwatched = pair.peer.all_reduce(theirs);
      CHECK_FALSE(code.get());
      CHECK(eventually([&] { return unwatched.is_done(); }));
      CHECK(holds(Tensor::borrow(ours), 3));
      CHECK(holds(theirs, 3));
    }
    when_all(pair.world.close(), pair.peer.close()).wait();
  });
}

TEST_CASE("a world with no loop takes a call back from a waiter that gives up") {
  const LooplessPair pair;
  const Tensor mine = Tensor::zeros({1'000'000}, DType::f32);
  const Work work = pair.world.all_reduce(mine);
  CHECK(!work.wait_for(20ms));
  pair.peer.all_reduce(Tensor::zeros(mine.shape(), mine.dtype())).wait();
  CHECK(eventually([&] { return work.is_done(); }));
}

TEST_CASE("a world with no loop keeps its deadlines, and runs its hooks") {
  const LooplessPair pair;
  std::promise<std::vector<int>> stalled;
  pair.world.on_stall([&](const Stall& stall) { stalled.set_value(stall.ranks); }, 1ms);
  std::future<std::error_code> code = code_by_callback(pair.world.barrier({.timeout = 1s}));
  CHECK(stalled.get_future().get() == std::vector{1});
  CHECK(code.get() == errc::timeout);
  const Async<Group> shrunk = pair.peer.shrink();
  CHECK(pair.world.shrink().wait().size() == 2);
}

TEST_CASE("a callback with no loop may wait for another call, or throw") {
  const LooplessPair pair;
  std::promise<std::int64_t> sum;
  pair.world.barrier().on_complete([](const std::exception_ptr&) { throw std::runtime_error("as this test intends"); });
  pair.world.barrier().on_complete(
      [&](const std::exception_ptr&) { sum.set_value(all_reduce(filled(1), pair.world).wait().at<std::int64_t>(0)); });
  pair.peer.barrier().wait();
  pair.peer.barrier().wait();
  pair.peer.all_reduce(filled(2)).wait();
  CHECK(sum.get_future().get() == 3);
}

TEST_CASE("a store with no loop finishes a change whose handles have all gone") {
  const Scratch folder;
  const std::string path = folder.path() + "/store";
  const Async<std::string> value = Store::in_file(no_loop, path).get("key");
  std::future<std::error_code> code = code_by_callback(value.work());
  Store::in_file(no_loop, path).set("key", "value");
  CHECK_FALSE(code.get());
  CHECK(value.wait() == "value");
}

TEST_CASE("the callbacks of a store with no loop run in order, on one thread") {
  constexpr std::size_t count = 200;
  const Store store = Store::in_memory(no_loop);
  std::mutex mutex;
  std::vector<std::int64_t> sums;
  std::set<std::thread::id> threads;
  for (std::size_t index = 0; index < count; ++index) {
    store.add("sum", 1).on_complete([&](const std::exception_ptr&, std::int64_t sum) {
      const std::lock_guard lock(mutex);
      sums.push_back(sum);
      threads.insert(std::this_thread::get_id());
    });
    store.check("sum").wait();  // The callback has been posted by now.
  }
  REQUIRE(eventually([&] {
    const std::lock_guard lock(mutex);
    return sums.size() == count;
  }));
  CHECK(threads.size() == 1);
  CHECK(std::ranges::is_sorted(sums));
}

TEST_CASE("dropping a world with no loop does not wait for a hook that is running") {
  const auto has_begun = std::make_shared<std::promise<void>>();
  std::promise<void> is_dropped;
  {
    const Group world = init(no_loop, {.rank = 0, .world_size = 1}).wait();
    world.on_log([has_begun, dropped = is_dropped.get_future().share()](const LogRecord&) {
      has_begun->set_value();
      dropped.wait();
    });
    world.abort();
    has_begun->get_future().wait();
  }
  CHECK(has_begun.use_count() == 2);  // The hook has yet to return.
  is_dropped.set_value();
}

TEST_CASE("worlds and stores with no loop leave no thread or descriptor") {
  const auto in_use = [] { return std::pair(entries_in("/proc/self/task"), entries_in("/proc/self/fd")); };
  const auto before = in_use();
  for (const Progress progress : {Progress::executor, Progress::thread}) {
    const LooplessPair pair({.progress = progress});
    std::future<std::error_code> code = code_by_callback(pair.world.barrier());
    pair.peer.barrier();
    CHECK_FALSE(code.get());
    const Store served = Store::serve(no_loop, "127.0.0.1", 0).wait();
    CHECK_FALSE(code_by_callback(Store::connect(no_loop, "127.0.0.1", served.port()).wait().set("a", "b")).get());
  }
  CHECK(eventually([&] { return in_use().first <= before.first && in_use().second <= before.second; }));
}

}  // namespace
}  // namespace tutti::test
