#include <doctest/doctest.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/bench/pattern.hpp"
#include "cli/bench/report.hpp"
#include "cli/process.hpp"

namespace tutti::test {
namespace {

using cli::Collective;

/// The report of a short run that must succeed.
nlohmann::json bench(const std::string& options) {
  const Outcome outcome = run("$TUTTI bench --json --seconds 0 " + options);
  REQUIRE_MESSAGE(outcome.status == 0, options, ": ", outcome.err);
  nlohmann::json report = nlohmann::json::parse(outcome.out);
  REQUIRE(!report.at("results").empty());
  for (const auto& result : report["results"]) CHECK(result.at("wrong") == 0);
  return report;
}

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST_CASE("the benchmark's check counts each wrong element") {
  cli::Call call{.collective = Collective::all_reduce, .ranks = 3, .seed = 5};
  std::vector<float> sum(1000);
  std::vector<float> input(sum.size());
  for (call.rank = 0; call.rank < call.ranks; ++call.rank) {
    cli::write_input(call, Tensor::borrow(input));
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += input[i];
  }
  call.rank = 0;
  CHECK(cli::count_wrong(call, Tensor::borrow(sum)) == 0);
  CHECK(cli::count_wrong(call, Tensor::borrow(input)) > 900);
  sum.front() += 1;
  sum.back() -= 1;
  CHECK(cli::count_wrong(call, Tensor::borrow(sum)) == 2);
  ++call.seed;
  CHECK(cli::count_wrong(call, Tensor::borrow(sum)) > 800);
}

TEST_CASE("bandwidths follow from size, time and the number of ranks") {
  cli::BenchOptions options;
  const cli::Report report{.options = options, .ranks = 4, .backend = "native"};
  const cli::Row row{.bytes = 8000, .count = 2000, .seconds = 2e-6, .wrong = 3};
  CHECK(words_of(report.table_row(row)) == words_of("8000 2000 f32 sum 2.00 4.00 6.00 3"));
  options.collective = Collective::all_gather;
  CHECK(words_of(report.table_row(row)) == words_of("8000 2000 f32 none 2.00 4.00 3.00 3"));
  options.collective = Collective::reduce;
  options.burst = 10;
  CHECK(words_of(report.table_row(row)) == words_of("8000 2000 f32 sum 2.00 40.00 40.00 3"));
}

TEST_CASE("under tutti run, the benchmark prints one table") {
  const Outcome outcome = run("$TUTTI run -n 2 $TUTTI bench --sizes 8,4K --seconds 0.001");
  CHECK(outcome.status == 0);
  const std::vector<std::string> lines = lines_of(outcome.out);
  REQUIRE(lines.size() == 5);
  CHECK(lines[0] == "# all_reduce: ranks 2, backend native, memory vector, burst 1");
  CHECK(words_of(lines[1]) == words_of("# size count type op time algbw busbw #wrong"));
  CHECK(words_of(lines[4]).at(0) == "4096");
  CHECK(words_of(lines[4]).at(7) == "0");
}

TEST_CASE("every collective is benchmarked and checked in each kind of memory") {
  for (const Collective collective : cli::bench_collectives) {
    for (const cli::Memory memory : cli::bench_memories) {
      const auto report =
          bench(fmt::format("-n 3 -c {} --memory {} --burst 2 -s 0,40,300K", name_of(collective), name_of(memory)));
      CHECK(report.at("format_version") == 1);
      CHECK(report.at("ranks") == 3);
      CHECK(report.at("collective") == name_of(collective));
      CHECK(report.at("results").at(1).at("bytes") == (cli::is_in_place(collective) ? 40 : 36));
      CHECK(report.at("results").at(1).at("count") == (cli::is_in_place(collective) ? 10 : 3));
    }
  }
}

TEST_CASE("every dtype and reduction is benchmarked and checked") {
  for (const DType dtype : cli::bench_dtypes) {
    CHECK(bench(fmt::format("-n 3 -s 1K -o avg -d {}", name_of(dtype))).at("dtype") == name_of(dtype));
  }
  for (const ReduceOp op : cli::bench_ops) {
    CHECK(bench(fmt::format("-n 2 -s 1K -o {}", name_of(op))).at("op") == name_of(op));
  }
}

TEST_CASE("the benchmark runs alone, with a timer, and without fusion") {
  CHECK(bench("-s 8").at("ranks") == 1);
  CHECK(bench("-n 2 -s 8 --timer").at("results").at(0).at("timer_p99_late_us") >= 0);
  CHECK(bench("-n 2 -s 256 --burst 256 --fusion-bytes 0").at("burst") == 256);
}

TEST_CASE("the benchmark refuses a bad option by name and value") {
  for (const auto& [option, value] : {std::pair{"--sizes", "4X"},
                                      {"--sizes", "-8"},
                                      {"--dtype", "f8"},
                                      {"--collective", "scan"},
                                      {"--burst", "0"},
                                      {"--seconds", "nan"}}) {
    const Outcome outcome = run(fmt::format("$TUTTI bench {}={}", option, value));
    CAPTURE(outcome.err);
    CHECK(outcome.status == 2);
    CHECK(contains(outcome.err, option));
    CHECK(contains(outcome.err, value));
  }
}

}  // namespace
}  // namespace tutti::test
