#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// A collective, for one rank, as plain data: steps that each take elements from some places to others.
///
/// All steps run at once, a chunk at a time, each as fast as its sources and sinks allow. That is all the
/// pipelining there is, and no step needs memory of its own.
namespace tutti::algorithms {

/// In each direction between two ranks.
inline constexpr int max_streams = 2;

struct Place {
  enum class Kind : std::uint8_t {
    input,   ///< This rank's, from `offset`.
    output,  ///< This rank's, from `offset`.
    stream,  ///< To or from the rank at `link`. That rank's schedule has the other end.
    mapped,  ///< The tensor of the rank at `link`, from `offset`, read or written directly.
  };

  Kind kind;
  std::uint8_t stream = 0;
  int link = 0;
  std::int64_t offset = 0;

  bool operator==(const Place&) const = default;
};

enum class Action : std::uint8_t {
  copy,        ///< One source, to every sink.
  contribute,  ///< The same, of input on its way to another rank's `reduce`.
  reduce,      ///< One source per rank, in rank order, combined into every sink.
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

  /// Keeps the memory.
  void clear() noexcept {
    steps_.clear();
    places_.clear();
  }

  /// Begins a step. Give it its sources with `from`, then its sinks with `to`.
  Schedule& step(Action action, std::int64_t count, int trails = Step::no_step) {
    const auto at = static_cast<std::uint32_t>(places_.size());
    steps_.push_back(
        {.action = action, .count = count, .trails = trails, .first_source = at, .first_sink = at, .end = at});
    return *this;
  }

  Schedule& from(const Place& source) {
    to(source);
    ++steps_.back().first_sink;
    return *this;
  }

  Schedule& to(const Place& sink) {
    places_.push_back(sink);
    ++steps_.back().end;
    return *this;
  }

  [[nodiscard]] int last_step() const noexcept { return static_cast<int>(steps_.size()) - 1; }

 private:
  std::vector<Step> steps_;
  std::vector<Place> places_;
};

}  // namespace tutti::algorithms
