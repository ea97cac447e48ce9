// An executor that has no memory for a handler delays a wake-up, and does not lose it.

#include "asio/chosen_asio.hpp"

#include <atomic>
#include <coroutine>

namespace tutti::test {
namespace {

/// Stands in for an executor that is short of memory: every other post to it fails.
template <class Inner>
struct Unreliable {
  template <class Property>
  [[nodiscard]] auto query(Property property) const -> decltype(asio::query(std::declval<const Inner&>(), property)) {
    return asio::query(inner, property);
  }

  template <class Property>
  [[nodiscard]] auto require(Property property) const
      -> Unreliable<std::decay_t<decltype(asio::require(std::declval<const Inner&>(), property))>> {
    return {asio::require(inner, property), posts};
  }

  template <class Function>
  void execute(Function&& function) const {
    const bool is_post = asio::query(inner, asio::execution::blocking) == asio::execution::blocking_t::never;
    if (is_post && ++*posts % 2 == 1) throw std::bad_alloc();
    is_post ? asio::post(inner, std::forward<Function>(function))
            : asio::dispatch(inner, std::forward<Function>(function));
  }

  bool operator==(const Unreliable&) const = default;

  Inner inner;
  std::atomic<int>* posts;
};

/// A coroutine that is not Asio's, and that nobody awaits.
struct Unawaited {
  struct promise_type {
    static Unawaited get_return_object() noexcept { return {}; }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    static void unhandled_exception() noexcept { std::terminate(); }
  };
};

Unawaited sum_and_close(Group world, AsyncTensor sum, bool* is_right) {
  const Tensor result = co_await sum;
  co_await world.close();
  *is_right = holds(result, 3);
}

TEST_CASE("calls finish on an executor that fails every other post") {
  on_each_setup([](const InitOptions& options) {
    constexpr std::int64_t count = 1 << 18;
    std::atomic<int> posts = 0;
    asio::io_context loop;
    const Pair pair(options, Unreliable<asio::io_context::executor_type>{loop.get_executor(), &posts});
    loop.run();
    bool is_right = false;
    sum_and_close(pair.world, all_reduce(filled(1, count), pair.world), &is_right);
    all_reduce(filled(2, count), pair.peer);
    loop.restart();
    loop.run();
    CHECK(is_right);
    CHECK(posts >= 4);
  });
}

}  // namespace
}  // namespace tutti::test
