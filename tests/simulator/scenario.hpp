#pragma once

#include <tutti/reduction.hpp>

#include "simulator/cluster.hpp"

/// All that a seed decides before any rank runs, as plain data. A run is a series of epochs: in each, the members of
/// a group follow a script, and then shrink that group to get the next.
namespace tutti::simulator {

using namespace std::chrono_literals;

inline constexpr Duration group_timeout = 30s;

enum class Verb : std::uint8_t {
  monitored_barrier,
  barrier,
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  gather,
  scatter,
  all_to_all,
  permute,  ///< Each rank sends to the one that is `root` further on.
  split,
  send,
  recv,
};

/// Which of a verb's public calls is made.
enum class Form : std::uint8_t {
  in_place,
  functional,  ///< For `reduce`, that is `broadcast_backward`.
  dynamic,     ///< `all_gather_uneven`, `all_to_all_uneven` or `recv_tensor`.
  object,
};

/// One call, for all who make it. Ranks are its group's.
struct Step {
  [[nodiscard]] bool is(std::same_as<Verb> auto... verbs) const noexcept { return ((verb == verbs) || ...); }
  [[nodiscard]] bool is_message() const noexcept { return is(Verb::send, Verb::recv); }
  /// Whether the step's input is as long as its output.
  [[nodiscard]] bool is_whole() const noexcept { return !has_part_for_each() && !collects(); }
  [[nodiscard]] bool has_part_for_each() const noexcept {
    return is(Verb::reduce_scatter, Verb::scatter, Verb::all_to_all);
  }
  /// Whether the step's output has a part from each rank.
  [[nodiscard]] bool collects() const noexcept { return is(Verb::all_gather, Verb::gather, Verb::all_to_all); }
  [[nodiscard]] bool has_dynamic_sizes() const noexcept { return form == Form::dynamic || form == Form::object; }
  [[nodiscard]] bool is_made_by(int rank) const noexcept {
    return !is_message() || rank == (verb == Verb::send ? root : destination);
  }

  int group = 0;
  int burst = 0;  ///< A rank starts all the calls of one burst, in an order of its own, and then waits for them.
  Verb verb = Verb::barrier;
  Form form = Form::in_place;
  DType dtype = DType::f32;
  ReduceOp op = ReduceOp::sum;
  std::int64_t count = 0;
  int root = 0;  ///< The root, or a message's source.
  int destination = 0;
  int producer = -1;       ///< The earlier step of its burst whose result, ready or not, is its input.
  std::uint64_t key = 0;   ///< The key, or a message's tag.
  std::uint64_t salt = 0;  ///< Decides the step's data and shares.
  Duration timeout = group_timeout;
  bool is_uneven = false;
  bool is_mapped = false;
  bool is_from_any = false;
  bool is_coalesced = false;     ///< The step is two calls with one handle.
  bool follows_refusal = false;  ///< A call with a bad argument is made first.
};

/// Describes `step`, as in "functional all_reduce(f32, 20, sum, root 1, key 0) of step 3".
std::string text_of(const Step& step);

/// What some ranks' programs do wrong in an epoch.
struct Misuse {
  enum class Kind : std::uint8_t {
    none,
    mismatch,      ///< The ranks make `variant` in place of the call.
    absence,       ///< The ranks come after the call's deadline, or never. It is alone in its burst.
    abort,         ///< The ranks abort the group in place of making the call.
    early_close,   ///< The ranks leave without waiting for the call's burst.
    early_shrink,  ///< The ranks shrink without waiting for the call's burst.
  };

  Kind kind = Kind::none;
  int step = -1;
  std::vector<int> ranks;  ///< In the step's group, ascending.
  Step variant;
};

struct Script {
  [[nodiscard]] bool is_scope(int group) const noexcept { return group >= first_scope; }

  std::vector<std::vector<int>> groups;  ///< As ranks of the first, which is the epoch's own.
  int first_scope = 0;                   ///< The groups from here on are scopes of the first. Each serves one burst.
  std::vector<Step> steps;
  int bursts = 0;
  Misuse misuse;
};

/// What the cluster does wrong.
struct Fault {
  enum class Kind : std::uint8_t {
    kill,
    freeze,
    stall,      ///< The rank computes, and so answers status requests but drives nothing.
    partition,  ///< Some hosts are cut off from the rest.
    cut,        ///< One link is cut for a time.
    reset,      ///< The data connections of the rank are reset, and made again.
    sever,      ///< One connection is broken for good.
  };

  Kind kind = Kind::kill;
  // The fault is armed when a rank of the world begins the calls of an epoch, or its vote.
  int rank = 0;
  int epoch = 0;
  bool is_in_vote = false;
  /// The fault comes at this many of the rank's control messages and writes, or if that is 0, after `delay`.
  int actions = 0;
  Duration delay{};
  Duration length{};
};

/// The most ranks that get long scripts, since a call can cost the square of the size.
inline constexpr int most_ranks_for_long_scripts = 8;

/// The most ranks that make calls which link every pair.
inline constexpr int most_ranks_for_dense_calls = 256;

struct Scenario {
  /// `ranks` is 0 to leave the size to the seed.
  Scenario(std::uint64_t given_seed, int ranks);

  [[nodiscard]] Script script_for(int epoch, int members) const;

  std::uint64_t seed;
  bool is_lopsided = false;  ///< The hosts are very unequal, and the scripts have calls of many flows.
  Hardware hardware;
  int epochs = 1;
  Duration shrink_timeout{};
  std::vector<Fault> faults;
};

}  // namespace tutti::simulator
