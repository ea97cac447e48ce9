// How much of an all_reduce hides behind computing, on a slow link.
//
//   overlap thread|yield|block BYTES
//
// The loop's thread computes without a break under `Progress::thread` (thread) or the default (block), or lets the
// loop run after each slice of about 1 ms (yield). Rank 0 prints the seconds of the call, of the computing, and of
// both.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <asio/post.hpp>
#include <asio/use_awaitable.hpp>
#include <cstdio>

namespace {

using Clock = std::chrono::steady_clock;

/// A fixed amount of work, so that any CPU that the call takes from it shows.
void compute_slice() {
  volatile std::uint64_t seed = 1;
  std::uint64_t state = seed;
  for (int step = 0; step < 500'000; ++step) state = (state ^ (state >> 29)) * 0x9e37'79b9'7f4a'7c15;
  seed = state;
}

/// Returns the slowest rank's seconds to reduce `data` while computing `slices`. Either may be nothing.
asio::awaitable<double> time_both(tutti::Group world, std::span<float> data, int slices, bool yields) {
  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  const tutti::Work sum = data.empty() ? tutti::Work() : world.all_reduce(data);
  for (int slice = 0; slice < slices; ++slice) {
    compute_slice();
    if (yields) co_await asio::post(world.executor(), asio::use_awaitable);
  }
  co_await sum;
  std::array seconds{std::chrono::duration<double>(Clock::now() - start).count()};
  co_await world.all_reduce(seconds, {.op = tutti::ReduceOp::max});
  co_return seconds[0];
}

asio::awaitable<void> measure(tutti::Group world, std::size_t bytes, bool yields) {
  constexpr int trial_slices = 50;
  std::vector<float> data(bytes / sizeof(float), 1);
  co_await time_both(world, data, 0, yields);
  const double call = co_await time_both(world, data, 0, yields);
  // The call and the computing are made about as long, which is when least can hide.
  const double trial = co_await time_both(world, {}, trial_slices, yields);
  const auto slices = static_cast<int>(trial_slices * call / trial);
  const double computing = co_await time_both(world, {}, slices, yields);
  const double both = co_await time_both(world, data, slices, yields);
  const auto thrice_summed = static_cast<float>(world.size() * world.size() * world.size());
  if (std::ranges::count(data, thrice_summed) != std::ssize(data)) throw std::runtime_error("the sum is wrong");
  if (world.rank() == 0) fmt::print("{} {} {}\n", call, computing, both);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc == 3 ? argv[1] : "";
  if (mode != "thread" && mode != "yield" && mode != "block") {
    std::fputs("Usage: overlap thread|yield|block BYTES\n", stderr);
    return 2;
  }
  return tutti::run([&](tutti::Group world) { return measure(std::move(world), std::stoul(argv[2]), mode == "yield"); },
                    {.progress = mode == "thread" ? tutti::Progress::thread : tutti::Progress::executor});
}
