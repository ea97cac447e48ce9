#include "group/progress_settings.hpp"

#include "base/raise.hpp"
#include "bootstrap/cgroups.hpp"
#include "bootstrap/variables.hpp"

namespace tutti::detail {
namespace {

Progress progress_in(const InitOptions& options) {
  if (options.progress == Progress::thread) return Progress::thread;
  return bootstrap::Setting("TUTTI_PROGRESS").chooses("thread", "executor") ? Progress::thread : Progress::executor;
}

std::optional<Duration> spin_in(const InitOptions& options) {
  if (const std::optional<Duration> given = options.spin.limit()) {
    if (*given < Duration::zero()) reject("spin must not be negative");
    return given;
  }
  const std::optional<int> microseconds = bootstrap::read_number("TUTTI_SPIN_US");
  if (!microseconds) return std::nullopt;
  if (*microseconds < 0) reject("TUTTI_SPIN_US={} must not be negative", *microseconds);
  return std::chrono::microseconds(*microseconds);
}

}  // namespace

ProgressSettings progress_settings_in(const InitOptions& options, bool has_no_loop) {
  using runtime::Spinning;
  ProgressSettings settings{.progress = progress_in(options), .spinning = {}};
  const bool has_thread = settings.progress == Progress::thread;
  if (const std::optional<Duration> spin = spin_in(options)) {
    settings.spinning = Spinning::fixed(*spin);
  } else if (!has_thread && !has_no_loop && !bootstrap::has_cpu_quota()) {
    // A thread of the world's own would poll on a core that its caller may be computing on.
    settings.spinning = Spinning::adaptive();
  }
  if (has_thread) settings.spinning.standby = std::chrono::milliseconds(1);
  settings.spinning.rests_for_waiters = has_no_loop && !has_thread;
  return settings;
}

}  // namespace tutti::detail
