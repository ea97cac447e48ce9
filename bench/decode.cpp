// Times a tensor-parallel decode step through `co_await`, as `peer.hpp` does for other libraries.
//
//   tutti run -n 2 decode sum|compute SECONDS BYTES...
//
// BYTES is the size of a layer's result. `compute` leaves out the sums. Rank 0 prints the microseconds for each size.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <cstdio>

#include "cli/bench/batches.hpp"
#include "layers.hpp"

namespace {

using Clock = std::chrono::steady_clock;

/// Returns the seconds that `steps` decode steps take on the slowest rank.
asio::awaitable<double> time_steps(tutti::Group world, bench::Layers& layers, std::int64_t steps, bool sums) {
  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  for (std::int64_t step = 0; step < steps; ++step) {
    layers.restart();
    for (int layer = 0; layer < bench::Layers::count; ++layer) {
      const std::span<float> result = layers.multiply(layer);
      if (sums) {
        co_await world.all_reduce(result);
      } else {
        layers.restart();  // Partial sums alone would dwindle into subnormals, which are slow.
      }
    }
  }
  std::array seconds{std::chrono::duration<double>(Clock::now() - start).count()};
  co_await world.all_reduce(seconds, {.op = tutti::ReduceOp::max});
  co_return seconds[0];
}

asio::awaitable<void> measure(tutti::Group world, bool sums, double seconds, std::span<char*> sizes) {
  for (const char* bytes : sizes) {
    bench::Layers layers(std::stoul(bytes) / sizeof(float), world.rank(), world.size());
    co_await time_steps(world, layers, 1, sums);
    tutti::cli::Batches batches(seconds);
    while (!batches.is_done()) batches.record(co_await time_steps(world, layers, batches.calls(), sums));
    if (sums && !layers.is_right()) throw std::runtime_error("the result of a decode step is wrong");
    if (world.rank() == 0) fmt::print("{:.4f}\n", batches.median_seconds() * 1e6);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 3 ? argv[1] : "";
  if (mode != "sum" && mode != "compute") {
    std::fputs("Usage: decode sum|compute SECONDS BYTES...\n", stderr);
    return 2;
  }
  return tutti::run([&](tutti::Group world) {
    return measure(std::move(world), mode == "sum", std::stod(argv[2]), {argv + 3, argv + argc});
  });
}
