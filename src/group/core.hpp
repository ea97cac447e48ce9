#pragma once

#include <unordered_map>

#include "backend/registry.hpp"
#include "engine/communicator.hpp"

namespace tutti::detail {

/// What a new group is given, apart from its members.
struct GroupSettings {
  std::shared_ptr<const BackendRegistry> registry;
  BackendMap backends;
  std::string name;
  std::string description;
  Duration timeout{};
  int local_rank = 0;
  std::optional<int> device{};
  LaunchOrder launch_order = LaunchOrder::as_called;
  std::int64_t resume_point = 0;
  /// Is shown each call as it is made. `TimeEstimator` sets it, on a new world that nobody else holds yet.
  mutable std::function<void(const Call&, const Membership&)> observer{};
};

/// What the handles of one group share. When the last goes, the group closes as soon as its calls have finished.
struct GroupCore {
  /// Under the engine's lock. It must be destroyed without that.
  GroupCore(std::shared_ptr<runtime::Engine> world, GroupSettings given, std::uint64_t context, int rank,
            std::vector<int> world_ranks);
  GroupCore(const GroupCore&) = delete;
  GroupCore& operator=(const GroupCore&) = delete;
  ~GroupCore();

  [[nodiscard]] Device device() const noexcept { return gpu(settings.device.value_or(settings.local_rank)); }
  [[nodiscard]] const Membership& members() const noexcept { return communicator->members(); }

  const std::shared_ptr<runtime::Engine> engine;
  const GroupSettings settings;
  const BackendInfo& backend;          ///< For the CPU.
  const std::uint64_t backend_digest;  ///< Part of every signature.
  const std::shared_ptr<runtime::Communicator> communicator;

  // Under the engine's lock. From these, the members of a child all compute the same context for it.
  std::unordered_map<std::uint64_t, std::uint64_t> children_by_members;
  std::uint64_t splits = 0;
  std::optional<std::weak_ptr<GroupCore>> successor;  ///< Once it has shrunk.
};

/// The backends that `text` names, of which one must serve the CPU. Errors name `setting`.
BackendMap choose_backends(std::string_view text, std::string_view setting, const BackendRegistry& registry);

/// Throws if it is negative.
std::optional<int> checked_device(std::optional<int> device);

/// Throws unless `limit` is positive. Errors name `setting`.
Duration checked_timeout(Duration limit, std::string_view setting = "timeout");

}  // namespace tutti::detail
