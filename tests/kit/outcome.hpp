#pragma once

#include <doctest/doctest.h>
#include <tutti/testing.hpp>

#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>

#include "support/outcome.hpp"

namespace tutti::test {

using Task = asio::awaitable<void>;

/// The text of the `Failure` of that run, or "success".
inline std::string report_of(int size, const testing::Program& program, const testing::Options& options = {}) {
  try {
    testing::run(size, program, options);
  } catch (const testing::Failure& failure) {
    return failure.what();
  }
  return "success";
}

inline asio::awaitable<std::string> ending_of(Work work) {
  try {
    co_await work;
  } catch (const Error& error) {
    co_return outcome_of(error);
  }
  co_return "success";
}

inline Task await_timer(Group group, std::chrono::milliseconds time) {
  asio::steady_timer timer(group.executor(), time);
  co_await timer.async_wait(asio::use_awaitable);
}

}  // namespace tutti::test
