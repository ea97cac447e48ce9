// What a short call costs under each Asio. This file is built as `short_call`, and for Boost as `short_call_boost`.
//
//   tutti run -n 2 short_call
//
// Rank 0 prints the microseconds of one all-reduce of 8 bytes, in the median round: awaited, which seldom suspends,
// and with `async_wait`, which always goes through the executor.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>

#ifdef TUTTI_BOOST_ASIO
namespace asio = boost::asio;
#endif

namespace {

using Clock = std::chrono::steady_clock;

asio::awaitable<double> median_microseconds(tutti::Group world, bool always_suspends) {
  constexpr int calls = 5'000;
  std::array<double, 101> rounds{};
  for (double& round : rounds) {
    const Clock::time_point start = Clock::now();
    for (int call = 0; call < calls; ++call) {
      std::array<std::int64_t, 1> sum{1};
      if (always_suspends) {
        co_await world.all_reduce(sum).async_wait(asio::use_awaitable);
      } else {
        co_await world.all_reduce(sum);
      }
      if (sum[0] != world.size()) throw std::logic_error("the sum is wrong");
    }
    round = std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls;
  }
  std::ranges::sort(rounds);
  co_return rounds[rounds.size() / 2];
}

asio::awaitable<void> measure(tutti::Group world) {
  const double awaited = co_await median_microseconds(world, /*always_suspends=*/false);
  const double posted = co_await median_microseconds(world, /*always_suspends=*/true);
  if (world.rank() == 0) fmt::print("co_await {:.3f} us, async_wait {:.3f} us\n", awaited, posted);
}

}  // namespace

int main() { return tutti::run(measure); }
