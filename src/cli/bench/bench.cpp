// A time is the median of several batches of back-to-back calls, and a batch counts its slowest rank.
// bench/peer.hpp times other libraries in the same way.
#include "cli/bench/bench.hpp"

#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <stdexcept>

#include "base/clock.hpp"
#include "cli/bench/batches.hpp"
#include "cli/bench/bench_case.hpp"
#include "cli/bench/report.hpp"
#include "cli/bench/timer_probe.hpp"

namespace tutti::cli {
namespace {

template <class T>
asio::awaitable<T> combine(Group world, T value, ReduceOp op) {
  co_await world.all_reduce(std::span(&value, 1), {.op = op});
  co_return value;
}

/// The slowest rank's seconds for `calls` calls. Peers can read `Group::zeros` memory directly, and calls on data
/// that nobody has touched would find it in their own cache, so that memory is rewritten before each call.
asio::awaitable<double> time_batch(Group world, BenchCase& bench_case, Memory memory, std::int64_t calls) {
  const std::int64_t run_length = memory == Memory::zeros ? 1 : calls;
  Duration total{};
  for (std::int64_t done = 0; done < calls; done += run_length) {
    if (memory == Memory::zeros) bench_case.refill();
    co_await world.barrier();
    const Instant start = Clock::now();
    for (std::int64_t i = 0; i < run_length; ++i) co_await bench_case.start();
    total += Clock::now() - start;
  }
  co_return co_await combine(world, seconds_in(total), ReduceOp::max);
}

asio::awaitable<double> time_one_call(Group world, BenchCase& bench_case, const BenchOptions& options) {
  Batches batches(options.seconds);
  while (!batches.is_done()) batches.record(co_await time_batch(world, bench_case, options.memory, batches.calls()));
  co_return batches.median_seconds();
}

asio::awaitable<std::int64_t> check(Group world, BenchCase& bench_case) {
  bench_case.prepare_check();
  co_await bench_case.start();
  const std::int64_t mine = bench_case.count_wrong();
  co_return std::max(mine, co_await combine(world, mine, ReduceOp::sum));  // The sum is itself under test.
}

asio::awaitable<Row> measure(Group world, const BenchOptions& options, std::int64_t bytes) {
  BenchCase bench_case(world, options, bytes);
  Row row{.bytes = bench_case.bytes(), .count = bench_case.count()};
  row.wrong = co_await check(world, bench_case);

  std::optional<TimerProbe> probe;
  if (options.timer) probe.emplace(world.executor());
  row.seconds = co_await time_one_call(world, bench_case, options);
  if (probe) row.timer_late_seconds = co_await combine(world, seconds_in(probe->p99_lateness()), ReduceOp::max);
  probe.reset();

  row.wrong += co_await check(world, bench_case);
  co_return row;
}

asio::awaitable<void> measure_all(Group world, const BenchOptions& options) {
  const Report report{.options = options, .ranks = world.size(), .backend = std::string(world.backend())};
  const auto print = [is_printer = world.rank() == 0](const std::string& text) {
    if (is_printer) fmt::print("{}", text);
    std::fflush(stdout);
  };

  if (!options.json) print(report.table_head());
  std::vector<Row> rows;
  std::int64_t wrong = 0;
  for (const std::int64_t bytes : options.sizes) {
    rows.push_back(co_await measure(world, options, bytes));
    wrong += rows.back().wrong;
    if (!options.json) print(report.table_row(rows.back()));
  }
  if (options.json) print(report.json(rows));
  if (wrong > 0) throw std::runtime_error(fmt::format("{} values were wrong", wrong));
}

}  // namespace

int bench(const BenchOptions& options) {
  InitOptions init;
  if (options.fusion_bytes) init.fusion_bytes = *options.fusion_bytes;
  return run([&options](Group world) { return measure_all(std::move(world), options); }, init);
}

}  // namespace tutti::cli
