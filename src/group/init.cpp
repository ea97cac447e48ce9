#include <tutti/init.hpp>

#include <cstdio>

#include "async/thread_loop.hpp"
#include "backend/plugin/loader.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "bootstrap/foreign_job.hpp"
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
  load_plugins_named_in(backends, *registry);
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

bool gives_place_or_store(const InitOptions& options) noexcept {
  return options.rank || options.world_size || options.store != nullptr || !trimmed(options.init_method).empty();
}

/// Makes `spec` that of a world of the processes of `given`, and blocks until they know where rank 0 is.
void meet_in(const BackendJob& given, InitOptions options, detail::WorldSpec& spec) {
  if (options.elastic || bootstrap::read_switch("TUTTI_ELASTIC"))
    reject("a job that MPI has started cannot be elastic");
  options.rank = given.rank;
  options.world_size = given.size;
  spec.job = bootstrap::find_job(options, /*is_fake=*/false, bootstrap::RankSource::backend);
  const auto rendezvous = std::make_shared<bootstrap::Rendezvous>(
      given.size > 1 ? meet_through(given.all_gather, spec.job) : bootstrap::Rendezvous());
  spec.connect = [rendezvous](const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit) {
    return elastic::start_with_others(job, doorbell, limit, std::move(*rendezvous));
  };
}

/// `given` is the job, if the caller has one. Otherwise that of the backend serves, or else the launcher's.
Async<Group> begin_start_up(LoopRef loop, const InitOptions& options, bootstrap::RankSource rank_source,
                            detail::CallObserver observer, std::optional<BackendJob> given = {}) {
  std::shared_ptr<detail::Loop> bound = loop.is_no_loop() ? runtime::make_thread_loop() : loop.bind();
  if (!bound) reject("init: the executor is null");
  detail::GroupSettings settings = settings_in(options);
  settings.has_no_loop = loop.is_no_loop();
  settings.observer = std::move(observer);
  settings.progress = detail::progress_settings_in(options, settings.has_no_loop);
  const BackendInfo& backend = *settings.registry->find(settings.backends[DeviceType::cpu]);
  const bool is_fake = backend.name == fake_backend;
  if (!given && !gives_place_or_store(options)) given = backend.job;
  detail::WorldSpec spec{.loop = std::move(bound),
                         .limits = limits_in(options),
                         .settings = settings,
                         .job = {},
                         .connect = is_fake ? nullptr : elastic::enter_job,
                         .connect_limit = settings.timeout};
  if (given) {
    meet_in(*given, options, spec);
  } else {
    spec.job = bootstrap::find_job(options, is_fake, rank_source);
    if (options.store != nullptr) use_for_bootstrap(*options.store, spec.job.store_location);
  }
  spec.job.config_fingerprint =
      fmt::format("the backend {}{}", backend.name, spec.job.is_elastic ? " in an elastic world" : "");
  return detail::StartUp(std::move(spec)).world();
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

Async<Group> detail::init_from_mpi(LoopRef loop, std::int64_t communicator, const InitOptions& options) try {
  if (gives_place_or_store(options))
    reject("mpi::init takes the ranks from MPI: leave rank, world_size, init_method and store unset");
  BackendRegistry registry = options.registry != nullptr ? *options.registry : BackendRegistry();
  if (registry.find(plugin::mpi_backend) != nullptr)
    reject("mpi::init loads the mpi backend for its communicator: give it a registry that has none of that name");
  const BackendInfo mpi = plugin::load(std::string(plugin::mpi_backend), {.communicator = communicator});
  registry.add(mpi);
  InitOptions completed = options;
  completed.registry = &registry;
  if (options.backend.empty() && !bootstrap::read_variable("TUTTI_BACKEND")) completed.backend = plugin::mpi_backend;
  return begin_start_up(loop, completed, bootstrap::RankSource::backend, {}, mpi.job);
} catch (...) {
  throw caught_error();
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
