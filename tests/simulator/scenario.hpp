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
  learned,     ///< `all_gather_uneven`, `all_to_all_uneven` or `recv_tensor`.
  object,
};

/// One call, for all who make it. Ranks are its group's.
struct Step {
  [[nodiscard]] bool is(std::same_as<Verb> auto... verbs) const noexcept { return ((verb == verbs) || ...); }
  [[nodiscard]] bool is_message() const noexcept { return is(Verb::send, Verb::recv); }
  /// Whether its input is as long as its output.
  [[nodiscard]] bool is_whole() const noexcept { return !has_part_for_each() && !collects(); }
  [[nodiscard]] bool has_part_for_each() const noexcept {
    return is(Verb::reduce_scatter, Verb::scatter, Verb::all_to_all);
  }
  /// Whether its output has a part from each rank.
  [[nodiscard]] bool collects() const noexcept { return is(Verb::all_gather, Verb::gather, Verb::all_to_all); }
  [[nodiscard]] bool learns_sizes() const noexcept { return form == Form::learned || form == Form::object; }
  [[nodiscard]] bool is_made_by(int rank) const noexcept {
    return !is_message() || rank == (verb == Verb::send ? root : destination);
  }

  int group = 0;
  int burst = 0;  ///< A rank starts all the calls of one, in an order of its own, and then waits for them.
  Verb verb = Verb::barrier;
  Form form = Form::in_place;
  DType dtype = DType::f32;
  ReduceOp op = ReduceOp::sum;
  std::int64_t count = 0;
  int root = 0;  ///< Or a message's source.
  int destination = 0;
  int producer = -1;       ///< The earlier step of its burst whose result, ready or not, is its input.
  std::uint64_t key = 0;   ///< Or the tag.
  std::uint64_t salt = 0;  ///< Of its data and its shares.
  Duration timeout = group_timeout;
  bool is_uneven = false;
  bool is_mapped = false;
  bool is_from_any = false;
  bool is_coalesced = false;     ///< It is two calls with one handle.
  bool follows_refusal = false;  ///< A call with a bad argument is made first.
};

/// As in "functional all_reduce(f32, 20, sum, root 1, key 0) of step 3".
std::string text_of(const Step& step);

/// What some ranks' programs do wrong in an epoch.
struct Slip {
  enum class Kind : std::uint8_t {
    none,
    mismatch,      ///< They make `variant` in place of the call.
    absence,       ///< They come after its deadline, or never. It is alone in its burst.
    abort,         ///< Its group, in place of making it.
    early_close,   ///< They leave without waiting for its burst.
    early_shrink,  ///< They shrink without waiting for its burst.
  };

  Kind kind = Kind::none;
  int step = -1;
  std::vector<int> ranks;  ///< In the step's group, ascending.
  Step variant;
};

struct Script {
  std::vector<std::vector<int>> groups;  ///< As ranks of the first, which is the epoch's own.
  std::vector<Step> steps;
  int bursts = 0;
  Slip slip;
};

/// What the cluster does wrong.
struct Fault {
  enum class Kind : std::uint8_t {
    kill,
    freeze,
    stall,      ///< The rank computes, and so answers questions but drives nothing.
    partition,  ///< Of some hosts from the rest.
    cut,        ///< Of one link.
    reset,      ///< Of one connection.
  };

  Kind kind = Kind::kill;
  // It is armed when a rank of the world begins the calls of an epoch, or its vote.
  int rank = 0;
  int epoch = 0;
  bool is_in_vote = false;
  int actions = 0;  ///< It strikes at this many of the rank's notices and writes, or if that is 0, after `delay`.
  Duration delay{};
  Duration length{};
};

/// In larger groups scripts are short, since a call can cost the square of the size.
inline constexpr int most_ranks_for_long_scripts = 8;

struct Scenario {
  /// `ranks` is 0 to leave the size to the seed.
  Scenario(std::uint64_t given_seed, int ranks);

  [[nodiscard]] Script script_for(int epoch, int members) const;

  std::uint64_t seed;
  bool is_lopsided = false;  ///< Its hosts are very unequal, and its scripts have calls of many streams.
  Hardware hardware;
  int epochs = 1;
  Duration shrink_timeout{};
  std::vector<Fault> faults;
};

}  // namespace tutti::simulator
