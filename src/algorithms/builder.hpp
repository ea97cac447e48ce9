#pragma once

#include <algorithm>
#include <numeric>

#include "algorithms/plan_key.hpp"
#include "algorithms/schedule.hpp"

namespace tutti::algorithms {

struct Slice {
  std::int64_t offset;
  std::int64_t count;
};

/// One of `parts` nearly equal slices. They start at multiples of 64 elements, so no two share a cache line, and of
/// the call's width.
inline Slice slice_of(const PlanKey& key, int parts, int index) noexcept {
  const std::int64_t count = key.count;
  const std::int64_t unit = std::lcm(64, key.width);
  const std::int64_t units = (count + unit - 1) / unit;
  const auto start = [&](int at) {
    return std::min(count, (units / parts * at + std::min<std::int64_t>(at, units % parts)) * unit);
  };
  return {.offset = start(index), .count = start(index + 1) - start(index)};
}

/// Writes one rank's schedule. Begin a step, give it its sources, then its sinks.
///
/// Flows are numbered as they are asked for, so a rank must call `to(peer)` in the order in which that peer calls
/// `from` for it.
class Builder {
 public:
  Builder(const PlanKey& given, const Shares& given_shares, Schedule& schedule)
      : key(given), shares(given_shares), schedule_(schedule) {
    schedule.clear();
    if (is_point_to_point(key.kind)) {
      schedule.add_link(key.root);
    } else if (!key.is_sparse) {
      for (int link = 0; link < key.size - 1; ++link) schedule.add_link(peer_at(link, key.rank));
    }
  }

  Builder& step(Action action, std::int64_t count, int depends_on = Step::no_step) {
    schedule_.add_step(action, count, depends_on);
    return *this;
  }
  [[nodiscard]] int last_step() const noexcept { return static_cast<int>(schedule_.steps().size()) - 1; }
  /// Marks the steps that follow as the only ones that agreement needs.
  void begin_agreement() noexcept { schedule_.first_agreeing_step = last_step() + 1; }

  Builder& from_input(std::int64_t offset = 0) { return source({.kind = Operand::Kind::input, .offset = offset}); }
  Builder& to_output(std::int64_t offset = 0) { return sink({.kind = Operand::Kind::output, .offset = offset}); }

  /// Adds a new flow from `peer` as a source. In a sparse schedule the peer may be this rank.
  Builder& from(int peer) {
    const int link = link_for(peer);
    return source({.kind = Operand::Kind::flow, .flow = schedule_.link(link).flows_in++, .link = link});
  }
  Builder& to(int peer) {
    const int link = link_for(peer);
    return sink({.kind = Operand::Kind::flow, .flow = schedule_.link(link).flows_out++, .link = link});
  }

  /// Adds `rank`'s contribution as a source: the input at `offset` for this rank, and a flow for any other.
  Builder& from_contribution(int rank, std::int64_t offset) {
    return rank == key.rank ? from_input(offset) : from(rank);
  }

  Builder& from_mapped(int peer, std::int64_t offset) { return source(mapped(peer, offset)); }
  Builder& to_mapped(int peer, std::int64_t offset) { return sink(mapped(peer, offset)); }

  // Whole steps, which are left out if the slice is empty.

  void send(Slice part, int peer, Action action = Action::copy) {
    if (part.count > 0) step(action, part.count).from_input(part.offset).to(peer);
  }
  void contribute(Slice part, int peer) { send(part, peer, Action::contribute); }
  void receive(Slice part, int peer) {
    if (part.count > 0) step(Action::copy, part.count).from(peer).to_output(part.offset);
  }
  void copy_locally(Slice part, std::int64_t offset) {
    if (part.count > 0) step(Action::copy, part.count).from_input(part.offset).to_output(offset);
  }

  [[nodiscard]] Slice whole() const noexcept { return {.offset = 0, .count = key.count}; }

  /// Visits each rank with its slice of a side that has a share for each.
  void for_shares(std::span<const std::int64_t> side, auto&& visit) const {
    Slice part{.offset = 0, .count = 0};
    for (int rank = 0; rank < key.size; ++rank) {
      part = {.offset = part.offset + part.count, .count = side.empty() ? key.count : side[rank]};
      visit(rank, part);
    }
  }

  const PlanKey& key;
  const Shares& shares;

 private:
  Builder& source(const Operand& operand) {
    schedule_.add_source(operand);
    return *this;
  }
  Builder& sink(const Operand& operand) {
    schedule_.add_sink(operand);
    return *this;
  }
  Operand mapped(int peer, std::int64_t offset) {
    return {.kind = Operand::Kind::mapped, .link = link_for(peer), .offset = offset};
  }

  int link_for(int peer) {
    if (!key.is_sparse) return is_point_to_point(key.kind) ? 0 : link_to(peer, key.rank);
    return schedule_.find_or_add_link(peer);
  }

  Schedule& schedule_;
};

}  // namespace tutti::algorithms
