// A tensor is cut into pieces. Each has a local leader on every host, which alone carries it to or from other hosts,
// and one of those local leaders is its owner. Costs are for H hosts and a tensor of S bytes.
#include "algorithms/hierarchical.hpp"

#include <optional>

namespace tutti::algorithms {
namespace {

/// More local leaders than this on a host would add flows, and no bandwidth.
constexpr int max_local_leaders = 16;
/// A host gets a further local leader only if each of its pieces stays this long.
constexpr std::int64_t min_piece_count = 8192;

class Hierarchical {
 public:
  explicit Hierarchical(Builder& builder) noexcept
      : build_(builder),
        topology_(*builder.key.topology),
        me_(builder.key.rank),
        root_(builder.key.root),
        host_(topology_.host_of(me_)) {}

  /// 4 rounds. Each host sends 2S(H-1)/H.
  void all_reduce() {
    for_pieces(no_host, [&](const Piece& piece) {
      if (!reduce_at_owner(piece)) return receive_from_owner(piece);
      build_.to_output(piece.slice.offset);
      send_from_owner(piece);
    });
  }

  /// 3 rounds. No host sends or receives more than S.
  void reduce() {
    // The root's host takes in S as results, so it owns nothing, unless there are only two hosts: the other would then
    // send back what it was sent.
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
    if (me_ == root_ && !build_.key.is_in_place) build_.copy_locally(build_.whole(), 0);
    for_pieces(source, [&](const Piece& piece) {
      const int leader = local_leader(piece, source);
      if (me_ == root_) {
        build_.send(piece.slice, owner(piece));
        leader == root_ ? to_local_ranks() : void(build_.to(leader));
      } else if (me_ == leader || me_ == owner(piece)) {
        build_.receive(piece.slice, root_);
        me_ == leader ? to_local_ranks(root_) : send_from_owner(piece, source);
      } else {
        host_ == source ? build_.receive(piece.slice, leader) : receive_from_owner(piece);
      }
    });
  }

  /// 2 rounds. A share enters each other host once.
  void all_gather() {
    for_shares(build_.shares.output, [&](const Piece& piece) {
      if (me_ != owner(piece)) return receive_from_owner(piece);
      build_.step(Action::copy, piece.slice.count).from_input();
      send_from_owner(piece);
      build_.copy_locally({.offset = 0, .count = piece.slice.count}, piece.slice.offset);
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
    int host;         // The host of the piece's owner.
    int local_index;  // Picks the piece's local leader on each host.
  };

  [[nodiscard]] int local_leader(const Piece& piece, int host) const noexcept {
    const std::span<const int> members = topology_.members(host);
    return members[piece.local_index % members.size()];
  }
  [[nodiscard]] int owner(const Piece& piece) const noexcept { return local_leader(piece, piece.host); }

  /// Cuts the whole tensor, so that every host but `excluded` owns as much.
  void for_pieces(int excluded, auto&& visit) const {
    const int hosts = topology_.hosts() - (excluded == no_host ? 0 : 1);
    const std::int64_t count = build_.key.count;
    const auto leaders = static_cast<int>(std::clamp<std::int64_t>(
        count / hosts / min_piece_count, 1, std::min(topology_.most_members(), max_local_leaders)));
    for (int index = 0; index < hosts * leaders; ++index) {
      const Piece piece{.slice = slice_of(build_.key, hosts * leaders, index),
                        .host = excluded == no_host ? index % hosts : peer_at(index % hosts, excluded),
                        .local_index = index / hosts};
      if (piece.slice.count > 0) visit(piece);
    }
  }

  /// Visits each rank's share of `side`, as a piece which that rank owns.
  void for_shares(std::span<const std::int64_t> side, auto&& visit) const {
    std::vector<int> next_index(topology_.hosts());
    build_.for_shares(side, [&](int rank, Slice slice) {
      const int host = topology_.host_of(rank);
      const Piece piece{.slice = slice, .host = host, .local_index = next_index[host]++};
      if (slice.count > 0) visit(piece);
    });
  }

  /// Adds this rank's part in reducing `piece`. Returns true at the owner, whose last step then needs its sinks.
  bool reduce_at_owner(const Piece& piece) {
    if (me_ != local_leader(piece, host_)) {
      build_.contribute(piece.slice, local_leader(piece, host_));
      return false;
    }
    build_.step(Action::begin_reduction, piece.slice.count);
    for (const int rank : topology_.members(host_)) build_.from_contribution(rank, piece.slice.offset);
    build_.to(owner(piece));
    if (me_ != owner(piece)) return false;
    build_.step(Action::end_reduction, piece.slice.count);
    for (int host = 0; host < topology_.hosts(); ++host) build_.from(local_leader(piece, host));
    return true;
  }

  void to_local_ranks(std::optional<int> except = std::nullopt) {
    for (const int rank : topology_.members(host_)) {
      if (rank != me_ && rank != except) build_.to(rank);
    }
  }

  /// Adds the owner's sinks: the local leader on every other host but `excluded`, and the owner's local ranks.
  void send_from_owner(const Piece& piece, int excluded = no_host) {
    for (int host = 0; host < topology_.hosts(); ++host) {
      if (host != host_ && host != excluded) build_.to(local_leader(piece, host));
    }
    to_local_ranks();
  }

  /// Adds the steps by which a rank other than the owner gets `piece`, and passes it on if it is a local leader.
  void receive_from_owner(const Piece& piece) {
    const int leader = local_leader(piece, host_);
    build_.receive(piece.slice, me_ == leader ? owner(piece) : leader);
    if (me_ == leader) to_local_ranks();
  }

  Builder& build_;
  const Topology& topology_;
  int me_;
  int root_;
  int host_;
};

}  // namespace

bool plan_hierarchical(Builder& builder) {
  Hierarchical hierarchical(builder);
  switch (builder.key.kind) {
    case CallKind::all_reduce: hierarchical.all_reduce(); return true;
    case CallKind::reduce: hierarchical.reduce(); return true;
    case CallKind::broadcast: hierarchical.broadcast(); return true;
    case CallKind::all_gather: hierarchical.all_gather(); return true;
    case CallKind::reduce_scatter: hierarchical.reduce_scatter(); return true;
    default: return false;
  }
}

}  // namespace tutti::algorithms
