#include "group/core.hpp"

#include "backend/names.hpp"
#include "base/hash.hpp"
#include "base/raise.hpp"

namespace tutti::detail {

GroupCore::GroupCore(std::shared_ptr<runtime::Scheduler> owner, runtime::World& its_world, GroupSettings given,
                     std::uint64_t context, int rank, std::vector<int> world_ranks, const runtime::GroupOrigin& origin)
    : scheduler(std::move(owner)),
      world(its_world),
      shared_settings(std::make_shared<GroupSettings>(std::move(given))),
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

GroupCore::GroupCore(GroupCore& parent, std::uint64_t id, std::string&& name, Duration timeout)
    : scheduler(parent.scheduler),
      world(parent.world),
      shared_settings(parent.settings_for_scopes()),
      backend(parent.is_native ? parent.backend : *settings.registry->find(settings.backends[DeviceType::cpu])),
      is_native(parent.has_real_peers()),
      backend_digest(parent.is_native ? parent.backend_digest : mix_all(0, backend.name)),
      communicator(world.groups().open(
          {.context = parent.context_of_scope(id),
           .rank = parent.members().rank,
           .world_ranks = parent.members().world_ranks,
           .name = std::move(name),
           .backend = backend,
           .timeout = timeout,
           .origin = {
               .source = parent.communicator.get(), .is_named = false, .has_same_ranks = true, .scope_id = id}})) {}

/// Scopes use the native backend. Others could stop one request's call only by closing connections that all share.
const std::shared_ptr<const GroupSettings>& GroupCore::settings_for_scopes() {
  if (members().is_scope) return shared_settings;
  if (!scope_settings_) {
    const auto made = std::make_shared<GroupSettings>(settings);
    made->resume_point = 0;
    made->elasticity.reset();
    if (has_real_peers()) made->backends.set(DeviceType::cpu, native_backend);
    scope_settings_ = made;
  }
  return scope_settings_;
}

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
