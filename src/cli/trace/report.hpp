#pragma once

#include "cli/trace/diagnosis.hpp"

namespace tutti::cli::trace {

std::string report_as_text(const Evidence& evidence, std::span<const Finding> findings);
std::string report_as_json(const Evidence& evidence, std::span<const Finding> findings);

}  // namespace tutti::cli::trace
