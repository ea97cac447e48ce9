// One program with standalone Asio, Boost.Asio, and this file, which is compiled with neither.

#include <doctest/doctest.h>

#include <future>
#include <thread>

#include "asio/mixed/side.hpp"

namespace tutti::test {
namespace {

/// What a handler was given, and where it ran.
struct Delivery {
  std::int64_t value = 0;
  std::thread::id thread;
};

class Receiver {
 public:
  Side::Handler handler() {
    return [promise = promise_](const std::exception_ptr& error, const Tensor& result) {
      if (error) return promise->set_exception(error);
      promise->set_value({result.span<const std::int64_t>()[0], std::this_thread::get_id()});
    };
  }
  /// Blocks until the handler has run.
  Delivery get() { return future_.get(); }

 private:
  std::shared_ptr<std::promise<Delivery>> promise_ = std::make_shared<std::promise<Delivery>>();
  std::future<Delivery> future_ = promise_->get_future();
};

AsyncTensor sum(std::int64_t value, const Group& group) {
  const Tensor tensor = Tensor::empty({1}, DType::i64);
  tensor.span<std::int64_t>()[0] = value;
  return all_reduce(tensor, group);
}

/// A world of two ranks, one on each Asio.
struct MixedWorld {
  explicit MixedWorld(bool is_boost_first) {
    if (is_boost_first) std::swap(side, other_side);
    const Async<Group> joining = side->join({.rank = 0, .world_size = 2, .backend = "native", .store = &store});
    const Async<Group> other_joining =
        other_side->join({.rank = 1, .world_size = 2, .backend = "native", .store = &store});
    world = joining.wait();
    other_world = other_joining.wait();
  }

  /// Runs `side` on this thread and `other_side` on another, until neither has work. Returns that other thread.
  std::thread::id run() const {  // NOLINT(modernize-use-nodiscard): only some tests ask.
    const std::jthread other([this] { other_side->run(); });
    side->run();
    return other.get_id();
  }

  Store store = Store::in_memory(no_loop);
  std::unique_ptr<Side> side = make_standalone_side();
  std::unique_ptr<Side> other_side = make_boost_side();
  Group world;
  Group other_world;
};

void in_both_orders(const std::function<void(MixedWorld&)>& test) {
  for (const bool is_boost_first : {false, true}) {
    CAPTURE(is_boost_first);
    MixedWorld mixed(is_boost_first);
    test(mixed);
  }
}

TEST_CASE("each rank's handlers run on its own Asio's context") {
  in_both_orders([](const MixedWorld& mixed) {
    CHECK(mixed.side->is_executor_of(mixed.world));
    Receiver here;
    Receiver there;
    mixed.side->async_wait(sum(1, mixed.world), here.handler());
    mixed.other_side->await(sum(2, mixed.other_world), there.handler());
    const std::thread::id other_thread = mixed.run();
    const Delivery first = here.get();
    const Delivery second = there.get();
    CHECK(first.value == 3);
    CHECK(second.value == 3);
    CHECK(first.thread == std::this_thread::get_id());
    CHECK(second.thread == other_thread);
  });
}

TEST_CASE("a coroutine of one Asio awaits a handle of the other's world, and resumes on its own context") {
  in_both_orders([](const MixedWorld& mixed) {
    Receiver receiver;
    mixed.other_side->await(sum(1, mixed.world), receiver.handler());
    sum(2, mixed.other_world);
    const std::thread::id other_thread = mixed.run();
    const Delivery delivery = receiver.get();
    CHECK(delivery.value == 3);
    CHECK(delivery.thread == other_thread);
  });
}

TEST_CASE("to one Asio, the other's world is on the system executor") {
  in_both_orders([](const MixedWorld& mixed) {
    CHECK(mixed.other_side->sees_system_executor(mixed.world));
    CHECK(!mixed.side->sees_system_executor(mixed.world));
    Receiver receiver;
    const AsyncTensor pending = sum(1, mixed.world);
    mixed.other_side->async_wait(pending, receiver.handler());
    when_all(pending, sum(2, mixed.other_world)).wait();
    const Delivery delivery = receiver.get();  // Though neither context runs.
    CHECK(delivery.value == 3);
    CHECK(delivery.thread != std::this_thread::get_id());
  });
}

TEST_CASE("the end of one Asio's context fails a wait in the other's") {
  in_both_orders([](MixedWorld& mixed) {
    Receiver receiver;
    mixed.other_side->await(sum(1, mixed.world), receiver.handler());
    mixed.side.reset();
    mixed.other_side->run();
    CHECK_THROWS_AS(receiver.get(), Error);
  });
}

}  // namespace
}  // namespace tutti::test
