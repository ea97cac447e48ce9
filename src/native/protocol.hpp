#pragma once

#include <unordered_set>

#include "native/fast_path.hpp"
#include "native/matcher.hpp"
#include "native/schedule_interpreter.hpp"
#include "native/thresholds.hpp"

namespace tutti::native {

/// About the most data that a turn moves, which keeps it to some tens of microseconds.
inline constexpr std::size_t progress_bytes = 256 << 10;

/// A frame that no peer should have sent.
struct Violation {
  std::uint64_t context;
  int world_rank;
  const char* what;
  bool is_stray;  ///< It is only for a transfer that is not here, as the last frames of a group that has gone may be.
};

/// Every transfer of one rank, in all its groups. It calls nobody back: its driver asks for `next_event`.
class Protocol final : private transport::tcp::RecvPlacement {
 public:
  explicit Protocol(transport::Network& network);

  /// Gives the call its place. Peers may not see it before `flush`. All in `request` must outlive the transfer.
  /// If it throws, some peers may have seen the call, so the group must fail.
  Transfer& start(const Request& request);
  /// Lets a held or counted transfer go on.
  void resume(Transfer& transfer);
  /// Fails a counted transfer, in place of resuming it.
  void refuse(Transfer& transfer, const Error& error);
  /// Ends a transfer, after which nothing touches its memory but for peers that it `is_exposed` to. Unless it has
  /// had its last event or is an unmatched receive, its group must have been retired.
  void release(Transfer& transfer) noexcept;

  /// Takes in frames and moves a bounded amount of data. Returns whether it did anything.
  bool progress();
  /// Makes the next `progress` look at other hosts, even if no transfer has to do with one.
  void poll_remote_next() noexcept { local_turns_ = 0; }
  [[nodiscard]] bool awaits_other_hosts() const noexcept { return far_transfers_ > 0; }
  void flush() {
    while (!pools_.unflushed.empty()) pools_.unflushed.pop_front().flush();
    if (has_other_hosts_) network_.flush();
  }
  /// The next transfer with an event for its owner, or null.
  Transfer* next_event() noexcept { return events_.empty() ? nullptr : &events_.pop_front(); }
  /// Each must fail its group.
  [[nodiscard]] bool has_violations() const noexcept { return !violations_.empty(); }
  std::vector<Violation> take_violations() noexcept { return std::exchange(violations_, {}); }

  /// Fails the transfers that wait for a connection which this rank cannot make.
  void fail_unconnected(const Error& cause);
  /// A member will send no more frames. Transfers that still need it fail. Returns whether this is news.
  bool note_departure(GroupView& group, int rank, MemberState standing);
  /// Drops a group's early frames, and those that are still to come, until `forget`. Release its transfers next.
  void revoke(GroupView& group);
  void forget(std::uint64_t context) noexcept;

  /// A position in the frames to a rank of the world, before which all have left.
  [[nodiscard]] std::uint64_t sent_to(int world_rank) const noexcept;
  /// Whether the frames before such a position of that rank's have been taken in, or all that ever will be.
  [[nodiscard]] bool has_heard(int world_rank, std::uint64_t position) const noexcept;
  static constexpr std::uint64_t end_of_frames = ~std::uint64_t{0};

  [[nodiscard]] const Matcher& matcher() const noexcept { return matcher_; }
  [[nodiscard]] FastPath& shortcut() noexcept { return shortcut_; }

 private:
  friend class FastPath;

  Endpoint& peer_for(int world_rank);
  void prepare(Transfer& transfer);
  void enlist(Transfer& transfer, bool is_sent);
  void announce(Transfer& transfer);
  bool is_short(GroupView& group, std::size_t bytes) {
    if (!group.short_bytes) [[unlikely]] {
      measure(group);
    }
    return bytes > 0 && bytes <= *group.short_bytes;
  }
  void measure(GroupView& group);
  std::optional<EagerAllReduce> as_short(Transfer& transfer);
  static void mark_sent(Transfer& transfer) noexcept;
  void advance_short(Transfer& transfer, std::int64_t& budget);
  std::optional<transport::shm::Segment> locate(const GroupView& group, const std::byte* data, std::size_t bytes);
  bool advertise(Transfer& transfer);

  bool poll_other_hosts();
  std::byte* landing_for(int peer, const std::byte* header, std::size_t bytes) noexcept override;
  bool receive_from(Endpoint& peer);
  void on_frame(RecvFrame& parcel);
  PeerState* addressee(const Header& header, const Endpoint& sender) noexcept;
  void refuse_frame(RecvFrame& parcel, const char* what, bool is_stray = false);
  void on_data(PeerState& link, RecvFrame& parcel);
  static void on_answer(PeerState& link, const Header& header);
  void on_open(PeerState& link, RecvFrame& open);
  void on_message(PeerState& link, const RecvFrame& open);
  void on_collective(PeerState& link, const RecvFrame& open);
  void fail_for_lost_payload(Transfer& transfer);

  void wake(Transfer& transfer) noexcept {
    if (transfer.event == Transfer::Event::none) runnable_.push_back(transfer);
  }
  bool unblock(Endpoint& peer, std::int64_t& budget);
  void advance(Transfer& transfer, std::int64_t& budget);
  void succeed(Transfer& transfer);
  static bool has_sent_all(Transfer& transfer) noexcept;
  void move_data(Transfer& transfer, std::int64_t& budget);
  bool map_peers(Transfer& transfer);
  static void answer(Transfer& transfer, FrameType type);
  void report(Transfer& transfer, Transfer::Event event) noexcept;
  void fail(Transfer& transfer, const Error& error, Transfer::Event event = Transfer::Event::group_failed);

  transport::Network& network_;
  transport::TransportParams geometry_;
  PeerPools pools_;
  Pool<Transfer> transfers_;
  std::vector<std::unique_ptr<Endpoint>> peers_;  // By rank. One on another host is null until either side needs it.
  std::vector<Endpoint*> known_peers_;
  std::vector<int> callers_;
  bool has_other_hosts_ = false;
  std::int64_t far_transfers_ = 0;
  int local_turns_ = 0;  // Left before other hosts are polled anyway.
  FastPath shortcut_{*this};
  Matcher matcher_;
  ScheduleInterpreter stepper_;
  std::vector<const std::byte*> sources_;
  List<Transfer, Queued> runnable_;
  List<Transfer, Queued> events_;
  std::unordered_set<std::uint64_t> revoked_;
  std::vector<Violation> violations_;
};

}  // namespace tutti::native
