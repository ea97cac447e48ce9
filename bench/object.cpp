// How long a broadcast of a string of 64 MiB keeps the loop from its other handlers.
//
//   tutti run -n 2 object
//
// Rank 0 prints three times in milliseconds, each on the worst rank: the call, which encodes, the latest that a timer
// fires while the bytes move, and taking the result, which decodes.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <asio/steady_timer.hpp>

namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

asio::awaitable<void> measure(tutti::Group world) {
  constexpr std::size_t bytes = std::size_t{64} << 20;
  const std::string text(world.rank() == 0 ? bytes : 0, 'x');
  co_await world.barrier();
  std::array<double, 3> times{};

  Clock::time_point start = Clock::now();
  const tutti::Async<std::string> pending = world.broadcast_object(text, 0);
  times[0] = milliseconds_since(start);

  for (asio::steady_timer timer(world.executor()); !pending.is_done();) {
    timer.expires_after(std::chrono::milliseconds(1));
    co_await timer.async_wait(asio::use_awaitable);
    times[1] = std::max(times[1], milliseconds_since(timer.expiry()));
  }

  start = Clock::now();
  const std::string copy = pending.wait();
  times[2] = milliseconds_since(start);

  if (copy.size() != bytes || copy.find_first_not_of('x') != std::string::npos)
    throw std::logic_error("the copy is wrong");
  co_await world.all_reduce(times, {.op = tutti::ReduceOp::max});
  if (world.rank() == 0) fmt::print("{} {} {}\n", times[0], times[1], times[2]);
}

}  // namespace

int main() { return tutti::run(measure); }
