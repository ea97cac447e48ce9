#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// A collective, for one rank, as plain data: steps that each take elements from some places to others.
///
/// All steps run at once, a chunk at a time, each as fast as its sources and sinks allow. That is all the
/// pipelining there is, and no step needs memory of its own.
namespace tutti::algorithms {

struct Place {
  enum class Kind : std::uint8_t {
    input,   ///< This rank's, from `offset`.
    output,  ///< This rank's, from `offset`.
    stream,  ///< To or from the rank at `link`. That rank's schedule has the other end.
    mapped,  ///< The tensor of the rank at `link`, from `offset`, read or written directly.
  };

  Kind kind;
  std::uint32_t stream = 0;
  int link = 0;
  std::int64_t offset = 0;

  bool operator==(const Place&) const = default;
};

enum class Action : std::uint8_t {
  copy,        ///< One source, to every sink. A signal may have more sources, and waits for them all.
  contribute,  ///< The same, of input on its way to another rank's reduction.
  reduce,      ///< A contribution from every rank, in rank order, combined into every sink.
  // The same in stages, each of which is a subtree. Partial results are not rounded, or divided.
  begin_reduction,     ///< From contributions to a partial result.
  continue_reduction,  ///< From partial results to another.
  end_reduction,       ///< From partial results to the result.
};

constexpr bool is_reduction(Action action) noexcept { return action >= Action::reduce; }

/// What a schedule has to do with one peer.
struct Wiring {
  int rank;
  std::uint32_t streams_out = 0;
  std::uint32_t streams_in = 0;
};

struct Step {
  static constexpr int no_step = -1;

  Action action;
  std::int64_t count;  ///< Elements. A step of none still passes one empty chunk along, as a signal.
  /// An earlier step that this one must not overtake, and that has finished before this one does.
  int trails = no_step;
  std::uint32_t first_source;
  std::uint32_t first_sink;
  std::uint32_t end;
};

class Schedule {
 public:
  [[nodiscard]] std::span<const Step> steps() const noexcept { return steps_; }
  [[nodiscard]] std::span<const Place> sources(const Step& step) const noexcept {
    return {places_.data() + step.first_source, places_.data() + step.first_sink};
  }
  [[nodiscard]] std::span<const Place> sinks(const Step& step) const noexcept {
    return {places_.data() + step.first_sink, places_.data() + step.end};
  }
  [[nodiscard]] std::span<const Wiring> links() const noexcept { return links_; }

  /// In a sparse schedule: once this step and all later ones have finished, every rank has made the same call.
  int first_agreeing_step = 0;

  // For the `Builder`.

  /// Keeps the memory.
  void clear() noexcept {
    steps_.clear();
    places_.clear();
    links_.clear();
    first_agreeing_step = 0;
  }

  void add_link(int rank) { links_.push_back({.rank = rank}); }
  [[nodiscard]] Wiring& link(int index) noexcept { return links_[index]; }

  void add_step(Action action, std::int64_t count, int trails) {
    const auto at = static_cast<std::uint32_t>(places_.size());
    steps_.push_back(
        {.action = action, .count = count, .trails = trails, .first_source = at, .first_sink = at, .end = at});
  }

  void add_source(const Place& source) {
    add_sink(source);
    ++steps_.back().first_sink;
  }

  void add_sink(const Place& sink) {
    places_.push_back(sink);
    ++steps_.back().end;
  }

 private:
  std::vector<Step> steps_;
  std::vector<Place> places_;
  std::vector<Wiring> links_;
};

}  // namespace tutti::algorithms
