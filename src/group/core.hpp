#pragma once

#include <unordered_map>

#include "backend/gpu_backend.hpp"
#include "backend/registry.hpp"
#include "base/hash.hpp"
#include "group/progress_settings.hpp"
#include "world/world.hpp"

namespace tutti::elastic {
class Lobby;
}  // namespace tutti::elastic

namespace tutti::detail {

/// Is shown each call of a group as it is made.
using CallObserver = std::function<void(const Call&, const Membership&)>;

/// Contexts made in different ways start from different seeds.
enum class ContextSeed : std::uint8_t { list = 1, split, shrink, scope, grow };

/// What a group needs to grow. Only an elastic job's world has it, and the groups that `shrink` makes of that.
struct Elasticity {
  bool has_store = false;                 ///< Without one, nobody can join.
  std::weak_ptr<elastic::Lobby> lobby{};  ///< The world keeps it, if there is a store, until it stops.
  int place = 0;                          ///< See `elastic::Plan::places`.
};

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
  StreamChoice streams{};
  std::int64_t resume_point = 0;
  bool has_no_loop = false;  ///< The world was started with `no_loop`.
  ProgressSettings progress{};
  std::optional<Elasticity> elasticity{};
  CallObserver observer{};  ///< Set only in the worlds of a `TimeEstimator`.
};

/// What the handles of one group share. When the last goes, the group closes as soon as its calls have finished.
struct GroupCore {
  /// Opens the group, under the lock of `owner`. It must be destroyed without that lock.
  GroupCore(std::shared_ptr<runtime::Scheduler> owner, runtime::World& its_world, GroupSettings given,
            std::uint64_t context, int rank, std::vector<int> world_ranks, const runtime::GroupOrigin& origin = {});
  /// Opens a scope of `parent`, in the same way.
  GroupCore(GroupCore& parent, std::uint64_t id, std::string&& name, Duration timeout);
  GroupCore(const GroupCore&) = delete;
  GroupCore& operator=(const GroupCore&) = delete;
  ~GroupCore();

  [[nodiscard]] Device device() const noexcept { return gpu(settings.device.value_or(settings.local_rank)); }
  [[nodiscard]] const std::string& name() const noexcept { return communicator->label->name; }
  [[nodiscard]] const Membership& members() const noexcept { return communicator->members; }
  [[nodiscard]] bool has_real_peers() const noexcept { return communicator->has_real_peers(); }
  /// The contexts of consecutive ids are consecutive.
  [[nodiscard]] std::uint64_t context_of_scope(std::uint64_t id) const noexcept {
    return mix(members().context, static_cast<int>(ContextSeed::scope)) + id;
  }

  const std::shared_ptr<runtime::Scheduler> scheduler;
  runtime::World& world;  ///< The scheduler's.
  const std::shared_ptr<const GroupSettings> shared_settings;
  const GroupSettings& settings = *shared_settings;  ///< A group's scopes share one, whose name and timeout are unused.
  const BackendInfo& backend;                        ///< The backend for the CPU.
  const bool is_native;                              ///< That backend is the native one.
  const std::uint64_t backend_digest;                ///< Part of every signature.
  const std::shared_ptr<runtime::Communicator> communicator;
  std::vector<int> newcomers;           ///< Set before any handle exists.
  std::atomic<std::int64_t> grows = 0;  ///< How many calls of `grow` and `await_joiner` this rank has made.

  // The rest need the scheduler's lock. From the first two, a child's members all compute the same context for it.
  std::unordered_map<std::uint64_t, std::uint64_t> children_by_members;
  std::uint64_t splits = 0;
  std::optional<std::weak_ptr<GroupCore>> successor;  ///< Set once the group has shrunk.
  /// Set if the other members may have grown without this one. It would then outvote them, so it may not shrink or
  /// grow.
  std::optional<Error> exclusion;

 private:
  const std::shared_ptr<const GroupSettings>& settings_for_scopes();

  std::shared_ptr<const GroupSettings> scope_settings_;
};

/// The backends that `text` names, of which one must serve the CPU. Errors name `setting`.
BackendMap choose_backends(std::string_view text, std::string_view setting, const BackendRegistry& registry);

/// Returns `device`, and throws if it is negative.
std::optional<int> checked_device(std::optional<int> device);
/// The streams of a group whose options have `kind` and `priority`, and whose parent has `inherited`.
StreamChoice choose_streams(std::optional<GpuStreams> kind, std::optional<int> priority, StreamChoice inherited = {});

/// Throws unless `limit` is positive. Errors name `setting`.
Duration checked_timeout(Duration limit, std::string_view setting = "timeout");

}  // namespace tutti::detail
