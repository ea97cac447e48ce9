#include "cli/bench/report.hpp"

#include <fmt/format.h>

namespace tutti::cli {
namespace {

/// The JSON report's version. Raise it when a field changes its meaning or goes, but not for a new field.
constexpr int json_format_version = 1;

constexpr double microseconds(double seconds) { return seconds * 1e6; }

std::string_view op_name(const BenchOptions& options) {
  const bool reduces = options.collective == Collective::all_reduce || options.collective == Collective::reduce ||
                       options.collective == Collective::reduce_scatter;
  return reduces ? name_of(options.op) : "none";
}

}  // namespace

double Report::algorithm_bandwidth(const Row& row) const {
  return static_cast<double>(row.bytes) * options.burst / row.seconds / 1e9;
}

double Report::bus_bandwidth(const Row& row) const {
  if (options.collective == Collective::reduce || options.collective == Collective::broadcast) {
    return algorithm_bandwidth(row);
  }
  const int passes = options.collective == Collective::all_reduce ? 2 : 1;
  return algorithm_bandwidth(row) * passes * (ranks - 1) / ranks;
}

std::string Report::table_head() const {
  static constexpr std::string_view columns = "#{:>11} {:>11} {:>5} {:>5} {:>11} {:>8} {:>8} {:>7}{}\n";
  return fmt::format("# {}: ranks {}, backend {}, memory {}, burst {}\n", name_of(options.collective), ranks, backend,
                     name_of(options.memory), options.burst) +
         fmt::format(columns, "size", "count", "type", "op", "time", "algbw", "busbw", "#wrong",
                     options.timer ? "  timer p99" : "") +
         fmt::format(columns, "(B)", "(elements)", "", "", "(us)", "(GB/s)", "(GB/s)", "",
                     options.timer ? "  (us late)" : "");
}

std::string Report::table_row(const Row& row) const {
  return fmt::format("{:12} {:11} {:>5} {:>5} {:11.2f} {:8.2f} {:8.2f} {:7}{}\n", row.bytes, row.count,
                     name_of(options.dtype), op_name(options), microseconds(row.seconds), algorithm_bandwidth(row),
                     bus_bandwidth(row), row.wrong,
                     options.timer ? fmt::format("{:11.1f}", microseconds(row.timer_late_seconds)) : "");
}

std::string Report::json(std::span<const Row> rows) const {
  std::string text = fmt::format(
      R"({{"format_version": {}, "collective": "{}", "ranks": {}, "backend": "{}", "dtype": "{}", "op": "{}", )"
      R"("memory": "{}", "burst": {}, "results": [)",
      json_format_version, name_of(options.collective), ranks, backend, name_of(options.dtype), op_name(options),
      name_of(options.memory), options.burst);
  for (const Row& row : rows) {
    text += &row == rows.data() ? "\n" : ",\n";
    text += fmt::format(R"(  {{"bytes": {}, "count": {}, "time_us": {:.4f}, "algbw_gb_per_s": {:.6g}, )"
                        R"("busbw_gb_per_s": {:.6g}, "wrong": {})",
                        row.bytes, row.count, microseconds(row.seconds), algorithm_bandwidth(row), bus_bandwidth(row),
                        row.wrong);
    if (options.timer) text += fmt::format(R"(, "timer_p99_late_us": {:.1f})", microseconds(row.timer_late_seconds));
    text += '}';
  }
  return text + "\n]}\n";
}

}  // namespace tutti::cli
