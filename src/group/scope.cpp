// `Group::scope`.
#include <fmt/format.h>

#include "base/raise.hpp"
#include "group/call_launcher.hpp"

namespace tutti {
namespace {

std::string default_scope_name(const detail::GroupCore& parent, std::uint64_t id) {
  const fmt::format_int digits(id);
  std::string name = parent.name();
  name += '#';
  name.append(digits.data(), digits.size());
  return name;
}

}  // namespace

Group Group::scope(std::uint64_t id, const ScopeOptions& options) const {
  detail::GroupCore& parent = Access::core_of(*this);
  return CallLauncher::or_leave_world(parent, [&] {
    std::string name = options.name.empty() ? default_scope_name(parent, id) : std::string(options.name);
    runtime::Scheduler& scheduler = *parent.scheduler;
    const runtime::Scheduler::Lock lock(scheduler, runtime::Scheduler::keep_fast_calls);
    scheduler.catch_up();
    if (parent.communicator->lifecycle.is_closing()) reject("scope: the group is closed");
    const Duration limit = detail::checked_timeout(options.timeout.limit().value_or(parent.communicator->timeout));
    runtime::GroupTable& groups = parent.world.groups();
    if (parent.has_real_peers()) scheduler.contain([&] { groups.take_scope_ends(); });
    if (groups.is_taken(parent.context_of_scope(id))) {
      reject("scope: the id {} has been used in '{}' already: give each request a new one", id, parent.name());
    }
    return Access::group_of(make_recycled<detail::GroupCore>(parent, id, std::move(name), limit));
  });
}

}  // namespace tutti
