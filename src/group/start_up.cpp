#include "group/start_up.hpp"

#include <numeric>
#include <set>

#include "base/error_context.hpp"
#include "group/access.hpp"
#include "scheduler/task_thread.hpp"

namespace tutti::detail {
namespace {

using runtime::Scheduler;

/// The task of a `StartUp`. Bootstrap blocks, so it has a thread while that lasts.
class InitTask final : public runtime::Task {
 public:
  InitTask(std::shared_ptr<Scheduler> scheduler, runtime::World& world, WorldSpec spec,
           std::shared_ptr<Slot<Group>> result)
      : Task(std::move(scheduler)), world_(world), spec_(std::move(spec)), result_(std::move(result)) {}

  /// Starts the world's driver, and then the bootstrap. It needs the scheduler's lock.
  void begin(std::unique_ptr<runtime::Driver> owned) noexcept {
    runtime::Driver& driver = scheduler_.set_driver(std::move(owned));
    scheduler_.add_pending(*this);
    world_.set_start_up_canceller([this] {
      error_here_ = cancelled_;
      if (cancel_) cancel_->ring();
    });
    try {
      driver.start();
      if (!spec_.connect) return end();
      cancel_.emplace();
      thread_.start(
          "tutti-init", scheduler_, [this, &doorbell = scheduler_.queue()->doorbell()] { connect(doorbell); },
          [this] { end(); });
    } catch (...) {
      error_here_ = caught_error();
      end();
    }
  }

 private:
  void connect(const Doorbell& doorbell) noexcept {
    try {
      const Deadline limit{.deadline = after(Clock::now(), spec_.connect_limit),
                           .cancel_fd = cancel_ ? cancel_->fd() : -1};
      entry_ = spec_.connect(spec_.job, doorbell, limit);
    } catch (...) {
      error_in_thread_ = caught_error();
    }
  }

  /// Opens the world or fails, under the scheduler's lock.
  void end() noexcept {
    cancel_.reset();
    std::optional<Error> error = error_here_ ? error_here_ : error_in_thread_;
    try {
      if (!error) open_world();
    } catch (...) {
      error = caught_error();
    }
    entry_.connections.control.reset();
    entry_.connections.data.reset();
    world_.set_start_up_canceller(nullptr);
    if (error) failure_->error = *error;
    scheduler_.finish(*this, error ? std::move(failure_) : nullptr);
  }

  /// Ranks that have no local rank yet take the lowest that are free on their host, in order.
  [[nodiscard]] int choose_local_rank() const {
    const transport::Network* network = spec_.job.uses_shared_memory ? entry_.connections.data.get() : nullptr;
    if (network == nullptr && entry_.local_ranks.empty()) return entry_.rank;
    std::set<int> taken;
    int chosen = 0;
    for (int rank = 0; rank < entry_.size; ++rank) {
      if (network != nullptr && network->hosts()[rank] != network->hosts()[entry_.rank]) continue;
      if (!entry_.local_ranks.empty() && entry_.local_ranks[rank] != elastic::newcomer) {
        taken.insert(entry_.local_ranks[rank]);
      } else if (rank < entry_.rank) {
        ++chosen;
      }
    }
    for (const int other : taken) chosen += other <= chosen ? 1 : 0;
    return chosen;
  }

  void open_world() {
    GroupSettings& settings = spec_.settings;
    const transport::Network* network = entry_.connections.data.get();
    settings.local_rank = spec_.job.local_rank ? *spec_.job.local_rank : choose_local_rank();
    if (spec_.job.is_elastic)
      settings.elasticity = {.has_store = entry_.lobby != nullptr, .lobby = entry_.lobby, .place = entry_.place};
    world_.telemetry().identify(network != nullptr ? network->world_id() : 0, entry_.rank, entry_.size);
    world_.telemetry().keep_start_up_warning(std::move(spec_.job.warning));
    if (network != nullptr) world_.connect(std::move(entry_.connections), entry_.lobby);
    std::vector<int> ranks(entry_.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    const auto core =
        std::make_shared<GroupCore>(scheduler_.shared_from_this(), world_, settings, 0, entry_.rank, std::move(ranks));
    for (int rank = 0; rank < std::ssize(entry_.local_ranks); ++rank) {
      if (entry_.local_ranks[rank] == elastic::newcomer) core->newcomers.push_back(rank);
    }
    result_->value = Access::group_of(core);
  }

  void release_resources() noexcept override {
    spec_.connect = nullptr;
    entry_.lobby.reset();
    result_.reset();
  }

  Scheduler& scheduler_ = scheduler_of(*this);
  runtime::World& world_;
  WorldSpec spec_;
  std::shared_ptr<Slot<Group>> result_;
  // These two are made beforehand, so that start-up can end when memory is out.
  const Error cancelled_{errc::aborted, "start-up was cancelled"};
  std::shared_ptr<runtime::Failure> failure_ = std::make_shared<runtime::Failure>(cancelled_);
  std::optional<Doorbell> cancel_;
  runtime::TaskThread thread_;
  elastic::Entry entry_{.connections = {}, .rank = spec_.job.rank, .size = spec_.job.size};
  std::optional<Error> error_here_;
  std::optional<Error> error_in_thread_;
};

}  // namespace

StartUp::StartUp(WorldSpec spec)
    : scheduler_(
          std::make_shared<Scheduler>(std::move(spec.loop), spec.settings.progress.spinning, runtime::TimeSource())),
      world_(runtime::World::create(*scheduler_, std::move(spec.limits))) {
  std::unique_ptr<runtime::Driver> driver = world_.make_driver(spec.settings.progress.progress);
  const auto result = std::make_shared<Slot<Group>>();
  auto* task = new InitTask(scheduler_, world_, std::move(spec), result);
  group_ = Async<Group>({Handle(task), result});
  const Scheduler::Lock lock(*scheduler_);
  task->begin(std::move(driver));
}

void StartUp::cancel() const {
  const Scheduler::Lock lock(*scheduler_);
  world_.abort_everything(Error(errc::aborted, "start-up was cancelled"));
}

}  // namespace tutti::detail
