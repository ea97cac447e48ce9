// Costs are for n ranks and a tensor of S bytes.
#include "algorithms/direct.hpp"

namespace tutti::algorithms {
namespace {

class Direct {
 public:
  explicit Direct(Builder& builder) noexcept
      : build_(builder),
        me_(builder.key.rank),
        size_(builder.key.size),
        root_(builder.key.root),
        count_(builder.key.count),
        is_small_(count_ <= builder.key.small_count) {}

  /// Small: 1 round, (n-1)S sent. Large: each rank reduces a slice and shares it; 2 rounds, 2S(n-1)/n sent.
  void all_reduce() {
    if (is_small_) {
      build_.step(Action::contribute, count_).from_input();
      to_others();
      reduce_slice(build_.whole(), build_.last_step()).to_output();
      return;
    }
    for_others([&](int peer) { build_.contribute(slice(peer), peer); });
    if (const Slice mine = slice(me_); mine.count > 0) {
      reduce_slice(mine).to_output(mine.offset);
      to_others();
    }
    for_others([&](int peer) { build_.receive(slice(peer), peer); });
  }

  /// Each rank reduces a slice of every tensor where it lies, then says so. Nothing else is sent.
  void all_reduce_mapped() {
    const auto [offset, count] = slice(me_);
    build_.step(Action::reduce, count);
    for (int rank = 0; rank < size_; ++rank) rank == me_ ? build_.from_input(offset) : build_.from_mapped(rank, offset);
    for (int rank = 0; rank < size_; ++rank) rank == me_ ? build_.to_output(offset) : build_.to_mapped(rank, offset);
    build_.step(Action::copy, 0, build_.last_step()).from_input();
    to_others();
    for_others([&](int peer) { build_.step(Action::copy, 0).from(peer); });
  }

  /// The receivers take all but the last slice, while the root writes that into their tensors and then says so. Each
  /// rank thus copies as much as any other.
  void broadcast_mapped() {
    if (me_ != root_) return receive_mapped(slice(size_ - 1));
    send_mapped(slice(size_ - 1), [&](const auto& visit) { for_others(visit); });
    if (!build_.key.is_in_place) build_.copy_locally(build_.whole(), 0);
  }

  /// As `broadcast_mapped`, between the two ranks of a message.
  void message_mapped() {
    const Slice written = slice_of(build_.key, 2, 1);
    build_.key.kind == CallKind::recv ? receive_mapped(written)
                                      : send_mapped(written, [&](const auto& visit) { visit(root_); });
  }

  /// Small, or 2 ranks: 1 round, the root reads (n-1)S. Large: each other rank reduces a slice for it; 2 rounds,
  /// and no rank sends or receives more than S.
  void reduce() {
    if (is_small_ || size_ <= 2) {
      if (me_ != root_) return build_.contribute(build_.whole(), root_);
      if (count_ > 0) reduce_slice(build_.whole()).to_output();
      return;
    }
    for_others([&](int peer) { build_.contribute(helper_slice(peer), peer); });
    if (const Slice mine = helper_slice(me_); mine.count > 0) reduce_slice(mine).to(root_);
    if (me_ == root_) for_others([&](int peer) { build_.receive(helper_slice(peer), peer); });
  }

  /// Each rank works out every rank's result for one slice; 2 rounds, 2S(n-1)/n sent.
  void scan() {
    for_others([&](int peer) { build_.contribute(slice(peer), peer); });
    if (const Slice mine = slice(me_); mine.count > 0) {
      build_.step(Action::scan, mine.count);
      for (int rank = 0; rank < size_; ++rank) build_.from_contribution(rank, mine.offset);
      for (int rank = 0; rank < size_; ++rank) rank == me_ ? build_.to_output(mine.offset) : build_.to(rank);
    }
    for_others([&](int peer) { build_.receive(slice(peer), peer); });
  }

  /// Small: 1 round, the root sends (n-1)S. Large: it sends each rank a slice to pass on; 2 rounds, at most S sent.
  void broadcast() {
    const auto forwarded_by = [&](int rank) { return is_small_ ? build_.whole() : helper_slice(rank); };
    if (me_ == root_) {
      for_others([&](int peer) { build_.send(forwarded_by(peer), peer); });
      if (!build_.key.is_in_place) build_.copy_locally(build_.whole(), 0);
      return;
    }
    build_.receive(forwarded_by(me_), root_);
    if (is_small_) return;
    for_others([&](int peer) {
      if (peer != root_ && forwarded_by(me_).count > 0) build_.to(peer);
    });
    for_others([&](int peer) {
      if (peer != root_) build_.receive(forwarded_by(peer), peer);
    });
  }

  // The remaining calls take 1 round, in which each element goes straight to where it belongs.

  void all_gather() {
    if (const std::int64_t mine = build_.shares.output.empty() ? count_ : build_.shares.output[me_]; mine > 0) {
      build_.step(Action::copy, mine).from_input();
      to_others();
    }
    collect(0);
  }

  void gather() { me_ == root_ ? collect(0) : build_.send(build_.whole(), root_); }

  void scatter() {
    if (me_ != root_) return build_.receive(build_.whole(), root_);
    build_.copy_locally(send_shares(Action::copy), 0);
  }

  void reduce_scatter() {
    if (const Slice mine = send_shares(Action::contribute); mine.count > 0) reduce_slice(mine).to_output();
  }

  void all_to_all() { collect(send_shares(Action::copy).offset); }

 private:
  [[nodiscard]] Slice slice(int rank) const noexcept { return slice_of(build_.key, size_, rank); }
  /// The slice of `rank` when the tensor is divided among all ranks but the root.
  [[nodiscard]] Slice helper_slice(int rank) const noexcept {
    return rank == root_ ? Slice{} : slice_of(build_.key, size_ - 1, link_to(rank, root_));
  }

  /// Visits the other ranks, starting after this one, so that the ranks do not all begin with the same peer.
  void for_others(auto&& visit) const {
    for (int rank = me_ + 1; rank < size_; ++rank) visit(rank);
    for (int rank = 0; rank < me_; ++rank) visit(rank);
  }

  void to_others() {
    for_others([&](int peer) { build_.to(peer); });
  }

  void send_mapped(Slice written, const auto& for_receivers) {
    for_receivers([&](int peer) { build_.send({.offset = 0, .count = written.offset}, peer); });
    build_.step(Action::copy, written.count).from_input(written.offset);
    for_receivers([&](int peer) { build_.to_mapped(peer, written.offset); });
    build_.step(Action::copy, 0, build_.last_step()).from_input();
    for_receivers([&](int peer) { build_.to(peer); });
  }

  void receive_mapped(Slice written) {
    build_.receive({.offset = 0, .count = written.offset}, root_);
    build_.step(Action::copy, 0).from(root_);
  }

  /// Sends each other rank its share of the input, and returns this rank's.
  Slice send_shares(Action action) {
    Slice mine{};
    build_.for_shares(build_.shares.input, [&](int rank, Slice part) {
      if (rank == me_) {
        mine = part;
      } else {
        build_.send(part, rank, action);
      }
    });
    return mine;
  }

  /// Fills the output with each rank's share. This rank's comes from its input, at `own_offset`.
  void collect(std::int64_t own_offset) {
    build_.for_shares(build_.shares.output, [&](int rank, Slice part) {
      rank == me_ ? build_.copy_locally({.offset = own_offset, .count = part.count}, part.offset)
                  : build_.receive(part, rank);
    });
  }

  /// Begins a step that reduces `part` of this rank's input with what the others contribute.
  Builder& reduce_slice(Slice part, int depends_on = Step::no_step) {
    build_.step(Action::reduce, part.count, depends_on);
    for (int rank = 0; rank < size_; ++rank) build_.from_contribution(rank, part.offset);
    return build_;
  }

  Builder& build_;
  int me_;
  int size_;
  int root_;
  std::int64_t count_;
  bool is_small_;
};

}  // namespace

void plan_direct(Builder& builder) {
  Direct direct(builder);
  const PlanKey& key = builder.key;
  if (key.is_mapped && is_point_to_point(key.kind)) return direct.message_mapped();
  switch (key.kind) {
    case CallKind::barrier: return;  // Comparing signatures is a barrier already.
    case CallKind::broadcast: return key.is_mapped ? direct.broadcast_mapped() : direct.broadcast();
    case CallKind::all_reduce: return key.is_mapped ? direct.all_reduce_mapped() : direct.all_reduce();
    case CallKind::reduce: return direct.reduce();
    case CallKind::all_gather: return direct.all_gather();
    case CallKind::reduce_scatter: return direct.reduce_scatter();
    case CallKind::all_to_all: return direct.all_to_all();
    case CallKind::gather: return direct.gather();
    case CallKind::scatter: return direct.scatter();
    case CallKind::scan:
    case CallKind::exclusive_scan: return direct.scan();
    case CallKind::send: builder.step(Action::copy, key.count).from_input().to(key.root); return;
    case CallKind::recv: builder.step(Action::copy, key.count).from(key.root).to_output(); return;
  }
}

}  // namespace tutti::algorithms
