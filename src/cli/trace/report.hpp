#pragma once

#include "cli/trace/diagnosis.hpp"

namespace tutti::cli::trace {

std::string report_as_text(const TraceSet& traces, std::span<const Finding> findings);
std::string report_as_json(const TraceSet& traces, std::span<const Finding> findings);

}  // namespace tutti::cli::trace
