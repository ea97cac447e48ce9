// Costs are for n ranks and a tensor of S bytes.
#include "algorithms/plan.hpp"

#include <algorithm>

namespace tutti::algorithms {
namespace {

struct Slice {
  std::int64_t offset;
  std::int64_t count;
};

/// One of `parts` nearly equal slices. They start at multiples of 64 elements, so no two share a cache line.
Slice slice_of(std::int64_t count, int parts, int index) noexcept {
  constexpr std::int64_t unit = 64;
  const std::int64_t units = (count + unit - 1) / unit;
  const auto start = [&](int at) {
    return std::min(count, (units / parts * at + std::min<std::int64_t>(at, units % parts)) * unit);
  };
  return {.offset = start(index), .count = start(index + 1) - start(index)};
}

Place input(std::int64_t offset = 0) noexcept { return {.kind = Place::Kind::input, .offset = offset}; }
Place output(std::int64_t offset = 0) noexcept { return {.kind = Place::Kind::output, .offset = offset}; }

class Planner {
 public:
  Planner(const Problem& problem, const Shares& shares, Schedule& schedule) noexcept
      : me_(problem.rank),
        size_(problem.size),
        root_(problem.root),
        count_(problem.count),
        is_small_(problem.count <= problem.one_round_count),
        shares_(shares),
        schedule_(schedule) {}

  /// Small: 1 round, (n-1)S sent. Large: each rank reduces a slice and shares it; 2 rounds, 2S(n-1)/n sent.
  void all_reduce() {
    if (is_small_) {
      schedule_.step(Action::contribute, count_).from(input());
      to_others(0);
      reduce_slice({.offset = 0, .count = count_}, schedule_.last_step());
      schedule_.to(output());
      return;
    }
    for_others([&](int peer) { contribute(slice_of(count_, size_, peer), peer); });
    if (const Slice mine = slice_of(count_, size_, me_); mine.count > 0) {
      reduce_slice(mine);
      schedule_.to(output(mine.offset));
      to_others(1);
    }
    for_others([&](int peer) { copy(slice_of(count_, size_, peer), peer, 1); });
  }

  /// Each rank reduces a slice of every tensor where it lies, then says so. Nothing else is sent.
  void all_reduce_mapped() {
    const Slice mine = slice_of(count_, size_, me_);
    const auto tensor_of = [&](int rank, const Place& own) {
      return rank == me_ ? own : Place{.kind = Place::Kind::mapped, .link = link_to(rank, me_), .offset = mine.offset};
    };
    schedule_.step(Action::reduce, mine.count);
    for (int rank = 0; rank < size_; ++rank) schedule_.from(tensor_of(rank, input(mine.offset)));
    for (int rank = 0; rank < size_; ++rank) schedule_.to(tensor_of(rank, output(mine.offset)));
    schedule_.step(Action::copy, 0, schedule_.last_step()).from(input());
    to_others(0);
    for_others([&](int peer) { schedule_.step(Action::copy, 0).from(stream(peer, 0)).to(output()); });
  }

  /// Small, or 2 ranks: 1 round, the root reads (n-1)S. Large: as `all_reduce`, but only the root gets the slices.
  void reduce() {
    if (is_small_ || size_ <= 2) {
      const Slice all{.offset = 0, .count = count_};
      if (me_ != root_) return contribute(all, root_);
      if (count_ == 0) return;
      reduce_slice(all);
      schedule_.to(output());
      return;
    }
    for_others([&](int peer) { contribute(slice_of(count_, size_, peer), peer); });
    if (const Slice mine = slice_of(count_, size_, me_); mine.count > 0) {
      reduce_slice(mine);
      schedule_.to(me_ == root_ ? output(mine.offset) : stream(root_, 1));
    }
    if (me_ == root_) for_others([&](int peer) { copy(slice_of(count_, size_, peer), peer, 1); });
  }

  /// Small: 1 round, the root sends (n-1)S. Large: it sends each rank a slice to pass on; 2 rounds, at most S sent.
  void broadcast(bool is_in_place) {
    const Slice all{.offset = 0, .count = count_};
    const auto relayed_by = [&](int rank) {
      return is_small_ ? all : slice_of(count_, size_ - 1, link_to(rank, root_));
    };
    if (me_ == root_) {
      for_others([&](int peer) { send(relayed_by(peer), peer); });
      if (!is_in_place) keep(all, 0);
      return;
    }
    copy(relayed_by(me_), root_, 0);
    if (is_small_) return;
    for_others([&](int peer) {
      if (peer != root_ && relayed_by(me_).count > 0) schedule_.to(stream(peer, 0));
    });
    for_others([&](int peer) {
      if (peer != root_) copy(relayed_by(peer), peer, 0);
    });
  }

  /// This and the rest take 1 round, in which each element goes straight to where it belongs.
  void all_gather() {
    if (const std::int64_t mine = share(shares_.output, me_); mine > 0) {
      schedule_.step(Action::copy, mine).from(input());
      to_others(0);
    }
    collect(0);
  }

  void gather() { me_ == root_ ? collect(0) : send({.offset = 0, .count = count_}, root_); }

  void scatter() {
    if (me_ != root_) return copy({.offset = 0, .count = count_}, root_, 0);
    for_shares(shares_.input, [&](int rank, Slice part) { rank == me_ ? keep(part, 0) : send(part, rank); });
  }

  void reduce_scatter() {
    Slice mine{};
    for_shares(shares_.input, [&](int rank, Slice part) {
      if (rank == me_) {
        mine = part;
      } else {
        contribute(part, rank);
      }
    });
    if (mine.count == 0) return;
    reduce_slice(mine);
    schedule_.to(output());
  }

  void all_to_all() {
    std::int64_t own_offset = 0;
    for_shares(shares_.input, [&](int rank, Slice part) {
      if (rank == me_) {
        own_offset = part.offset;
      } else {
        send(part, rank);
      }
    });
    collect(own_offset);
  }

 private:
  [[nodiscard]] Place stream(int peer, std::uint8_t index) const noexcept {
    return {.kind = Place::Kind::stream, .stream = index, .link = link_to(peer, me_)};
  }

  [[nodiscard]] std::int64_t share(std::span<const std::int64_t> shares, int rank) const noexcept {
    return shares.empty() ? count_ : shares[rank];
  }

  /// Starts after this rank, so that the ranks do not all turn to the same peer first.
  void for_others(auto&& visit) const {
    for (int rank = me_ + 1; rank < size_; ++rank) visit(rank);
    for (int rank = 0; rank < me_; ++rank) visit(rank);
  }

  void for_shares(std::span<const std::int64_t> shares, auto&& visit) const {
    std::int64_t offset = 0;
    for (int rank = 0; rank < size_; offset += share(shares, rank), ++rank) {
      visit(rank, Slice{.offset = offset, .count = share(shares, rank)});
    }
  }

  void to_others(std::uint8_t index) {
    for_others([&](int peer) { schedule_.to(stream(peer, index)); });
  }

  void send(Slice part, int peer, Action action = Action::copy) {
    if (part.count > 0) schedule_.step(action, part.count).from(input(part.offset)).to(stream(peer, 0));
  }

  void contribute(Slice part, int peer) { send(part, peer, Action::contribute); }

  void copy(Slice part, int peer, std::uint8_t index) {
    if (part.count > 0) schedule_.step(Action::copy, part.count).from(stream(peer, index)).to(output(part.offset));
  }

  void keep(Slice part, std::int64_t offset) {
    if (part.count > 0) schedule_.step(Action::copy, part.count).from(input(part.offset)).to(output(offset));
  }

  /// Fills the output with each rank's share. This rank's comes from its input, at `own_offset`.
  void collect(std::int64_t own_offset) {
    for_shares(shares_.output, [&](int rank, Slice part) {
      rank == me_ ? keep({.offset = own_offset, .count = part.count}, part.offset) : copy(part, rank, 0);
    });
  }

  /// Begins a step that reduces `part` of this rank's input with what the others contribute.
  void reduce_slice(Slice part, int trails = Step::no_step) {
    schedule_.step(Action::reduce, part.count, trails);
    for (int rank = 0; rank < size_; ++rank) schedule_.from(rank == me_ ? input(part.offset) : stream(rank, 0));
  }

  int me_;
  int size_;
  int root_;
  std::int64_t count_;
  bool is_small_;
  const Shares& shares_;
  Schedule& schedule_;
};

}  // namespace

void plan(const Problem& problem, const Shares& shares, Schedule& schedule) {
  schedule.clear();
  Planner planner(problem, shares, schedule);
  const Place peer{.kind = Place::Kind::stream};
  switch (problem.kind) {
    case CallKind::barrier: return;  // Comparing signatures is a barrier already.
    case CallKind::broadcast: return planner.broadcast(problem.is_in_place);
    case CallKind::all_reduce: return problem.is_mapped ? planner.all_reduce_mapped() : planner.all_reduce();
    case CallKind::reduce: return planner.reduce();
    case CallKind::all_gather: return planner.all_gather();
    case CallKind::reduce_scatter: return planner.reduce_scatter();
    case CallKind::all_to_all: return planner.all_to_all();
    case CallKind::gather: return planner.gather();
    case CallKind::scatter: return planner.scatter();
    case CallKind::send: schedule.step(Action::copy, problem.count).from(input()).to(peer); return;
    case CallKind::recv: schedule.step(Action::copy, problem.count).from(peer).to(output()); return;
  }
}

}  // namespace tutti::algorithms
