#include <tutti/init.hpp>

#include <cstdio>

#include "async/thread_loop.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "group/start.hpp"
#include "group/start_up.hpp"
#include "group/trace_folder.hpp"
#include "store/core.hpp"

namespace tutti {
namespace {

constexpr Duration default_timeout = std::chrono::minutes(10);
constexpr std::int64_t most_trace_calls = 1'000'000;

runtime::Limits limits_in(const InitOptions& options) {
  if (options.max_pending < 2) reject("max_pending={} must be at least 2", options.max_pending);
  if (options.max_object_bytes < 0) reject("max_object_bytes={} must not be negative", options.max_object_bytes);
  if (options.fusion_bytes < 0) reject("fusion_bytes={} must not be negative", options.fusion_bytes);
  if (options.trace_calls < 0 || options.trace_calls > most_trace_calls) {
    reject("trace_calls={} must be from 0 to {}", options.trace_calls, most_trace_calls);
  }
  const bootstrap::Setting trace_dir("trace_dir", options.trace_dir, "TUTTI_TRACE_DIR");
  detail::check_trace_folder(trace_dir);
  return {.max_pending = options.max_pending,
          .max_object_bytes = options.max_object_bytes,
          .fusion_bytes = options.fusion_bytes,
          .trace_calls = options.trace_calls,
          .trace_dir = trace_dir.value};
}

detail::GroupSettings settings_in(const InitOptions& options) {
  const auto registry =
      std::make_shared<BackendRegistry>(options.registry != nullptr ? *options.registry : BackendRegistry());
  const char* setting = options.backend.empty() ? "TUTTI_BACKEND" : "backend";
  const std::string backends = options.backend.empty()
                                   ? bootstrap::read_variable(setting).value_or(std::string(default_backends))
                                   : std::string(options.backend);
  return {.registry = registry,
          .backends = detail::choose_backends(backends, setting, *registry),
          .name = "world",
          .description = {},
          .timeout = detail::checked_timeout(options.timeout.limit().value_or(default_timeout)),
          .device = detail::checked_device(options.device),
          .launch_order = options.launch_order,
          .streams = detail::choose_streams(options.streams, options.stream_priority)};
}

/// Makes `store` the one that a job meets in.
void use_for_bootstrap(const Store& store, bootstrap::StoreLocation& location) {
  const detail::StoreCore& core = detail::StoreCore::of(store);
  location.open = [backend = core.backend](const RendezvousRequest& /*request*/) { return backend; };
  location.prefix.insert(0, core.prefix);
}

Async<Group> begin_start_up(LoopRef loop, const InitOptions& options, bootstrap::RankSource rank_source,
                            detail::CallObserver observer) {
  std::shared_ptr<detail::Loop> bound = loop.is_no_loop() ? runtime::make_thread_loop() : loop.bind();
  if (!bound) reject("init: the executor is null");
  detail::GroupSettings settings = settings_in(options);
  settings.has_no_loop = loop.is_no_loop();
  settings.observer = std::move(observer);
  const bool is_fake = settings.backends[DeviceType::cpu] == fake_backend;
  bootstrap::Job job = bootstrap::find_job(options, is_fake, rank_source);
  if (options.store != nullptr) use_for_bootstrap(*options.store, job.store_location);
  job.config_fingerprint =
      fmt::format("the backend {}{}", settings.backends[DeviceType::cpu], job.is_elastic ? " in an elastic world" : "");
  settings.progress = detail::progress_settings_in(options, settings.has_no_loop);
  const Duration limit = settings.timeout;
  return detail::StartUp({.loop = std::move(bound),
                          .limits = limits_in(options),
                          .settings = std::move(settings),
                          .job = std::move(job),
                          .connect = is_fake ? nullptr : elastic::enter_job,
                          .connect_limit = limit})
      .world();
}

}  // namespace

Async<Group> detail::start_world(LoopRef loop, const InitOptions& options, bootstrap::RankSource rank_source,
                                 CallObserver observer) {
  try {
    return begin_start_up(loop, options, rank_source, std::move(observer));
  } catch (...) {
    throw caught_error();
  }
}

Async<Group> init(LoopRef loop, const InitOptions& options) {
  return detail::start_world(loop, options, bootstrap::RankSource::launcher);
}

void detail::report_program_failure(const Group& world, const char* message) noexcept {
  if (!world) {
    std::fprintf(stderr, "tutti: %s\n", message);
    return;
  }
  std::fprintf(stderr, "tutti: rank %d: %s\n", world.rank(), message);
  try {
    world.abort(message);
  } catch (const std::exception&) {
    return;  // The loop is about to be destroyed, which aborts the world too.
  }
}

}  // namespace tutti
