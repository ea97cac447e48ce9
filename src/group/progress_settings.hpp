#pragma once

#include <tutti/options.hpp>

#include "scheduler/spinning.hpp"

namespace tutti::detail {

/// Which threads drive a world, and how they wait.
struct ProgressSettings {
  Progress progress;
  runtime::Spinning spinning;
};

/// Reads `progress` and `spin`, and their variables. Throws `invalid_argument` for a bad value.
ProgressSettings progress_settings_in(const InitOptions& options, bool has_no_loop);

}  // namespace tutti::detail
