#include <algorithm>

#include "base/raise.hpp"
#include "group/call_launcher.hpp"

namespace tutti {
namespace {

using runtime::Scheduler;

/// A group's state, for as long as this holds its scheduler's lock.
class Locked {
 public:
  explicit Locked(const Group& group) : core_(Access::core_of(group)), lock_(*core_.scheduler) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() = default;

  runtime::Communicator* operator->() const noexcept { return core_.communicator.get(); }

  /// Runs `work(communicator)`. If that runs out of memory, the group has failed by the time this returns.
  void change(const auto& work) const {
    core_.scheduler->contain([&] { work(*core_.communicator); });
  }

 private:
  const detail::GroupCore& core_;
  Scheduler::Lock lock_;
};

Duration required(Timeout timeout, std::string_view argument) {
  return detail::checked_timeout(timeout.limit().value_or(Duration::zero()), argument);
}

}  // namespace

int Group::rank() const { return Access::peek(*this).members().rank; }
int Group::size() const { return Access::peek(*this).members().size(); }
int Group::local_rank() const { return Access::peek(*this).settings.local_rank; }
const std::vector<int>& Group::global_ranks() const { return Access::peek(*this).members().world_ranks; }

int Group::global_rank(int group_rank) const {
  if (group_rank < 0 || group_rank >= size()) reject("group_rank={} must be from 0 to {}", group_rank, size() - 1);
  return global_ranks()[group_rank];
}

std::optional<int> Group::group_rank(int global_rank) const {
  return Access::peek(*this).members().rank_of(global_rank);
}

const std::string& Group::name() const { return Access::peek(*this).name(); }
const std::string& Group::description() const { return Access::peek(*this).settings.description; }
const std::string& Group::backend(DeviceType device) const { return Access::peek(*this).settings.backends[device]; }
Device Group::device() const { return Access::peek(*this).device(); }
const BackendRegistry& Group::registry() const { return *Access::peek(*this).settings.registry; }
detail::Loop& Group::loop() const { return Access::peek(*this).scheduler->loop(); }

Counters Group::counters() const {
  const Locked group(*this);
  group->scheduler.catch_up();
  Counters counters = group->counters;
  core_->world.add_counters(counters);
  return counters;
}

Route Group::route(int rank) const {
  const int world_rank = global_rank(rank);
  const Locked group(*this);
  const transport::Network* network = core_->world.network();
  return network == nullptr ? Route() : network->route(world_rank);
}

std::chrono::nanoseconds Group::timeout() const { return Locked(*this)->timeout; }

void Group::set_timeout(Timeout timeout) const {
  const Duration limit = required(timeout, "timeout");
  Locked(*this)->timeout = limit;
}

TimeoutExtension Group::extend_timeout(Timeout extra) const try {
  Duration added = required(extra, "extra");
  {
    const Locked group(*this);
    added = std::min(added, Duration::max() - group->extension);
    group->extension += added;
  }
  const auto undo = [scheduler = core_->scheduler, group = core_->communicator, added](void*) {
    if (scheduler->is_inherited()) return;
    const Scheduler::Lock lock(*scheduler);
    group->extension -= added;
  };
  return TimeoutExtension(std::shared_ptr<void>(nullptr, undo));
} catch (const std::bad_alloc&) {
  throw Error(out_of_memory());
}

Batch Group::batch() const {
  Access::core_of(*this);
  return reporting_shortage([this] { return Batch(core_); });
}

Work Group::monitored_barrier(const MonitoredBarrierOptions& options) const {
  const CallOptions call{.timeout = options.timeout, .site = options.site};
  return CallLauncher(*this, "monitored_barrier", CallKind::barrier, call).start([](CallBuilder& builder) {
    builder.set_monitored();
  });
}

Work Group::room() const {
  const detail::GroupCore& core = Access::core_of(*this);
  return reporting_shortage([&] {
    {
      const Scheduler::Lock lock(*core.scheduler, Scheduler::keep_fast_calls);
      if (detail::Handle permit = core.communicator->try_acquire_permit()) return Work({std::move(permit)});
    }
    return Work({Locked(*this)->acquire_permit()});
  });
}

std::optional<Error> Group::error() const {
  const Locked group(*this);
  group->scheduler.catch_up();
  group.change([](runtime::Communicator& own) { own.fail_if_doomed(); });
  if (!group->failure()) return std::nullopt;
  group->failure()->is_reported = true;
  return group->failure()->error;
}

Work Group::ended() const {
  return reporting_shortage([this] { return Work({Locked(*this)->await_end()}); });
}

void Group::abort(std::string_view reason) const {
  if (Access::peek(*this).scheduler->is_inherited()) return;
  Locked(*this).change([&](runtime::Communicator& group) {
    const std::string message =
        fmt::format("rank {} aborted the {}{}{}", rank(), group.members.is_scope ? "scope" : "group",
                    reason.empty() ? "" : ": ", reason);
    group.abort(Error(errc::aborted, shortened(message, max_prose_bytes), {rank()}), /*is_reported=*/true);
  });
}

Work Group::close() const {
  if (Access::peek(*this).scheduler->is_inherited()) return {};
  auto* task = reporting_shortage([this] { return new runtime::Task(core_->scheduler); });
  detail::Handle handle(task);
  Locked(*this).change([&](runtime::Communicator& group) {
    group.scheduler.catch_up();
    group.close(task);
  });
  return Work({std::move(handle)});
}

}  // namespace tutti
