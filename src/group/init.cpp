#include <tutti/init.hpp>

#include <cstdio>
#include <numeric>

#include "async/thread_loop.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "base/thread.hpp"
#include "control/connect.hpp"
#include "group/call_launcher.hpp"
#include "group/progress_settings.hpp"
#include "group/start.hpp"
#include "group/trace_folder.hpp"
#include "store/core.hpp"

namespace tutti {
namespace {

using runtime::Scheduler;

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

/// The task of `init`. Bootstrap blocks, so it has a thread while that lasts.
class InitTask final : public runtime::Task {
 public:
  InitTask(std::shared_ptr<Scheduler> scheduler, runtime::World& world, bootstrap::Job job,
           detail::GroupSettings settings, std::shared_ptr<detail::Slot<Group>> result)
      : Task(std::move(scheduler)),
        world_(world),
        job_(std::move(job)),
        settings_(std::move(settings)),
        result_(std::move(result)) {}

  /// Starts the world's driver, and then the bootstrap. It needs the scheduler's lock.
  void begin(std::unique_ptr<runtime::Driver> owned, bool is_fake) noexcept {
    runtime::Driver& driver = scheduler_.set_driver(std::move(owned));
    scheduler_.add_pending(*this);
    world_.set_start_up_canceller([this] {
      error_here_ = cancelled_;
      if (cancel_) cancel_->ring();
    });
    try {
      driver.start();
      if (is_fake) return end();
      cancel_.emplace();
      thread_ = start_thread("tutti-init", [this, queue = scheduler_.queue()] {
        connect(queue->doorbell());
        queue->post([this] { end(); });
      });
    } catch (...) {
      error_here_ = caught_error();
      end();
    }
  }

 private:
  void connect(const Doorbell& doorbell) noexcept {
    try {
      const Deadline limit{.deadline = after(Clock::now(), settings_.timeout),
                           .cancel_fd = cancel_ ? cancel_->fd() : -1};
      connections_ = control::connect_world(job_, doorbell, limit);
    } catch (...) {
      error_in_thread_ = caught_error();
    }
  }

  /// Opens the world or fails, under the scheduler's lock.
  void end() noexcept {
    if (thread_.joinable()) thread_.join();
    cancel_.reset();
    std::optional<Error> error = error_here_ ? error_here_ : error_in_thread_;
    try {
      if (!error) open_world();
    } catch (...) {
      error = caught_error();
    }
    connections_.control.reset();
    connections_.data.reset();
    world_.set_start_up_canceller(nullptr);
    if (error) failure_->error = *error;
    scheduler_.finish(*this, error ? std::move(failure_) : nullptr);
  }

  [[nodiscard]] int rank_within_host() const {
    if (!connections_.data || !job_.uses_shared_memory) return job_.rank;
    const std::span<const int> hosts = connections_.data->hosts();
    return static_cast<int>(std::ranges::count(hosts.first(job_.rank), hosts[job_.rank]));
  }

  void open_world() {
    settings_.local_rank = job_.local_rank.value_or(rank_within_host());
    world_.telemetry().identify(connections_.data ? connections_.data->world_id() : 0, job_.rank, job_.size);
    world_.telemetry().keep_start_up_warning(std::move(job_.warning));
    if (connections_.data) world_.connect(std::move(connections_));
    std::vector<int> ranks(job_.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    result_->value = Access::group_of(std::make_shared<detail::GroupCore>(scheduler_.shared_from_this(), world_,
                                                                          settings_, 0, job_.rank, std::move(ranks)));
  }

  void release_resources() noexcept override { result_.reset(); }

  Scheduler& scheduler_ = scheduler_of(*this);
  runtime::World& world_;
  bootstrap::Job job_;
  detail::GroupSettings settings_;
  std::shared_ptr<detail::Slot<Group>> result_;
  // These two are made beforehand, so that start-up can end when memory is out.
  const Error cancelled_{errc::aborted, "start-up was cancelled"};
  std::shared_ptr<runtime::Failure> failure_ = std::make_shared<runtime::Failure>(cancelled_);
  std::optional<Doorbell> cancel_;
  std::thread thread_;
  control::Connections connections_;
  std::optional<Error> error_here_;
  std::optional<Error> error_in_thread_;
};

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
  job.config_fingerprint = fmt::format("the backend {}", settings.backends[DeviceType::cpu]);

  const auto [progress, spinning] = detail::progress_settings_in(options, settings.has_no_loop);
  const auto scheduler = std::make_shared<Scheduler>(std::move(bound), spinning, runtime::TimeSource());
  runtime::World& world = runtime::World::create(*scheduler, limits_in(options));
  std::unique_ptr<runtime::Driver> driver = world.make_driver(progress);
  const auto result = std::make_shared<detail::Slot<Group>>();
  auto* task = new InitTask(scheduler, world, std::move(job), std::move(settings), result);
  Async<Group> joining({detail::Handle(task), result});
  const Scheduler::Lock lock(*scheduler);
  task->begin(std::move(driver), is_fake);
  return joining;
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
