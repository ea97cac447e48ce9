// What it costs to be a rank. Rank 0 prints, as JSON, when the last rank came out of a first barrier on the system's
// monotonic clock, and the largest peak of resident memory then and after some large calls.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include "resident.hpp"

namespace {

using bench::peak_mebibytes;

asio::awaitable<void> measure(tutti::Group world) {
  co_await world.barrier();
  const std::chrono::duration<double> started_at = std::chrono::steady_clock::now().time_since_epoch();
  const double started_peak = peak_mebibytes();

  // Enough to touch all the memory that a rank shares with each peer.
  const std::int64_t block = 16 << 10;
  std::vector<float> input(block * world.size());
  std::vector<float> output(input.size());
  for (int round = 0; round < 3; ++round) {
    co_await world.all_reduce(input);
    co_await world.all_to_all(output, input);
  }
  std::array figures{started_at.count(), started_peak, peak_mebibytes()};
  co_await world.all_reduce(figures, {.op = tutti::ReduceOp::max});
  if (world.rank() > 0) co_return;
  fmt::print(R"({{"started_at": {}, "started_mib": {}, "used_mib": {}}}{})", figures[0], figures[1], figures[2], '\n');
}

}  // namespace

int main() { return tutti::run(measure); }
