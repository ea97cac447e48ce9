#pragma once

#include "cli/trace/dump.hpp"

namespace tutti::cli::trace {

/// Writes every call in Chrome's trace event format, with a process for each rank. Throws if it cannot.
void write_timeline(const TraceSet& traces, const std::filesystem::path& path);

}  // namespace tutti::cli::trace
