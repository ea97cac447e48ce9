#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/error_context.hpp"
#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/call_launcher.hpp"
#include "group/child_group.hpp"
#include "group/validate.hpp"

namespace tutti {
namespace {

using runtime::Scheduler;

detail::GroupSettings settings_for(const Group& parent, const GroupOptions& options) {
  const detail::GroupCore& core = Access::core_of(parent);
  detail::GroupSettings settings = core.settings;
  settings.name = options.name;
  settings.resume_point = 0;
  settings.elasticity.reset();
  if (options.device) settings.device = detail::checked_device(options.device);
  settings.launch_order = options.launch_order.value_or(settings.launch_order);
  settings.streams = detail::choose_streams(options.streams, options.stream_priority, settings.streams);
  settings.description = options.description;
  settings.timeout = detail::checked_timeout(options.timeout.limit().value_or(parent.timeout()));
  if (!options.backend.empty()) {
    settings.backends = detail::choose_backends(options.backend, "backend", *settings.registry);
  }
  const Scheduler::Lock lock(*core.scheduler);
  if (core.communicator->lifecycle.is_closing()) reject("the group is closed");
  if (core.world.network() == nullptr && settings.backends[DeviceType::cpu] != fake_backend) {
    raise(errc::unsupported, "backend='{}' needs real peers, but the world is fake", options.backend);
  }
  return settings;
}

Async<Group> no_group(const Group& parent) {
  return Async<Group>({CallLauncher::finished(parent), std::make_shared<detail::Slot<Group>>()});
}

void check_members(std::vector<int> ranks, int size, std::string_view call) {
  std::ranges::sort(ranks);
  if (ranks.empty()) reject("{}: a group needs at least one rank", call);
  for (const int rank : {ranks.front(), ranks.back()}) {
    if (rank < 0 || rank >= size) reject("{}: {} is not a rank from 0 to {}", call, rank, size - 1);
  }
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    reject("{}: rank {} is listed twice", call, *twice);
  }
}

class SplitResult final : public runtime::CallHooks {
 public:
  SplitResult(Group parent, detail::GroupSettings settings, int color, std::uint64_t context)
      : choices(Tensor::empty({parent.size(), 2}, DType::i32)),
        parent_(std::move(parent)),
        settings_(std::move(settings)),
        color_(color),
        context_(context) {}

  const Tensor choices;  ///< Each rank's colour and key.
  const std::shared_ptr<detail::Slot<Group>> result = std::make_shared<detail::Slot<Group>>();

 private:
  void on_success(const runtime::MatchInfo& /*match*/) override {
    if (color_ == no_color) return;
    std::vector<int> ranks;
    for (int rank = 0; rank < parent_.size(); ++rank) {
      if (choices.at<int>(rank, 0) == color_) ranks.push_back(rank);
    }
    std::ranges::sort(ranks, {}, [this](int rank) { return std::pair(choices.at<int>(rank, 1), rank); });
    result->value = Access::group_of(open_child(Access::core_of(parent_), std::move(settings_), context_, ranks));
  }

  /// Ranks that have opened the new group would wait for this one. It does not know which they are, so it tells all.
  void on_group_failure(const Error& cause) override {
    if (color_ == no_color) return;
    const detail::GroupCore& core = Access::core_of(parent_);
    Membership candidates = core.members();
    candidates.context = context_;
    const std::string who = fmt::format("rank {} of '{}' failed in the split", candidates.rank, core.name());
    const Error error = in_context(who, cause);
    core.world.messenger().announce_failure(candidates, settings_.timeout, error, /*may_overtake=*/false);
    if (!candidates.is_scope) core.world.messenger().announce_departure(candidates, runtime::ControlMessage::close);
  }

  Group parent_;
  detail::GroupSettings settings_;
  int color_;
  std::uint64_t context_;
};

}  // namespace

std::shared_ptr<detail::GroupCore> open_child(const detail::GroupCore& parent, detail::GroupSettings settings,
                                              std::uint64_t context, const std::vector<int>& ranks, bool is_successor) {
  std::vector<int> world_ranks;
  world_ranks.reserve(ranks.size());
  for (const int rank : ranks) world_ranks.push_back(parent.members().world_ranks[rank]);
  const auto own = static_cast<int>(std::ranges::find(ranks, parent.members().rank) - ranks.begin());
  const runtime::GroupOrigin origin{.source = parent.communicator.get(),
                                    .is_successor = is_successor,
                                    .is_named = !is_successor && !settings.name.empty(),
                                    .scope_id = parent.communicator->label->scope_id};
  if (settings.name.empty()) settings.name = fmt::format("{}/{:08x}", parent.name(), context >> 32U);
  return std::make_shared<detail::GroupCore>(parent.scheduler, parent.world, std::move(settings), context, own,
                                             std::move(world_ranks), origin);
}

Async<Group> Group::new_group(const Ranks& ranks, const GroupOptions& options) const {
  return CallLauncher::or_leave_world(Access::core_of(*this), [&] {
    check_members(ranks, size(), "new_group");
    detail::GroupSettings settings = settings_for(*this, options);
    if (std::ranges::count(ranks, rank()) == 0) return no_group(*this);
    const auto result = std::make_shared<detail::Slot<Group>>();
    const std::uint64_t seed = mix_all(mix(core_->members().context, static_cast<int>(ContextSeed::list)), ranks);
    const detail::Handle handle = CallLauncher::finished(*this);
    const Scheduler::Lock lock(*core_->scheduler);
    if (core_->communicator->lifecycle.is_closing()) reject("the group is closed");
    result->value =
        Access::group_of(open_child(*core_, std::move(settings), mix(seed, core_->children_by_members[seed]++), ranks));
    return Async<Group>({handle, result});
  });
}

Async<Group> Group::new_subgroups(int group_size, const GroupOptions& options) const {
  return CallLauncher::or_leave_world(Access::core_of(*this), [&] {
    if (group_size < 1 || size() % group_size != 0) {
      reject("new_subgroups: group_size={} must divide the {} ranks", group_size, size());
    }
    std::vector<int> ranks(group_size);
    std::iota(ranks.begin(), ranks.end(), rank() - rank() % group_size);
    return new_group(ranks, options);
  });
}

Async<Group> Group::new_subgroups_by_enumeration(const std::vector<std::vector<int>>& groups,
                                                 const GroupOptions& options) const {
  return CallLauncher::or_leave_world(Access::core_of(*this), [&] {
    std::vector<int> all;
    for (const std::vector<int>& ranks : groups) all.insert(all.end(), ranks.begin(), ranks.end());
    check_members(all, size(), "new_subgroups_by_enumeration");
    const auto own =
        std::ranges::find_if(groups, [&](const auto& ranks) { return std::ranges::count(ranks, rank()) > 0; });
    return own == groups.end() ? no_group(*this) : new_group(*own, options);
  });
}

Async<Group> Group::split(int color, int key, const GroupOptions& options) const {
  std::shared_ptr<detail::Slot<Group>> result;
  const Work work =
      CallLauncher(*this, "split", CallKind::all_gather, CallOptions{.site = options.site})
          .start([&](CallBuilder& builder) {
            if (color < 0 && color != no_color) reject("color={} must be no_color, or at least 0", color);
            if (!core_->has_real_peers() && size() > 1) {
              raise(errc::unsupported, "the fake backend cannot know the other ranks' colours: use new_group");
            }
            detail::GroupSettings settings = settings_for(*this, options);
            std::uint64_t context = mix(core_->members().context, static_cast<int>(ContextSeed::split));
            {
              const Scheduler::Lock lock(*core_->scheduler);
              context = mix(mix(context, core_->splits++), color);
            }
            const auto split_result = std::make_shared<SplitResult>(*this, std::move(settings), color, context);
            validate::all_gather(builder, split_result->choices, Tensor::copy_of(std::array{color, key}), {});
            builder.hash_into_signature(static_cast<int>(ContextSeed::split));
            builder.run_natively();
            builder.set_hooks(split_result);
            result = split_result->result;
          });
  return Async<Group>({work.future().handle, result});
}

}  // namespace tutti
