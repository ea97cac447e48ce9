#include "statistics.hpp"

#include <fmt/format.h>

namespace inference {

std::string to_prometheus(const Statistics& statistics) {
  std::string text;
  const auto family = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP inference_{0} {1}\n# TYPE inference_{0} {2}\n", name, help, type);
  };
  const auto single = [&](std::string_view name, auto value, std::string_view help) {
    family(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("inference_{} {}\n", name, value);
  };

  constexpr std::array outcomes{"ok", "failed", "unavailable", "timed_out", "cancelled"};
  family("requests_total", "counter", "Well-formed requests that have ended.");
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    text += fmt::format("inference_requests_total{{outcome=\"{}\"}} {}\n", outcomes[i], statistics.requests[i]);
  }
  single("request_seconds_total", statistics.request_seconds, "The time that those requests took.");
  single("batches_total", statistics.batches, "Batches started.");
  single("batch_rows_total", statistics.rows, "Requests in those batches.");
  single("split_batches_total", statistics.split_batches, "Batches that failed with no rank lost, and were split.");
  single("retries_total", statistics.retries, "Requests run again because a rank was lost or silent.");
  single("ranks", statistics.ranks, "Ranks that serve.");
  single("queued_requests", statistics.queued, "Requests that wait for a batch.");
  single("requests_in_flight", statistics.in_flight, "Requests in batches that are running.");
  return text;
}

}  // namespace inference
