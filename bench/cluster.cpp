// `cluster start` prints when the last rank came out of a first barrier, in seconds on the system's wall clock.
// `cluster idle` prints the percentage of a core that idle ranks use: the most of any one, and all together.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <asio/steady_timer.hpp>
#include <ctime>

namespace {

asio::awaitable<void> time_start(tutti::Group world) {
  co_await world.barrier();
  std::array at{std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count()};
  co_await world.all_reduce(at, {.op = tutti::ReduceOp::max});
  if (world.rank() == 0) fmt::print("{:.6f}\n", at[0]);
}

asio::awaitable<void> stay_idle(tutti::Group world) {
  constexpr std::chrono::seconds length(5);
  co_await world.barrier();
  asio::steady_timer timer(co_await asio::this_coro::executor, std::chrono::seconds(1));
  co_await timer.async_wait(asio::use_awaitable);
  const std::clock_t before = std::clock();
  timer.expires_after(length);
  co_await timer.async_wait(asio::use_awaitable);
  std::array most{100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / length.count()};
  std::array all = most;
  co_await world.all_reduce(most, {.op = tutti::ReduceOp::max});
  co_await world.all_reduce(all);
  if (world.rank() == 0) fmt::print("{} {}\n", most[0], all[0]);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode == "start" || mode == "idle") return tutti::run(mode == "start" ? time_start : stay_idle);
  fmt::print(stderr, "Usage: cluster start|idle\n");
  return 2;
}
