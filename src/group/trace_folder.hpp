#pragma once

#include "bootstrap/variables.hpp"

namespace tutti::detail {

/// Throws unless a trace could be written in the folder that `setting` names, once any missing part of its path has
/// been made. It leaves nothing behind. An empty setting passes.
void check_trace_folder(const bootstrap::Setting& setting);

}  // namespace tutti::detail
