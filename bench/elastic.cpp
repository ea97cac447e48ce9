// Times `grow`: with nobody waiting, and from the start of a replacement until the group works at its full size.
//
//   tutti run -n 4 --max-restarts 15 build/bench/elastic
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <csignal>
#include <stdexcept>

namespace {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, which all the processes share.

constexpr int ranks = 4;
constexpr int replacements = 15;
constexpr int calls = 20'000;

double now_in_milliseconds() {
  return std::chrono::duration<double, std::milli>(Clock::now().time_since_epoch()).count();
}

/// The microseconds that each of many such calls takes.
template <class Call>
asio::awaitable<double> time_calls(tutti::Group group, Call call) {
  co_await group.barrier();
  const double start = now_in_milliseconds();
  for (int index = 0; index < calls; ++index) co_await call();
  co_return (now_in_milliseconds() - start) * 1000 / calls;
}

/// Rank 0 lives throughout and keeps the times. The rank after it dies, so each of the others takes its turn.
asio::awaitable<void> time_replacements(tutti::Group group, double started_at) {
  if (group.size() != ranks || !group.can_grow())
    throw std::invalid_argument("start it with `tutti run -n 4 --max-restarts 15`");
  std::vector<double> times;
  for (std::array<double, 2> latest{0, started_at};; ++latest[0]) {
    try {
      co_await group.all_reduce(latest, {.op = tutti::ReduceOp::max});
      if (latest[0] > 0) times.push_back(now_in_milliseconds() - latest[1]);
      if (latest[0] == replacements) break;
      co_await group.barrier();
      if (group.rank() == 1) std::raise(SIGKILL);
      co_await group.ended();
    } catch (const tutti::Error& error) {
      if (error.code() != tutti::errc::peer_lost) throw;
    }
    group = co_await group.shrink();
    group = co_await group.grow({.min_size = ranks});
  }
  std::array<std::int64_t, 2> values{};
  const auto sum = [&] { return group.all_reduce(values); };
  const auto grow = [&] { return group.grow(); };
  const double sum_time = co_await time_calls(group, sum);
  const double grow_time = co_await time_calls(group, grow);
  std::ranges::sort(times);
  if (group.rank() == 0) {
    fmt::print("{:.1f} {:.1f} {:.2f} {:.2f}\n", times[times.size() / 2], times.back(), grow_time, sum_time);
  }
  co_await group.close();
}

}  // namespace

int main() {
  const double started_at = now_in_milliseconds();
  return tutti::run([=](tutti::Group world) { return time_replacements(std::move(world), started_at); });
}
