#include "trace/metrics_recorder.hpp"

#include <numeric>

#include "trace/trace.hpp"

namespace tutti::runtime {
namespace {

/// A program may give every group a name of its own, and a monitoring system pays for each series.
constexpr std::size_t most_names = 64;

}  // namespace

void CallCounts::add_to(Metrics& metrics, const std::string& group) const {
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    const OfKind& counts = by_kind_[kind];
    const std::uint64_t calls = std::reduce(counts.latencies.begin(), counts.latencies.end());
    if (calls == 0) continue;
    const std::chrono::duration<double, std::nano> sum(static_cast<double>(counts.nanoseconds));
    CallMetrics& part = metrics.by_kind.emplace_back(CallMetrics{.group = group,
                                                                 .kind = static_cast<CallKind>(kind),
                                                                 .calls = calls,
                                                                 .bytes = counts.bytes,
                                                                 .failures = {},
                                                                 .latency = {.counts = counts.latencies, .sum = sum}});
    metrics.calls += calls;
    metrics.bytes += counts.bytes;
    for (std::size_t index = 0; index < codes; ++index) {
      const std::uint64_t failed = counts.failures[index];
      if (failed == 0) continue;
      const auto code = static_cast<errc>(index + 1);
      part.failures[code] = failed;
      metrics.failures[code] += failed;
      metrics.failed_calls += failed;
    }
  }
}

/// Names are kept as valid UTF-8, so that no two of them give the same label.
CallCounts* MetricsRecorder::counts_for(const std::string& name) {
  const std::string label = valid_utf8(name);
  return by_name_.size() < most_names || by_name_.contains(label) ? &by_name_[label] : nullptr;
}

Metrics MetricsRecorder::snapshot() const {
  Metrics metrics = events;
  for (const auto& [name, counts] : by_name_) counts.add_to(metrics, name);
  return metrics;
}

}  // namespace tutti::runtime
