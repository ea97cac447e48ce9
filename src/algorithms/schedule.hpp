#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

/// A collective, for one rank, as plain data: steps that each take elements from sources to sinks.
///
/// All steps run at once, a chunk at a time, each as fast as its sources and sinks allow. That is all the
/// pipelining there is, and no step needs memory of its own.
namespace tutti::algorithms {

/// A source or a sink of a step. A flow is an ordered sequence of chunks from one step of a rank to one of a peer.
struct Operand {
  enum class Kind : std::uint8_t {
    input,   ///< This rank's input, from `offset`.
    output,  ///< This rank's output, from `offset`.
    flow,    ///< A flow to or from the rank at `link`. That rank's schedule has the other end.
    mapped,  ///< The tensor of the rank at `link`, from `offset`, read or written directly.
  };

  Kind kind;
  std::uint32_t flow = 0;
  int link = 0;
  std::int64_t offset = 0;

  bool operator==(const Operand&) const = default;
};

enum class Action : std::uint8_t {
  copy,        ///< One source, to every sink. A signal may have more sources, and waits for them all.
  contribute,  ///< A copy of input on its way to another rank's reduction.
  reduce,      ///< A contribution from every rank, in rank order, combined into every sink.
  // A reduction in stages, each of which is a subtree. Partial results are not rounded, or divided.
  begin_reduction,     ///< From contributions to a partial result.
  continue_reduction,  ///< From partial results to another.
  end_reduction,       ///< From partial results to the result.
  scan,                ///< A contribution from every rank and a sink for each, both in rank order.
};

constexpr bool is_reduction(Action action) noexcept { return action >= Action::reduce; }

/// How many flows a schedule has to and from one peer.
struct PeerFlows {
  int rank;
  std::uint32_t flows_out = 0;
  std::uint32_t flows_in = 0;
};

struct Step {
  static constexpr int no_step = -1;

  Action action;
  std::int64_t count;  ///< In elements. A step of none still passes one empty chunk along, as a signal.
  /// An earlier step that this one must not overtake, and that has finished before this one does.
  int depends_on = no_step;
  std::uint32_t first_source;
  std::uint32_t first_sink;
  std::uint32_t end;
};

class Schedule {
 public:
  [[nodiscard]] std::span<const Step> steps() const noexcept { return steps_; }
  [[nodiscard]] std::span<const Operand> sources(const Step& step) const noexcept {
    return {operands_.data() + step.first_source, operands_.data() + step.first_sink};
  }
  [[nodiscard]] std::span<const Operand> sinks(const Step& step) const noexcept {
    return {operands_.data() + step.first_sink, operands_.data() + step.end};
  }
  [[nodiscard]] std::span<const PeerFlows> links() const noexcept { return links_; }
  /// In a sparse schedule: the index of the link to `rank`.
  [[nodiscard]] std::optional<int> find_link(int rank) const noexcept {
    const auto found = place_of(rank);
    return found != by_rank_.end() && links_[*found].rank == rank ? std::optional(*found) : std::nullopt;
  }

  /// In a sparse schedule: once this step and all later ones have finished, every rank has made the same call.
  int first_agreeing_step = 0;

  // For the `Builder`.

  /// Empties the schedule, but keeps its memory.
  void clear() noexcept {
    steps_.clear();
    operands_.clear();
    links_.clear();
    by_rank_.clear();
    first_agreeing_step = 0;
  }

  void add_link(int rank) { links_.push_back({.rank = rank}); }
  /// Returns the index of a sparse schedule's link to `rank`, which it adds if need be.
  int find_or_add_link(int rank) {
    const auto place = place_of(rank);
    if (place != by_rank_.end() && links_[*place].rank == rank) return *place;
    const auto index = static_cast<int>(links_.size());
    add_link(rank);
    by_rank_.insert(place, index);
    return index;
  }
  [[nodiscard]] PeerFlows& link(int index) noexcept { return links_[index]; }

  void add_step(Action action, std::int64_t count, int depends_on) {
    const auto at = static_cast<std::uint32_t>(operands_.size());
    steps_.push_back(
        {.action = action, .count = count, .depends_on = depends_on, .first_source = at, .first_sink = at, .end = at});
  }

  void add_source(const Operand& source) {
    add_sink(source);
    ++steps_.back().first_sink;
  }

  void add_sink(const Operand& sink) {
    operands_.push_back(sink);
    ++steps_.back().end;
  }

 private:
  [[nodiscard]] std::vector<int>::const_iterator place_of(int rank) const noexcept {
    return std::ranges::lower_bound(by_rank_, rank, {}, [this](int link) { return links_[link].rank; });
  }

  std::vector<Step> steps_;
  std::vector<Operand> operands_;
  std::vector<PeerFlows> links_;
  std::vector<int> by_rank_;  // The indices of a sparse schedule's links, in order of rank.
};

}  // namespace tutti::algorithms
