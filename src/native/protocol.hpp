#pragma once

#include "native/endpoint_table.hpp"
#include "native/fast_path.hpp"
#include "native/planning.hpp"
#include "native/receiver.hpp"
#include "native/schedule_interpreter.hpp"
#include "native/transfer_table.hpp"

namespace tutti::native {

/// Starts, advances and ends every transfer of one rank, in all its groups. It calls nobody back: its owner asks for
/// `next_event`.
class Protocol final : private transport::RecvPlacement {
 public:
  explicit Protocol(transport::Network& network);

  /// Announces a call, which fixes its place in the order of matching. Peers may not see it before `flush`. All in
  /// `request` must outlive the transfer. If this throws, some peers may have seen the call, so the group must fail.
  Transfer& start(const Request& request);
  /// Makes a transfer of a call that `fast_path` has started and not finished. It is then as if from `start`.
  void take_over(ShortCall& call, const Request& request);
  /// Lets a transfer go on that is paused, or has had the event `sizes_known`.
  void resume(Transfer& transfer);
  /// Fails a transfer that has had the event `sizes_known`, in place of resuming it.
  void refuse(Transfer& transfer, const Error& error);
  /// Ends a transfer, after which nothing writes to its memory but for peers that it `is_exposed` to. Unless it has
  /// had its last event or is an unmatched receive, its group must have been revoked.
  void release(Transfer& transfer) noexcept;

  /// Makes one pass: takes in frames and moves a bounded amount of data. Returns whether it did anything.
  bool progress();
  /// Makes the next `progress` poll other hosts, even if no transfer has to do with one.
  void poll_remote_next() noexcept { local_passes_ = 0; }
  /// Whether any transfer is in a group that spans hosts.
  [[nodiscard]] bool awaits_other_hosts() const noexcept { return remote_transfers_ > 0; }
  /// Lets every peer see what was sent to it.
  void flush() { endpoints_.flush(); }
  /// Shows what was sent to the peers that are polling. `flush` must still follow.
  void publish() noexcept { endpoints_.publish(); }
  [[nodiscard]] bool has_events() const noexcept { return transfers_.has_events(); }
  /// The next transfer with an event for its owner, or null.
  Transfer* next_event() noexcept { return has_events() ? &transfers_.pop_event() : nullptr; }
  [[nodiscard]] bool has_violations() const noexcept { return receiver_.has_violations(); }
  /// The violations since the last call. The owner must fail the group of each.
  std::vector<Violation> take_violations() noexcept { return receiver_.take_violations(); }

  /// Fails the transfers that wait for a connection which this rank cannot make.
  void fail_unconnected(const Error& cause);
  /// Notes that a member will send no more frames, so that transfers which still need it fail. Returns whether this is
  /// news.
  bool note_departure(GroupView& group, int rank, MemberState state);
  /// Drops a group's unexpected frames, and those that are still to come, until `forget`, or for good if it is a
  /// scope. Release its transfers next.
  void revoke(GroupView& group);
  /// Drops a group's unexpected frames, and all record of the group.
  void forget(std::uint64_t context) noexcept { receiver_.forget(context); }

  /// Drops a scope's unexpected frames, and those that are still to come.
  void retire(std::uint64_t context) { receiver_.retire(context); }
  /// Whether a scope has been retired or revoked. See `RangeSet` for how long that is remembered.
  [[nodiscard]] bool is_retired(std::uint64_t context) const noexcept { return receiver_.is_retired(context); }
  /// Sends `end` behind the scope's frames. Returns false if that would take a new connection, or a wait for room.
  bool try_send(const ScopeEnd& end) noexcept;
  /// The ends that have come. Their owner removes them.
  [[nodiscard]] std::vector<ScopeEnd>& scope_ends() noexcept { return receiver_.scope_ends(); }

  [[nodiscard]] bool is_connected(int world_rank) const noexcept { return endpoints_.is_connected(world_rank); }
  /// A position in the frames to a rank of the world, before which all have left.
  [[nodiscard]] std::uint64_t sent_to(int world_rank) const noexcept { return endpoints_.sent_to(world_rank); }
  /// Whether the frames before a rank's own `sent_to` position have been taken in, or all that ever will be.
  [[nodiscard]] bool has_heard(int world_rank, std::uint64_t position) const noexcept {
    return endpoints_.has_heard(world_rank, position);
  }
  /// A position after every frame that a peer will ever send.
  static constexpr std::uint64_t end_of_frames = EndpointTable::end_of_frames;

  [[nodiscard]] transport::Network& network() const noexcept { return endpoints_.network(); }
  [[nodiscard]] const Matcher& matcher() const noexcept { return receiver_.matcher(); }
  [[nodiscard]] FastPath& fast_path() noexcept { return fast_path_; }

 private:
  std::byte* destination_of(int peer, const std::byte* header, std::size_t bytes) noexcept override;

  void prepare(Transfer& transfer);
  void post(Transfer& transfer, const List<RecvFrame>* held);
  void announce(Transfer& transfer);

  bool poll_other_hosts();
  bool visit(Endpoint& peer, std::int64_t& budget);
  bool visit_active(std::int64_t& budget);
  bool advance_runnable();
  bool unblock(Endpoint& peer, std::int64_t& budget);
  void advance(Transfer& transfer, std::int64_t& budget);
  void move_data(Transfer& transfer, std::int64_t& budget);
  static bool has_sent_all(Transfer& transfer) noexcept;
  void succeed(Transfer& transfer);

  EndpointTable endpoints_;
  TransferTable transfers_;
  Receiver receiver_;
  FastPath fast_path_{endpoints_, transfers_, receiver_};
  Planner planner_{endpoints_.params()};
  ScheduleInterpreter interpreter_;
  std::int64_t remote_transfers_ = 0;
  int local_passes_ = 0;  // How many passes are left before other hosts are polled anyway.
};

}  // namespace tutti::native
