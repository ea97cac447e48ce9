#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "group/call_launcher.hpp"
#include "group/child_group.hpp"

namespace tutti {
namespace {

std::vector<int> checked_exclusions(std::span<const int> given, int size) {
  std::vector<int> ranks(given.begin(), given.end());
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size) reject("shrink: exclude has {}, which is not a rank from 0 to {}", rank, size - 1);
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

/// A rank that a timeout names may pass that error's ranks to `shrink`, and has not thereby chosen to leave.
bool is_blamed_for_a_timeout(const Group& group) {
  const std::optional<Error> cause = group.error();
  return cause && cause->code() == errc::timeout && std::ranges::count(cause->ranks(), group.rank()) > 0;
}

/// Opens the group of the survivors, under the scheduler's lock. Every `shrink` of a group gives the same one.
Group open_successor(detail::GroupCore& old, const runtime::Survivors& survivors) {
  if (old.successor) {
    if (std::shared_ptr<detail::GroupCore> core = old.successor->lock()) return Access::group_of(std::move(core));
    reject("shrink: the group has shrunk already, and the result has been dropped");
  }
  detail::GroupSettings settings = old.settings;
  settings.timeout = old.communicator->timeout;
  settings.resume_point = survivors.progress;
  const std::uint64_t context = mix(old.members().context, static_cast<int>(ContextSeed::shrink));
  const std::shared_ptr<detail::GroupCore> core =
      open_child(old, std::move(settings), context, survivors.ranks.ranks(), /*is_successor=*/true);
  old.successor = core;
  return Access::group_of(core);
}

}  // namespace

Async<Group> Group::shrink(const ShrinkOptions& options) const {
  return CallLauncher::or_leave_world(Access::core_of(*this), [&] {
    const std::vector<int> excluded = checked_exclusions(options.exclude, size());
    const Duration limit = detail::checked_timeout(options.timeout.limit().value_or(timeout()));
    const auto result = std::make_shared<detail::Slot<Group>>();
    const bool is_leaving = std::ranges::binary_search(excluded, rank()) && !is_blamed_for_a_timeout(*this);
    runtime::ShrinkVote::OnDecided on_decided = [core = core_, result,
                                                 is_leaving](const runtime::Survivors& survivors) {
      const int own = core->members().rank;
      if (survivors.ranks.contains(own)) {
        result->value = open_successor(*core, survivors);
      } else if (!is_leaving) {
        const std::vector<int> ranks = survivors.ranks.ranks();
        const std::string rest = ranks.empty() ? "no rank" : name_ranks(ranks);
        throw Error(errc::aborted, fmt::format("rank {} has been voted out, and {} went on without it", own, rest),
                    {own});
      }
    };
    runtime::Communicator& group = *core_->communicator;
    if (!group.has_real_peers()) raise(errc::unsupported, "shrink: the fake backend has no other ranks to agree with");
    if (group.members.is_scope)
      raise(errc::unsupported, "shrink: a scope cannot shrink: shrink the group that it is from");
    auto task = std::make_unique<runtime::Task>(core_->scheduler);
    const runtime::Scheduler::Lock lock(*core_->scheduler);
    if (group.lifecycle.is_closing()) reject("shrink: the group is closed");
    if (core_->exclusion) {
      core_->scheduler->finish(*task, std::make_shared<runtime::Failure>(*core_->exclusion));
    } else {
      group.shrink(excluded, limit, options.with_subgroups, *task, std::move(on_decided));
    }
    return Async<Group>({detail::Handle(task.release()), result});
  });
}

std::int64_t Group::calls_completed() const {
  const runtime::Scheduler::Lock lock(*Access::core_of(*this).scheduler);
  return core_->communicator->calls_completed();
}

std::int64_t Group::resume_point() const { return Access::peek(*this).settings.resume_point; }

}  // namespace tutti
