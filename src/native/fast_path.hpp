#pragma once

#include "native/endpoint_table.hpp"
#include "native/receiver.hpp"
#include "native/short_call.hpp"
#include "native/transfer_table.hpp"

namespace tutti::native {

/// Runs short calls past the matcher and the schedules, beside any transfers that are older.
///
/// It predicts each peer's announcement, signature and all, and so handles only calls that go well. It sends the frames
/// that the call's schedule would, so each rank may take either route. After `is_mispredicted`, or before a transfer is
/// started, the calls must *fall back*: call `stop_waiting`, pass each call that is not ready to `Protocol::take_over`,
/// in order, and then call `hand_back_frames`.
class FastPath {
 public:
  FastPath(EndpointTable& endpoints, TransferTable& transfers, Receiver& receiver) noexcept
      : endpoints_(endpoints), transfers_(transfers), receiver_(receiver) {}

  /// Sends the call's announcements. Returns false, having sent none, if a peer lacks the credit or the room, or if
  /// peers should be offered the call's memory. If it throws, it has sent none either.
  bool send(ShortCall& call);
  /// Has a call that was sent wait for the announcements of its peers.
  void post(ShortCall& call);

  /// Takes in a bounded number of frames from a peer that a short call waits for. Returns whether there were any.
  bool receive_from(Endpoint& peer);

  /// `receive_from` the source of `call`, if that is a receive and some call waits for the source.
  void look_for_message(const ShortCall& call);

  /// Whether some call has all its output. It may finish once the endpoints have been flushed.
  [[nodiscard]] bool has_ready() const noexcept { return !ready_.empty(); }
  ShortCall& take_ready() noexcept {
    ShortCall& call = ready_.pop_front();
    transfers_.give_back(*call.transfer);
    return call;
  }

  [[nodiscard]] bool is_mispredicted() const noexcept { return is_mispredicted_; }
  void stop_waiting() noexcept;
  void hand_back_frames();

 private:
  /// An announcement, wherever it lies.
  struct Arrival {
    const Header& header;
    std::span<const std::byte> payload;
  };

  bool send_message(ShortCall& call);
  static bool send_collective(ShortCall& call);
  void find_peers(GroupView& group);
  void expect(ShortCall& call, Endpoint& peer, int rank);
  bool take_older(ShortCall& call, Endpoint& peer, int rank);
  bool accept(ShortLink& link, Endpoint& peer, const transport::Frame& frame);
  void look_further(Endpoint& peer, const transport::Frame& frame);
  static bool copy_early(ShortCall& call, Endpoint& peer) noexcept;
  static bool admits(ShortCall& call, int rank, const Arrival& arrival) noexcept;
  void complete(ShortCall& call, int last_rank, const Arrival* last) noexcept;

  EndpointTable& endpoints_;
  TransferTable& transfers_;
  Receiver& receiver_;
  Pool<ShortLink> links_;
  List<ShortCall, Ready> ready_;
  List<RecvFrame> unpredicted_;
  std::vector<const std::byte*> sources_;  // By rank.
  bool is_mispredicted_ = false;
};

}  // namespace tutti::native
