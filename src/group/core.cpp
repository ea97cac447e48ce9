#include "group/core.hpp"

#include "backend/names.hpp"
#include "base/hash.hpp"
#include "base/raise.hpp"

namespace tutti::detail {

GroupCore::GroupCore(std::shared_ptr<runtime::Scheduler> owner, runtime::World& its_world, GroupSettings given,
                     std::uint64_t context, int rank, std::vector<int> world_ranks, const runtime::GroupOrigin& origin)
    : scheduler(std::move(owner)),
      world(its_world),
      settings(std::move(given)),
      backend(*settings.registry->find(settings.backends[DeviceType::cpu])),
      is_native(backend.name == native_backend),
      backend_digest(mix_all(0, backend.name)),
      communicator(world.groups().open({.context = context,
                                        .rank = rank,
                                        .world_ranks = std::move(world_ranks),
                                        .name = settings.name,
                                        .backend = backend,
                                        .timeout = settings.timeout,
                                        .origin = origin})) {}

/// Closing may take a while even with no call pending, as when the system still holds sent messages. The destructor of
/// a context waits for that. With `no_loop` this must, since the process may be about to exit.
GroupCore::~GroupCore() {
  if (scheduler->is_inherited()) return;
  Handle closed;
  {
    const runtime::Scheduler::Lock lock(*scheduler, runtime::Scheduler::keep_fast_calls);
    scheduler->contain([&] {
      scheduler->catch_up();
      if (!members().is_scope || communicator->counters.pending > 0) scheduler->fall_back();
      communicator->close(nullptr);
      if (!settings.has_no_loop || communicator->is_busy() || communicator->lifecycle.is_closed()) return;
      auto* task = new runtime::Task(scheduler);  // NOLINT(bugprone-unhandled-exception-at-new): `contain` does.
      closed = Handle(task);
      communicator->close(task);
    });
  }
  if (closed) closed->wait();
}

BackendMap choose_backends(std::string_view text, std::string_view setting, const BackendRegistry& registry) {
  BackendMap backends = BackendMap::parse(text, setting, registry);
  if (backends[DeviceType::cpu].empty()) reject("{}='{}' names no backend for the cpu", setting, text);
  return backends;
}

std::optional<int> checked_device(std::optional<int> device) {
  if (device && *device < 0) reject("device={} must be the ordinal of a GPU", *device);
  return device;
}

StreamChoice choose_streams(std::optional<GpuStreams> kind, std::optional<int> priority, StreamChoice inherited) {
  const StreamChoice choice{.kind = kind.value_or(inherited.kind),
                            .priority = priority ? priority : inherited.priority};
  if (priority && choice.kind != GpuStreams::own) reject("stream_priority needs streams = GpuStreams::own");
  return choice;
}

Duration checked_timeout(Duration limit, std::string_view setting) {
  if (limit <= Duration::zero()) reject("{} must be positive, but is {:g} s", setting, seconds_in(limit));
  return limit;
}

}  // namespace tutti::detail
