// What a test can do to a rank.
#include <asio/steady_timer.hpp>
#include <asio/this_coro.hpp>
#include <asio/use_awaitable.hpp>
#include <thread>

#include "base/raise.hpp"
#include "testing/cast.hpp"

namespace tutti::testing {
namespace {

Rank& victim_of(const char* call, const Group& group, int rank) {
  Cast* cast = Cast::current();
  if (cast == nullptr) reject("{} works only on a rank of testing::run", call);
  if (rank < 0 || rank >= group.size()) reject("{}: rank={} must be from 0 to {}", call, rank, group.size() - 1);
  return cast->rank(group.global_rank(rank));
}

/// The waiting rank polls, since its loop may be destroyed at any moment, and so cannot be handed to the other.
asio::awaitable<void> next_poll() {
  asio::steady_timer timer(co_await asio::this_coro::executor, std::chrono::milliseconds(1));
  co_await timer.async_wait(asio::use_awaitable);
}

}  // namespace

asio::awaitable<void> kill(Group group, int rank) {
  Rank& victim = victim_of("testing::kill", group, rank);
  victim.kill();
  while (!victim.has_left()) co_await next_poll();
}

asio::awaitable<void> delay(Group group, int rank, std::chrono::nanoseconds time) {
  Rank& victim = victim_of("testing::delay", group, rank);
  if (time < Duration::zero()) reject("testing::delay: time={:g} s must not be negative", seconds_in(time));
  const auto has_begun = std::make_shared<std::atomic<bool>>(false);
  victim.post([has_begun, time] {
    *has_begun = true;
    std::this_thread::sleep_for(time);
  });
  while (!*has_begun && !victim.has_left()) co_await next_poll();
}

}  // namespace tutti::testing
