#include "cli/trace/trace.hpp"

#include <fmt/format.h>

#include "cli/trace/report.hpp"
#include "cli/trace/timeline.hpp"

namespace tutti::cli {

void explain_dumps(const TraceOptions& options) {
  const std::vector<std::filesystem::path> paths(options.paths.begin(), options.paths.end());
  const trace::TraceSet traces = trace::read_traces(paths);
  const std::vector<trace::Finding> findings = trace::diagnose(traces);
  if (!options.timeline.empty()) trace::write_timeline(traces, options.timeline);
  fmt::print("{}", (options.json ? trace::report_as_json : trace::report_as_text)(traces, findings));
}

}  // namespace tutti::cli
