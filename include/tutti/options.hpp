#pragma once

#include <tutti/call_site.hpp>
#include <tutti/reduction.hpp>

#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

namespace tutti {

class BackendRegistry;
class RendezvousRegistry;
class Store;

/// A length of time in any unit, or by default none of its own. One too long to count means for ever.
class Timeout {
 public:
  constexpr Timeout() noexcept = default;

  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> limit) noexcept : limit_(std::chrono::nanoseconds::max()) {
    const double seconds = std::chrono::duration<double>(limit).count();
    if (seconds > -9e9 && seconds < 9e9) {
      limit_ = std::chrono::ceil<std::chrono::nanoseconds>(limit);
    } else if (!(seconds > 0)) {
      limit_ = -std::chrono::nanoseconds::max();
    }
  }

  /// Rounded up to a nanosecond. Empty if it has none of its own.
  [[nodiscard]] constexpr std::optional<std::chrono::nanoseconds> limit() const noexcept {
    if (limit_ == none) return std::nullopt;
    return limit_;
  }

 private:
  static constexpr std::chrono::nanoseconds none = std::chrono::nanoseconds::min();

  std::chrono::nanoseconds limit_ = none;
};

/// For a call that waits for something that may never happen, such as the next request.
inline constexpr Timeout forever = std::chrono::hours::max();

/// Sizes along dimension 0, one per rank. Empty means equal sizes.
using Splits = std::span<const std::int64_t>;

// In each of the following, `timeout` replaces the group's for one call. Collectives match in call order within one
// `key`; different keys may be reached in a different order on each rank. A call copies what its options point to.

/// For any collective that has no options of its own.
struct CallOptions {
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// For `all_reduce`, `reduce` and the scans. The default is a sum.
struct ReduceOptions {
  Reduction op{};
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// For `Calls::all_gather`.
struct AllGatherOptions {
  Splits splits{};  ///< Of an output that is one tensor.
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// For `Calls::reduce_scatter`.
struct ReduceScatterOptions {
  Reduction op{};
  Splits splits{};  ///< Of an input that is one tensor.
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// For `all_to_all`, in place or functional. The splits are for a side that is one tensor.
struct AllToAllOptions {
  Splits output_splits{};  ///< What comes from each rank.
  Splits input_splits{};   ///< What goes to each rank.
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// For sends and receives, which match in order for each pair of ranks and each tag.
struct MessageOptions {
  std::int64_t tag = 0;
  Timeout timeout{};
  CallSite site{};
};

/// For `Calls::recv_any_tag`.
struct AnyTagOptions {
  Timeout timeout{};
  CallSite site{};
};

/// For the functional `all_gather`.
struct AllGatherDimOptions {
  std::int64_t dim = 0;  ///< Counts from the end if it is negative.
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// For the functional `reduce_scatter`.
struct ReduceScatterDimOptions {
  Reduction op{};
  std::int64_t dim = 0;  ///< Counts from the end if it is negative.
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};

/// What puts the calls on GPU tensors in the one order in which NCCL needs them, across all the groups on a device.
enum class LaunchOrder : std::uint8_t {
  as_called,  ///< The program: every rank makes them in the same order, and with key 0.
  agreed,     ///< Tutti, for a few rounds before each launch. Keys and groups are independent, and small calls fuse.
};

/// Which CUDA streams run a group's calls on GPU tensors.
enum class GpuStreams : std::uint8_t {
  shared,  ///< One for the device, on which each call waits for the one before, in whatever group.
  own,     ///< One for the group's collectives, and one for its sends and receives.
};

/// For a new group. By default its name is made from its parent's, and the rest is its parent's.
struct GroupOptions {
  std::string_view name{};         ///< For errors, logs and traces.
  std::string_view description{};  ///< Any text, for people.
  std::string_view backend{};      ///< As for `InitOptions`, and the same on every member.
  Timeout timeout{};
  std::optional<int> device{};                ///< As for `InitOptions`.
  std::optional<LaunchOrder> launch_order{};  ///< The same on every member.
  CallSite site{};
  std::optional<GpuStreams> streams{};   ///< The same on every member.
  std::optional<int> stream_priority{};  ///< As for `InitOptions`.
};

/// For `Group::scope`.
struct ScopeOptions {
  Timeout timeout{};        ///< For all of the scope, from when this rank opens it. The default is the group's.
  std::string_view name{};  ///< For errors, logs and traces. The default is the group's and the id, as in "world#17".
};

/// For `Group::monitored_barrier`.
struct MonitoredBarrierOptions {
  Timeout timeout{};
  CallSite site{};
};

/// For `Group::shrink`.
struct ShrinkOptions {
  /// Ranks not to wait for, such as those that a timeout has named. Any member's list is enough to leave one out.
  std::span<const int> exclude{};
  Timeout timeout{};  ///< For the whole of it. The default is the group's.
  /// Also fails every group and scope that was made from this one, on every member, so that a rank which is waiting in
  /// one of them comes to the vote.
  bool with_subgroups = false;
};

/// For `Group::grow`. The first three must be the same on every member.
struct GrowOptions {
  int min_size = 1;  ///< A smaller group waits until enough processes have come to reach it.
  int max_size = std::numeric_limits<int>::max();  ///< Processes beyond it go on waiting.
  /// Gives joiners the ranks of the members that have gone, in place of the highest. Once all of those have been
  /// replaced, every survivor has its old rank again.
  bool replace_dead = false;
  Timeout timeout{};  ///< For the members to make the call, and then for joiners to come. The default is the group's.
  std::uint64_t key = 0;
  CallSite site{};
};

/// What moves the data.
enum class Progress : std::uint8_t {
  executor,  ///< The user's executor, and whichever thread is waiting.
  thread,    ///< Also a thread of the world's own, so that data moves while the caller computes.
};

/// For `init` and `run`. What is left empty comes from the environment.
struct InitOptions {
  std::string_view init_method{};     ///< TUTTI_INIT.
  std::optional<int> rank{};          ///< RANK.
  std::optional<int> world_size{};    ///< WORLD_SIZE.
  std::string_view backend{};         ///< TUTTI_BACKEND: a name, or a map such as "cpu:gloo,cuda:nccl".
  const BackendRegistry* registry{};  ///< The backends to choose from, if not only the built-in ones. It is copied.
  Timeout timeout{};                  ///< For start-up and for every call. The default is 10 minutes.
  Progress progress = Progress::executor;  ///< For this rank. TUTTI_PROGRESS=thread overrides `executor`.
  /// A group fails when a call would make more than this many pending. At least 2. See `Group::room`.
  std::int64_t max_pending = 65'536;
  /// The largest encoded object that a rank will send or receive.
  std::int64_t max_object_bytes = std::int64_t{256} << 20;
  /// The most that one fused launch of Gloo, or of an outside backend, may hold. 0 turns fusion off. A group uses
  /// the value of its rank 0.
  std::int64_t fusion_bytes = std::int64_t{1} << 20;
  std::string_view transport{};  ///< TUTTI_TRANSPORT: "auto", or "tcp" to use no shared memory even within a host.
  std::string_view interface{};  ///< TUTTI_SOCKET_IFNAME: the network interface, or several to try, with commas.
  std::string_view secret{};     ///< TUTTI_SECRET: what every rank must prove that it knows.
  /// A store to meet in, in place of `init_method`. Worlds that start in it at once need different prefixes.
  const Store* store{};
  const RendezvousRegistry* schemes{};  ///< Further schemes for `init_method`. It need only outlive the call.
  std::optional<int> device{};          ///< The GPU that this rank's GPU tensors are on. The default is its local rank.
  LaunchOrder launch_order = LaunchOrder::as_called;  ///< The same on every rank.
  std::int64_t trace_calls = 1024;  ///< How many finished calls the flight recorder keeps, from 0 to a million.
  std::string_view trace_dir{};     ///< TUTTI_TRACE_DIR: where to write the recorder when a group fails.
  /// TUTTI_SPIN_US: the longest that a waiter polls before it sleeps, which may be 0. By default it adapts to how long
  /// recent waits were.
  Timeout spin{};
  GpuStreams streams = GpuStreams::shared;  ///< The same on every rank.
  /// CUDA's priority for `GpuStreams::own`, where a lower number goes first. The default is the device's highest.
  std::optional<int> stream_priority{};
  /// TUTTI_SILENCE_TIMEOUT, in seconds: how long a rank may be unheard before its groups fail, even idle ones. By
  /// default only the deadlines of calls decide.
  Timeout silence_timeout{};
  /// TUTTI_HEARTBEAT_INTERVAL, in seconds: how often a quiet connection shows that it is alive. The default is 1 s.
  Timeout heartbeat_interval{};
  /// TUTTI_ENCRYPTION: "none", or "tls" to encrypt what passes between hosts, with keys that come from `secret`.
  std::string_view encryption{};
  /// TUTTI_ELASTIC=1: the job takes in new processes. One that finds it running waits for `Group::grow` to admit it.
  bool elastic = false;
};

namespace detail {
template <class... Options>
inline constexpr bool are_trivially_destructible = (std::is_trivially_destructible_v<Options> && ...);
}  // namespace detail

// g++ 12 destroys twice the members of an aggregate that is built inside a `co_await` expression.
static_assert(detail::are_trivially_destructible<CallOptions, ReduceOptions, AllGatherOptions, ReduceScatterOptions,
                                                 AllToAllOptions, MessageOptions, AnyTagOptions, AllGatherDimOptions,
                                                 ReduceScatterDimOptions, GroupOptions, ScopeOptions,
                                                 MonitoredBarrierOptions, ShrinkOptions, GrowOptions, InitOptions>);

}  // namespace tutti
