#pragma once

#include <tutti/call_kind.hpp>
#include <tutti/device.hpp>
#include <tutti/error.hpp>
#include <tutti/flat_tensors.hpp>
#include <tutti/reduction.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// One validated call, as a backend sees it. Ranks are the group's; counts are in elements, and may be 0.
///
/// | kind           | input                  | output                 |
/// |----------------|------------------------|------------------------|
/// | all_reduce     | `count`                | `count`                |
/// | reduce         | `count`                | `count`, at the root   |
/// | broadcast      | `count`, at the root   | `count`                |
/// | all_gather     | this rank's share      | a share per rank       |
/// | gather         | `count`                | `count` per rank, at the root |
/// | reduce_scatter | a share per rank       | this rank's share      |
/// | scatter        | `count` per rank, at the root | `count`         |
/// | all_to_all     | a share per rank       | a share per rank       |
/// | either scan    | `count`                | `count`                |
///
/// Input and output do not overlap, except that an element may be in both at the place where it would stay.
struct Collective {
  CallKind kind = CallKind::barrier;
  DType dtype = DType::u8;
  Reduction reduction{};  ///< If `reduces(kind)`.
  int root = 0;           ///< If `has_root(kind)`.
  std::int64_t count = 0;
  FlatTensors input{};
  FlatTensors output{};
  /// The output is the input. At the root of a broadcast it may then be read-only, and must not be written.
  bool is_in_place = false;
  /// The shares, where there is one per rank. Empty means `count` each.
  std::vector<std::int64_t> input_counts{};
  std::vector<std::int64_t> output_counts{};
  /// In an `all_to_all`: the most that any rank of the group sends to any one, so that all can cut the call alike.
  std::int64_t longest_share = 0;
  /// Where the tensors are. Off the CPU each is contiguous, so use `FlatTensors::dense`, and start after the work that
  /// is on `stream`.
  Device device{};
  Stream stream = nullptr;
};

/// Swaps a few bytes with every rank, and returns all of them in rank order. It blocks.
using BlockingAllGather = std::function<std::vector<std::string>(std::string_view)>;

/// What a backend is told about its group.
struct BackendContext {
  int rank = 0;
  int size = 1;
  /// The IP address at which the other ranks can reach this one. It is loopback if they share its host.
  std::string address{};
  /// Swaps a few bytes with every rank over Tutti's own connections, to set up the backend's; the result is in rank
  /// order. Every rank must call it the same number of times, during a launch and on a thread of the backend's own,
  /// which it blocks. It throws `Error` once the group has failed.
  BlockingAllGather all_gather{};
  int lane = 0;                         ///< Which of the group's `BackendInfo::lanes` this backend serves.
  DeviceType device = DeviceType::cpu;  ///< Where the tensors of all its launches are.
  bool spans_hosts = true;              ///< Whether the ranks are on more than one host. They all agree on it.
};

/// Moves the data of one group's collectives. Tutti has already compared the ranks' calls, and launches them one at
/// a time, in the same order on every rank. Deadlines, keys, fusion and point-to-point calls are Tutti's too.
///
/// The factory and these members must not block or call Tutti. The destructor runs when no launch is under way.
class TUTTI_API Backend {
 public:
  /// Ends a launch. Call it once, from any thread, when the call's memory will not be touched again.
  using Done = std::function<void(std::optional<Error>)>;

  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Starts `call`, which stays valid until `done` is called.
  virtual void launch(const Collective& call, Done done) = 0;

  /// Makes any launch under way end soon, whatever the other ranks do. No launch follows.
  virtual void abort() noexcept = 0;
};

/// A backend that needs no thread, since whichever thread drives the world polls it. It may call `done` only from
/// within its members. `abort` is called whenever the group fails, even between launches.
class TUTTI_API PolledBackend : public Backend {
 public:
  /// Does a bounded amount of work, and returns whether a launch has got any further. It is called from the start of a
  /// launch until that has ended on every rank: without a pause, or each millisecond after 50 ms of returning false.
  virtual bool poll() noexcept = 0;

  /// Why the launch cannot go on here, if that is known. It goes into the message of a timeout.
  [[nodiscard]] virtual std::string stall_cause() const { return {}; }
};

/// The processes of a job, as a library that has its own launcher knows them.
struct BackendJob {
  int rank = 0;
  int size = 1;
  BlockingAllGather all_gather{};  ///< `init` calls it on the caller's thread.
};

/// A backend's name and abilities, and the way to make one.
struct BackendInfo {
  /// Lower-case letters, digits and underscores.
  std::string name{};
  /// The kinds of memory whose tensors it takes.
  std::vector<DeviceType> devices{DeviceType::cpu};
  /// Whether it can run a collective. It is asked only about reductions that the dtype has, and is given `sum` for
  /// the kinds that do not reduce. Empty means that it can run all.
  std::function<bool(CallKind, DType, ReduceOp)> can_run{};
  /// Called once for each lane of a group that uses it. Empty for `native`, `nccl` and `fake`, which Tutti runs itself.
  std::function<std::unique_ptr<Backend>(const BackendContext&)> create{};
  /// For people: that of the library which moves the data.
  std::string version{};
  /// How many launches of a group may be in flight, each on a `Backend` of its own that is made when it is first
  /// needed. Lane 0 has the calls of up to 1 MiB, lane 1 the longer ones, and lane 2 those whose size no one rank
  /// knows. With fewer than 3, the last takes the rest.
  int lanes = 1;
  /// Whether it takes scans, and reductions whose `width` is over 1. On the CPU, the native backend runs them if not.
  bool runs_scans = false;
  bool reduces_structs = false;
  /// If it is set, a world on this backend has these processes and meets through them, unless `InitOptions` gives it a
  /// place, a store or an `init_method`.
  std::optional<BackendJob> job{};

  /// Whether such a call would be accepted.
  [[nodiscard]] TUTTI_API bool supports(CallKind kind, DType dtype, ReduceOp op = ReduceOp::sum) const;
};

/// The backends that a world can choose from by name. It starts with those that were built in; to use others, add
/// them and pass the registry in `InitOptions`.
class TUTTI_API BackendRegistry {
 public:
  BackendRegistry();

  /// Throws `errc::invalid_argument` if the name is taken or malformed, or if `create` is empty.
  void add(BackendInfo backend);

  /// Adds the backend of the plug-in `mpi` or `ucc`, unless it has one of that name. `init` does so for those that it
  /// is told to use. Loading `mpi` initialises MPI if need be, and the first time is a collective of MPI_COMM_WORLD.
  /// Throws `errc::unsupported` if the plug-in is missing or cannot start.
  void load(std::string_view name);

  /// Null if there is none of that name, in any case of letters.
  [[nodiscard]] const BackendInfo* find(std::string_view name) const;

  /// The built-in ones first, then the rest as they were added.
  [[nodiscard]] const std::vector<BackendInfo>& all() const noexcept { return backends_; }

 private:
  std::vector<BackendInfo> backends_;
};

}  // namespace tutti
