// What a backlog of all_reduces costs. Rank 0 starts them all before any other rank starts one, so all are pending.
//
//   tutti run -n 2 growth CALLS BYTES one-key|own-keys
//
// With `own-keys` each call has a key, and the other ranks make the calls in reverse. Rank 0 prints the microseconds
// for them all, and the MiB that they added to the peak of resident memory, each on the worst rank.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cstdio>
#include <limits>

#include "resident.hpp"

namespace {

using Clock = std::chrono::steady_clock;

struct Backlog {
  std::size_t calls = 0;
  std::size_t elements = 0;  ///< In each call.
  bool has_keys = false;
};

float value_of(std::size_t call) { return static_cast<float>(call % 1021); }

asio::awaitable<double> time_backlog(tutti::Group world, Backlog backlog, std::span<float> data) {
  constexpr std::uint64_t gate = std::numeric_limits<std::uint64_t>::max();
  const auto part = [&](std::size_t call) { return data.subspan(call * backlog.elements, backlog.elements); };
  for (std::size_t call = 0; call < backlog.calls; ++call) std::ranges::fill(part(call), value_of(call));
  std::vector<tutti::Work> works;
  works.reserve(backlog.calls);

  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  if (world.rank() > 0) co_await world.barrier({.key = gate});
  for (std::size_t i = 0; i < backlog.calls; ++i) {
    const std::size_t call = backlog.has_keys && world.rank() > 0 ? backlog.calls - 1 - i : i;
    works.push_back(world.all_reduce(part(call), {.key = backlog.has_keys ? call + 1 : 0}));
  }
  if (world.rank() == 0) co_await world.barrier({.key = gate});
  co_await tutti::when_all(works);
  const std::chrono::duration<double, std::micro> time = Clock::now() - start;

  for (std::size_t call = 0; call < backlog.calls; ++call) {
    const float sum = value_of(call) * static_cast<float>(world.size());
    if (std::ranges::count(part(call), sum) != std::ssize(part(call))) throw std::runtime_error("a sum is wrong");
  }
  co_return time.count();
}

asio::awaitable<void> measure(tutti::Group world, Backlog backlog) {
  std::vector<float> data(backlog.calls * backlog.elements, 1);
  co_await world.barrier();
  const double peak_before = bench::peak_mebibytes();
  std::array<double, 3> times{};
  for (double& time : times) time = co_await time_backlog(world, backlog, data);
  std::ranges::sort(times);
  std::array figures{times[1], bench::peak_mebibytes() - peak_before};
  co_await world.all_reduce(figures, {.op = tutti::ReduceOp::max});
  if (world.rank() == 0) fmt::print("{} {}\n", figures[0], figures[1]);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view keys = argc == 4 ? argv[3] : "";
  if (keys != "one-key" && keys != "own-keys") {
    std::fputs("Usage: growth CALLS BYTES one-key|own-keys\n", stderr);
    return 2;
  }
  return tutti::run([&](tutti::Group world) {
    return measure(std::move(world), {std::stoul(argv[1]), std::stoul(argv[2]) / sizeof(float), keys == "own-keys"});
  });
}
