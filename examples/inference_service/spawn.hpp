#pragma once

#include <tutti/async.hpp>  // Before Asio, since it sets Asio 1.22 up for coroutines.

#include <exception>
#include <utility>

#include <asio/co_spawn.hpp>

namespace inference {

/// Starts a coroutine that nobody waits for. An exception that it lets out ends the loop's `run()`.
inline void spawn(const asio::any_io_executor& executor, asio::awaitable<void> coroutine) {
  asio::co_spawn(executor, std::move(coroutine), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  });
}

}  // namespace inference
