// A tensor is cut into pieces. Each has an agent on every host, which alone carries it to or from other hosts, and
// one of those agents is its owner. Costs are for H hosts and a tensor of S bytes.
#include "algorithms/hierarchical.hpp"

#include <optional>

namespace tutti::algorithms {
namespace {

/// More agents than this on a host would add streams, and no bandwidth.
constexpr int max_lanes = 16;
/// A host gets a further agent only if each of its pieces stays this long.
constexpr std::int64_t min_piece_count = 8192;

class Relayed {
 public:
  explicit Relayed(Builder& builder) noexcept
      : build_(builder),
        topology_(*builder.problem.topology),
        me_(builder.problem.rank),
        root_(builder.problem.root),
        host_(topology_.host_of(me_)) {}

  /// 4 rounds. Each host sends 2S(H-1)/H.
  void all_reduce() {
    for_pieces(no_host, [&](const Piece& piece) {
      if (!reduce_at_owner(piece)) return take(piece);
      build_.to_output(piece.slice.offset);
      share(piece);
    });
  }

  /// 3 rounds. No host sends or receives more than S.
  void reduce() {
    // The root's host takes in S as results, so it owns nothing. But a lone other would send back what it was sent.
    const int excluded = topology_.hosts() == 2 ? 1 - topology_.host_of(root_) : topology_.host_of(root_);
    for_pieces(excluded, [&](const Piece& piece) {
      if (reduce_at_owner(piece)) {
        me_ == root_ ? build_.to_output(piece.slice.offset) : build_.to(root_);
      } else if (me_ == root_) {
        build_.receive(piece.slice, owner(piece));
      }
    });
  }

  /// 3 rounds. S enters each other host once, and no host sends more.
  void broadcast() {
    const int source = topology_.host_of(root_);
    if (me_ == root_ && !build_.problem.is_in_place) build_.keep(build_.whole(), 0);
    for_pieces(source, [&](const Piece& piece) {
      const int near = agent(piece, source);
      if (me_ == root_) {
        build_.send(piece.slice, owner(piece));
        near == root_ ? to_mates() : void(build_.to(near));
      } else if (me_ == near || me_ == owner(piece)) {
        build_.receive(piece.slice, root_);
        me_ == near ? to_mates(root_) : share(piece, source);
      } else {
        host_ == source ? build_.receive(piece.slice, near) : take(piece);
      }
    });
  }

  /// 2 rounds. A share enters each other host once.
  void all_gather() {
    for_shares(build_.shares.output, [&](const Piece& piece) {
      if (me_ != owner(piece)) return take(piece);
      build_.step(Action::copy, piece.slice.count).from_input();
      share(piece);
      build_.keep({.offset = 0, .count = piece.slice.count}, piece.slice.offset);
    });
  }

  /// 2 rounds. A share leaves each other host once.
  void reduce_scatter() {
    for_shares(build_.shares.input, [&](const Piece& piece) {
      if (reduce_at_owner(piece)) build_.to_output();
    });
  }

 private:
  static constexpr int no_host = -1;

  struct Piece {
    Slice slice;
    int host;  // Its owner's.
    int lane;  // Picks its agent on each host.
  };

  [[nodiscard]] int agent(const Piece& piece, int host) const noexcept {
    const std::span<const int> members = topology_.members(host);
    return members[piece.lane % members.size()];
  }
  [[nodiscard]] int owner(const Piece& piece) const noexcept { return agent(piece, piece.host); }

  /// Cuts the whole tensor, so that every host but `excluded` owns as much.
  void for_pieces(int excluded, auto&& visit) const {
    const int hosts = topology_.hosts() - (excluded == no_host ? 0 : 1);
    const std::int64_t count = build_.problem.count;
    const auto lanes = static_cast<int>(
        std::clamp<std::int64_t>(count / hosts / min_piece_count, 1, std::min(topology_.most_members(), max_lanes)));
    for (int index = 0; index < hosts * lanes; ++index) {
      const Piece piece{.slice = slice_of(count, hosts * lanes, index),
                        .host = excluded == no_host ? index % hosts : peer_at(index % hosts, excluded),
                        .lane = index / hosts};
      if (piece.slice.count > 0) visit(piece);
    }
  }

  /// Each rank owns its share of `side`.
  void for_shares(std::span<const std::int64_t> side, auto&& visit) const {
    std::vector<int> lanes(topology_.hosts());
    build_.for_shares(side, [&](int rank, Slice slice) {
      const int host = topology_.host_of(rank);
      const Piece piece{.slice = slice, .host = host, .lane = lanes[host]++};
      if (slice.count > 0) visit(piece);
    });
  }

  /// Returns true at the owner, whose last step then needs its sinks.
  bool reduce_at_owner(const Piece& piece) {
    if (me_ != agent(piece, host_)) {
      build_.contribute(piece.slice, agent(piece, host_));
      return false;
    }
    build_.step(Action::begin_reduction, piece.slice.count);
    for (const int rank : topology_.members(host_)) build_.from_contribution(rank, piece.slice.offset);
    build_.to(owner(piece));
    if (me_ != owner(piece)) return false;
    build_.step(Action::end_reduction, piece.slice.count);
    for (int host = 0; host < topology_.hosts(); ++host) build_.from(agent(piece, host));
    return true;
  }

  void to_mates(std::optional<int> except = std::nullopt) {
    for (const int rank : topology_.members(host_)) {
      if (rank != me_ && rank != except) build_.to(rank);
    }
  }

  /// The owner's sinks.
  void share(const Piece& piece, int excluded = no_host) {
    for (int host = 0; host < topology_.hosts(); ++host) {
      if (host != host_ && host != excluded) build_.to(agent(piece, host));
    }
    to_mates();
  }

  /// Everyone else's part in that.
  void take(const Piece& piece) {
    const int near = agent(piece, host_);
    build_.receive(piece.slice, me_ == near ? owner(piece) : near);
    if (me_ == near) to_mates();
  }

  Builder& build_;
  const Topology& topology_;
  int me_;
  int root_;
  int host_;
};

}  // namespace

bool plan_relayed(Builder& builder) {
  Relayed relayed(builder);
  switch (builder.problem.kind) {
    case CallKind::all_reduce: relayed.all_reduce(); return true;
    case CallKind::reduce: relayed.reduce(); return true;
    case CallKind::broadcast: relayed.broadcast(); return true;
    case CallKind::all_gather: relayed.all_gather(); return true;
    case CallKind::reduce_scatter: relayed.reduce_scatter(); return true;
    default: return false;
  }
}

}  // namespace tutti::algorithms
