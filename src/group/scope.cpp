// `Group::scope`.
#include <fmt/format.h>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/call_launcher.hpp"
#include "group/child_group.hpp"

namespace tutti {
namespace {

using runtime::Scheduler;

/// Other backends could stop one request's call only by closing the connections that all share.
detail::GroupSettings scope_settings(const detail::GroupCore& parent, std::uint64_t id, const ScopeOptions& options) {
  detail::GroupSettings settings = parent.settings;
  if (options.name.empty()) {
    const fmt::format_int digits(id);
    settings.name.append(1, '#').append(digits.data(), digits.size());
  } else {
    settings.name = options.name;
  }
  settings.resume_point = 0;
  if (parent.has_real_peers() && !parent.is_native) settings.backends.set(DeviceType::cpu, native_backend);
  return settings;
}

}  // namespace

Group Group::scope(std::uint64_t id, const ScopeOptions& options) const {
  const detail::GroupCore& parent = Access::core_of(*this);
  return CallLauncher::or_leave_world(parent, [&] {
    detail::GroupSettings settings = scope_settings(parent, id, options);
    const Membership& members = parent.members();
    const std::uint64_t context = mix(members.context, static_cast<int>(ContextSeed::scope)) + id;
    Scheduler& scheduler = *parent.scheduler;
    const Scheduler::Lock lock(scheduler, Scheduler::keep_fast_calls);
    scheduler.catch_up();
    if (parent.communicator->lifecycle.is_closing()) reject("scope: the group is closed");
    settings.timeout = detail::checked_timeout(options.timeout.limit().value_or(parent.communicator->timeout));
    runtime::GroupTable& groups = parent.world.groups();
    if (parent.has_real_peers()) scheduler.contain([&] { groups.take_scope_ends(); });
    if (groups.scopes().has_opened(context)) {
      reject("scope: the id {} has been used in '{}' already: give each request a new one", id, parent.settings.name);
    }
    const runtime::GroupOrigin origin{.source = parent.communicator.get(), .is_named = false, .scope_id = id};
    return Access::group_of(make_recycled<detail::GroupCore>(parent.scheduler, parent.world, std::move(settings),
                                                             context, members.rank, members.world_ranks, origin));
  });
}

}  // namespace tutti
