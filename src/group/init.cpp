#include <tutti/init.hpp>

#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <cstdio>
#include <numeric>

#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "base/thread.hpp"
#include "control/connect.hpp"
#include "engine/loop.hpp"
#include "group/call_launcher.hpp"
#include "group/start.hpp"
#include "group/trace_folder.hpp"
#include "store/core.hpp"

namespace tutti {
namespace {

using runtime::Engine;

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
          .launch_order = options.launch_order};
}

/// The exception that is being handled. Asio reports a want of descriptors as a `std::system_error`.
Error start_up_error() noexcept {
  try {
    try {
      throw;
    } catch (const std::system_error& error) {
      if (error.code().category() == error_category() || !is_shortage(error.code().value())) throw;
      throw Error(errc::exhausted, error.what());
    }
  } catch (...) {
    return caught_error();
  }
}

/// Meeting the other ranks blocks, so it has a thread while it lasts.
class InitTask final : public runtime::Task {
 public:
  InitTask(std::shared_ptr<Engine> engine, bootstrap::Job job, detail::GroupSettings settings,
           std::shared_ptr<detail::Slot<Group>> world)
      : Task(std::move(engine)), job_(std::move(job)), settings_(std::move(settings)), world_(std::move(world)) {}

  /// Under the engine's lock.
  void begin(std::unique_ptr<runtime::LoopDriver> owned, bool is_fake) noexcept {
    runtime::LoopDriver& driver = *owned;
    engine()->begin(std::move(owned), [this] {
      error_here_ = cancelled_;
      if (cancel_) cancel_->ring();
    });
    try {
      driver.start();
      if (is_fake) return conclude();
      cancel_.emplace();
      thread_ = start_thread("tutti-init", [this, inbox = engine()->inbox()] {
        meet(inbox->doorbell());
        inbox->post([this] { conclude(); });
      });
    } catch (...) {
      error_here_ = start_up_error();
      conclude();
    }
  }

 private:
  void meet(const Doorbell& doorbell) noexcept {
    try {
      const Deadline patience{.deadline = after(Clock::now(), settings_.timeout),
                              .cancel_fd = cancel_ ? cancel_->fd() : -1};
      connections_ = control::connect_world(job_, doorbell, patience);
    } catch (...) {
      error_in_thread_ = start_up_error();
    }
  }

  /// Under the engine's lock.
  void conclude() noexcept {
    if (thread_.joinable()) thread_.join();
    cancel_.reset();
    std::optional<Error> error = error_here_ ? error_here_ : error_in_thread_;
    try {
      if (!error) open_world();
    } catch (...) {
      error = start_up_error();
    }
    connections_.control.reset();
    connections_.data.reset();
    engine()->end_start_up();
    if (error) failure_->error = *error;
    engine()->finish(*this, error ? std::move(failure_) : nullptr);
    engine()->stop_if_unused();
  }

  [[nodiscard]] int rank_within_host() const {
    if (!connections_.data || !job_.uses_shared_memory) return job_.rank;
    const std::span<const int> hosts = connections_.data->hosts();
    return static_cast<int>(std::ranges::count(hosts.first(job_.rank), hosts[job_.rank]));
  }

  void open_world() {
    settings_.local_rank = job_.local_rank.value_or(rank_within_host());
    engine()->monitor().identify(connections_.data ? connections_.data->world_id() : 0, job_.rank, job_.size);
    engine()->monitor().keep_start_up_warning(std::move(job_.warning));
    if (connections_.data) engine()->connect(std::move(connections_));
    std::vector<int> ranks(job_.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    world_->value =
        Access::group_of(std::make_shared<detail::GroupCore>(engine(), settings_, 0, job_.rank, std::move(ranks)));
  }

  void release_resources() noexcept override { world_.reset(); }

  bootstrap::Job job_;
  detail::GroupSettings settings_;
  std::shared_ptr<detail::Slot<Group>> world_;
  // These two are made beforehand, so that start-up can end when memory is out.
  const Error cancelled_{errc::aborted, "start-up was cancelled"};
  std::shared_ptr<runtime::Failure> failure_ = std::make_shared<runtime::Failure>(cancelled_);
  std::optional<Doorbell> cancel_;
  std::thread thread_;
  control::Connections connections_;
  std::optional<Error> error_here_;
  std::optional<Error> error_in_thread_;
};

asio::awaitable<void> run_in_world(const std::function<asio::awaitable<void>(Group)>* program, Async<Group> joining,
                                   Group* world) {
  *world = co_await joining;
  co_await (*program)(*world);
  co_await world->close();
}

/// Without allocating, since a want of memory may be what is reported.
void report_failure(Group& world, const char* message) noexcept {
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

Async<Group> begin_start_up(const asio::any_io_executor& executor, const InitOptions& options,
                            bootstrap::RankSource rank_source) {
  if (!executor) reject("init: the executor is null");
  detail::GroupSettings settings = settings_in(options);
  const bool is_fake = settings.backends[DeviceType::cpu] == fake_backend;
  bootstrap::Job job = bootstrap::find_job(options, is_fake, rank_source);
  if (options.store != nullptr) detail::StoreCore::of(*options.store).use_for_bootstrap(job.store_location);
  job.config_fingerprint = fmt::format("the backend {}", settings.backends[DeviceType::cpu]);

  const auto engine = std::make_shared<Engine>(limits_in(options));
  std::unique_ptr<runtime::LoopDriver> driver = runtime::LoopDriver::create(*engine, executor, options.progress);
  const auto world = std::make_shared<detail::Slot<Group>>();
  auto* start_up = new InitTask(engine, std::move(job), std::move(settings), world);
  Async<Group> joining({detail::Handle(start_up), world});
  const Engine::Lock lock(*engine);
  start_up->begin(std::move(driver), is_fake);
  return joining;
}

}  // namespace

Async<Group> detail::start_world(const asio::any_io_executor& executor, const InitOptions& options,
                                 bootstrap::RankSource rank_source) {
  try {
    return begin_start_up(executor, options, rank_source);
  } catch (...) {
    throw start_up_error();
  }
}

Async<Group> init(const asio::any_io_executor& executor, const InitOptions& options) {
  return detail::start_world(executor, options, bootstrap::RankSource::launcher);
}

int run(const std::function<asio::awaitable<void>(Group)>& program, const InitOptions& options) noexcept {
  std::optional<asio::io_context> loop;
  Group world;
  try {
    loop.emplace();
    asio::co_spawn(*loop, run_in_world(&program, init(loop->get_executor(), options), &world),
                   [](const std::exception_ptr& error) {
                     if (error) std::rethrow_exception(error);
                   });
    loop->run();
    return 0;
  } catch (const std::exception& error) {
    report_failure(world, error.what());
  } catch (...) {
    report_failure(world, "an exception that is not a std::exception");
  }
  return 1;
}

}  // namespace tutti
