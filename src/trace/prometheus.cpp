// `to_prometheus`.
#include <fmt/format.h>

#include <tutti/metrics.hpp>

#include "base/clock.hpp"
#include "trace/trace.hpp"

namespace tutti {
namespace {

std::string escaped_label(const std::string& value) {
  std::string text;
  for (const char letter : runtime::valid_utf8(value)) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text;
}

/// The text of one rank's metrics, written a family at a time.
class Exposition {
 public:
  explicit Exposition(int rank) noexcept : rank_(rank) {}

  void begin_family(std::string_view name, std::string_view type, std::string_view help) {
    family_ = name;
    text += fmt::format("# HELP tutti_{0} {1}\n# TYPE tutti_{0} {2}\n", name, help, type);
  }
  /// Each of `labels` starts with a comma.
  void add_sample(std::string_view labels, auto value, std::string_view suffix = {}) {
    text += fmt::format("tutti_{}{}{{rank=\"{}\"{}}} {}\n", family_, suffix, rank_, labels, value);
  }
  void add_counter(std::string_view name, std::string_view help, std::uint64_t value) {
    begin_family(name, "counter", help);
    add_sample("", value);
  }

  void add_histogram(const std::string& labels, const LatencyHistogram& histogram) {
    std::uint64_t calls = 0;
    for (std::size_t bucket = 0; bucket < LatencyHistogram::buckets; ++bucket) {
      const Duration bound = LatencyHistogram::bound_of(bucket);
      const std::string limit = bound == Duration::max() ? "+Inf" : fmt::format("{:.9g}", seconds_in(bound));
      add_sample(fmt::format("{},le=\"{}\"", labels, limit), calls += histogram.counts[bucket], "_bucket");
    }
    add_sample(labels, histogram.sum.count(), "_sum");
    add_sample(labels, calls, "_count");
  }

  std::string text;

 private:
  int rank_;
  std::string_view family_;
};

std::string labels_of(const CallMetrics& part) {
  return fmt::format(R"(,group="{}",kind="{}")", escaped_label(part.group), name_of(part.kind));
}

}  // namespace

std::string to_prometheus(const Metrics& metrics) {
  Exposition page(metrics.rank);
  page.begin_family("calls_total", "counter", "Calls that have finished, failed ones included.");
  for (const CallMetrics& part : metrics.by_kind) page.add_sample(labels_of(part), part.calls);

  page.begin_family("failed_calls_total", "counter", "Calls that have failed.");
  for (const CallMetrics& part : metrics.by_kind) {
    for (const auto& [code, calls] : part.failures) {
      page.add_sample(fmt::format("{},error=\"{}\"", labels_of(part), make_error_code(code).message()), calls);
    }
  }

  page.begin_family("call_bytes_total", "counter", "The larger of the input and the output of calls that succeeded.");
  for (const CallMetrics& part : metrics.by_kind) page.add_sample(labels_of(part), part.bytes);

  page.begin_family("call_duration_seconds", "histogram", "The time from making a call until it finished.");
  for (const CallMetrics& part : metrics.by_kind) page.add_histogram(labels_of(part), part.latency);

  page.add_counter("scopes_total", "Scopes that have been opened.", metrics.scopes);
  page.add_counter("failed_scopes_total", "Scopes that have failed.", metrics.failed_scopes);
  page.add_counter("failed_groups_total", "Groups other than scopes that have failed.", metrics.failed_groups);
  page.add_counter("stalls_total", "Reports of calls that have waited long.", metrics.stalls);
  return std::move(page.text);
}

}  // namespace tutti
