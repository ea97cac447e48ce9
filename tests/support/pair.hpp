#pragma once

// For tests that must decide exactly when the other rank makes its call.

// First, since Tutti turns on Asio 1.22's coroutines for clang.
#include "support/ranks.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <thread>

namespace tutti::test {

/// A private file through which two ranks start a world.
class PairAddress {
 public:
  /// `options`, completed for `rank`.
  [[nodiscard]] InitOptions place(int rank, InitOptions options = {}) const {
    options.init_method = address_;
    options.rank = rank;
    options.world_size = 2;
    if (options.backend.empty()) options.backend = "native";
    if (!options.timeout.limit()) options.timeout = std::chrono::minutes(1);
    return options;
  }

 private:
  Scratch scratch_;
  std::string address_ = "file://" + scratch_.path();
};

/// Both ranks of a world, for one thread to use. `world` is rank 0, and is under test. `peer` has `Progress::thread`,
/// so a call on it needs no more attention.
struct Pair {
  /// `world` is on `executor`, or by default on `loop`.
  explicit Pair(InitOptions options = {}, const asio::any_io_executor& executor = {}) {
    const Async<Group> joining = init(executor ? executor : loop->get_executor(), pair_address.place(0, options));
    options.progress = Progress::thread;
    const Async<Group> peer_joining = init(peer_loop.get_executor(), pair_address.place(1, options));
    world = joining.wait();
    peer = peer_joining.wait();
  }

  /// A new group of both ranks: the handle of `world`'s, then that of `peer`'s.
  [[nodiscard]] std::pair<Group, Group> new_group() const {
    return {world.new_group({0, 1}).wait(), peer.new_group({0, 1}).wait()};
  }

  /// Runs `loop` until it has no work.
  void run() const {
    loop->restart();
    loop->run();
  }

  /// Runs `loop`, with `coroutine` on it, until it has no work. Rethrows the coroutine's exception.
  void run(asio::awaitable<void> coroutine) const;

  PairAddress pair_address;
  asio::io_context peer_loop;
  std::unique_ptr<asio::io_context> loop = std::make_unique<asio::io_context>();
  Group world;
  Group peer;
};

/// Starts `coroutine`. Its exception comes out of the context's `run()`.
inline void spawn(const asio::any_io_executor& executor, asio::awaitable<void> coroutine) {
  asio::co_spawn(executor, std::move(coroutine), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  });
}

inline void Pair::run(asio::awaitable<void> coroutine) const {
  spawn(loop->get_executor(), std::move(coroutine));
  run();
}

/// Calls `test` with the options for each real backend.
inline void on_each_backend(const std::function<void(InitOptions)>& test) {
  for (const std::string& backend : real_backends()) {
    CAPTURE(backend);
    test({.backend = backend});
  }
}

/// Calls `test` with the options for each real backend and each kind of `Progress`.
inline void on_each_setup(const std::function<void(InitOptions)>& test) {
  on_each_backend([&](InitOptions options) {
    for (const Progress progress : {Progress::executor, Progress::thread}) {
      CAPTURE(progress);
      options.progress = progress;
      test(options);
    }
  });
}

/// `count` elements of `i64`, each of which is `value`.
inline Tensor filled(std::int64_t value, std::int64_t count = 4) {
  Tensor tensor = Tensor::empty({count}, DType::i64);
  std::ranges::fill(tensor.span<std::int64_t>(), value);
  return tensor;
}

/// Whether `tensor` has elements, and each is `value`.
inline bool holds(const Tensor& tensor, std::int64_t value) {
  const Tensor dense = tensor.contiguous();
  const std::span<const std::int64_t> elements = dense.span<const std::int64_t>();
  // The first is right, and each is the same as the next. This is fast even in an unoptimised build.
  return !elements.empty() && elements[0] == value &&
         std::equal(elements.data() + 1, elements.data() + elements.size(), elements.data());
}

/// The code that `action` throws, or none.
inline std::error_code code_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return error.code();
#ifdef TUTTI_BOOST_ASIO
  } catch (const boost::system::system_error& error) {
    return error.code();
#endif
  }
  return {};
}

inline std::error_code code_of(const std::exception_ptr& error) {
  return error ? code_of([&] { std::rethrow_exception(error); }) : std::error_code();
}

/// Waits for `operation`, and returns the code that it fails with, or none.
template <class T>
std::error_code code_of(const Async<T>& operation) {
  return code_of([&] { operation.wait(); });
}

/// Whether `condition` comes to hold within half a minute.
inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace tutti::test
