#pragma once

#include "base/assert.hpp"
#include "base/list.hpp"
#include "base/pool.hpp"
#include "native/frame.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::native {

class Endpoint;
struct Transfer;
struct Lane;

struct InChannel;
struct OfTransfer;
struct Queued;

/// A frame that has been received but not consumed. It stays in the channel's memory unless that gets crowded, so a
/// frame that must wait costs no copy and yet never blocks the frames behind it.
struct RecvFrame : Hook<>, Hook<InChannel> {
  [[nodiscard]] std::span<const std::byte> note() const noexcept { return payload.first(header.note_bytes); }
  [[nodiscard]] std::span<const std::byte> data() const noexcept { return payload.subspan(header.note_bytes); }

  Header header{};
  std::span<const std::byte> payload;
  Endpoint* sender = nullptr;
  std::uint64_t index = 0;
  int loan = transport::no_loan;
  std::uint64_t order = 0;  ///< Among early messages, for a receive from any source.
  std::vector<std::byte> spill;
};

/// A frame without data that waits for room in a channel.
struct Kept : Hook<>, Hook<OfTransfer> {
  Header header{};
  Note note;
  Endpoint* peer = nullptr;
  Transfer* transfer = nullptr;
};

/// What the peers of one rank share.
struct PeerPools {
  Pool<RecvFrame> parcels;
  Pool<Kept> kept;
  List<Endpoint> unflushed;  ///< A peer puts itself here whenever it needs `flush`.
};

/// The channel to one rank of the world, with the bookkeeping that every transfer on it shares.
class Endpoint : public Hook<> {
 public:
  Endpoint(int world_rank, transport::Network& network, PeerPools& pools);

  [[nodiscard]] int world_rank() const noexcept { return world_rank_; }

  /// Null if it shares memory with this rank.
  [[nodiscard]] transport::tcp::StreamChannel* stream() const noexcept { return stream_; }
  /// How far one stream may run ahead of its reader.
  [[nodiscard]] int window_chunks() const noexcept { return window_chunks_; }

  /// Null if the channel is full, or if earlier frames are waiting for it.
  std::byte* reserve(std::size_t bytes) noexcept { return backlog_.empty() ? reserve_in_channel(bytes) : nullptr; }

  /// What the last `reserve` returned.
  [[nodiscard]] std::byte* reserved_payload() const noexcept { return reserved_payload_; }

  transport::shm::AdaptiveCopier* one_way_writer(std::size_t bytes) noexcept { return channel_.one_way_writer(bytes); }

  /// Whether `reserve` would succeed for a frame of any size.
  [[nodiscard]] bool has_room() noexcept { return backlog_.empty() && channel_.has_room(); }

  /// Sends what was last reserved. `describe` fills in the header where it lies, which spares a copy that would stall.
  template <class Describe>
  void commit(std::size_t bytes, const Describe& describe) noexcept {
    describe(*reserved_header_);
    settle_credit(bytes);
    channel_.commit(bytes);
  }

  void commit(const Header& header, std::size_t bytes) noexcept {
    commit(bytes, [&](Header& blank) { blank = header; });
  }

  /// Whether such a payload is better sent from where it lies, by `commit_from`, than written to its room.
  [[nodiscard]] bool gathers(std::size_t bytes) const noexcept {
    return stream_ != nullptr && bytes > transport::tcp::StreamChannel::max_short_bytes;
  }
  void commit_from(const Header& header, std::span<const std::byte> payload) noexcept {
    *reserved_header_ = header;
    settle_credit(payload.size());
    stream_->commit_from(payload);
  }

  /// The end of the frames that have been committed. Those before a mark have left once they need no more of this
  /// process, which in shared memory is at the next flush.
  [[nodiscard]] std::uint64_t mark() const noexcept { return stream_ == nullptr ? 0 : stream_->committed(); }
  [[nodiscard]] bool has_sent(std::uint64_t mark) const noexcept { return mark == 0 || stream_->departed() >= mark; }

  [[nodiscard]] bool has_credit(std::size_t bytes) const noexcept {
    return static_cast<std::uint16_t>(credit_spent_ - credit_regained_) + credit_for(bytes) <= credit_limit_;
  }

  /// Sends a frame without data now, or else keeps it, and lists it in `transfer.unsent`.
  void send(const Header& header, std::span<const std::byte> note, Transfer& transfer);

  /// Sends the oldest frame that was kept, if there is room now, and returns its transfer.
  Transfer* send_kept() noexcept;
  [[nodiscard]] bool has_kept() const noexcept { return !backlog_.empty(); }
  [[nodiscard]] bool has_kept(const Transfer& transfer) const noexcept;

  /// Takes a frame out of the backlog.
  void forget(Kept& kept) noexcept;

  /// The next frame, or null. Each goes back through `discard`.
  RecvFrame* receive() {
    transport::Frame frame;
    return take(frame) ? &hold(frame) : nullptr;
  }
  void discard(RecvFrame& parcel) noexcept;

  /// Counts of all frames so far.
  [[nodiscard]] std::uint64_t frames_sent() const noexcept { return sent_; }
  [[nodiscard]] std::uint64_t frames_received() const noexcept { return received_; }

  /// The same without a parcel. Before the next is taken, the frame must be held, or consumed if it is an open one with
  /// data.
  bool take(transport::Frame& frame) noexcept { return channel_.receive(frame); }
  RecvFrame& hold(const transport::Frame& frame);
  void consume(const transport::Frame& frame) noexcept {
    count_in(frame);
    give_back(FrameType::open_with_data, frame.bytes, frame.loan);
  }

  /// Lets the peer see what was sent, and have back the room of what was consumed.
  void flush();
  /// Only the first of those, and only if it is awake.
  void publish() noexcept { channel_.publish(); }

  List<Transfer, Queued> blocked;  ///< Transfers that wait for room in this channel.
  List<Transfer, Queued> leaving;  ///< Transfers that wait only for their frames to leave by it.
  Lane* recent_lane = nullptr;     ///< The matcher's.
  bool is_behind = false;          ///< The last turn may have left frames in its channel.

 private:
  std::byte* reserve_in_channel(std::size_t bytes) noexcept {
    const transport::Room room = channel_.reserve(bytes);
    reserved_header_ = reinterpret_cast<Header*>(room.header);
    return reserved_payload_ = room.payload;
  }
  void settle_credit(std::size_t bytes) noexcept {
    reserved_header_->credit = credit_returned_;
    if (reserved_header_->type() == FrameType::open_with_data) credit_spent_ += credit_for(bytes);
    ++sent_;
    touch();
  }
  void touch() noexcept {
    if (!is_linked()) pools_.unflushed.push_back(*this);
  }
  void count_in(const transport::Frame& frame) noexcept {
    TUTTI_ASSERT(frame.index == received_);
    received_ = frame.index + 1;
    credit_regained_ = header_of(frame).credit;
    touch();
  }
  void give_back(FrameType type, std::size_t bytes, int loan) noexcept {
    if (type == FrameType::open_with_data) credit_returned_ += credit_for(bytes);
    if (loan != transport::no_loan) channel_.repay(loan);
  }
  void release_consumed();

  transport::Channel& channel_;
  transport::tcp::StreamChannel* stream_;
  PeerPools& pools_;
  Header* reserved_header_ = nullptr;
  std::byte* reserved_payload_ = nullptr;
  int world_rank_;
  int window_chunks_;
  int credit_limit_;
  std::uint16_t credit_spent_ = 0;
  std::uint16_t credit_regained_ = 0;
  std::uint16_t credit_returned_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t released_ = 0;
  List<RecvFrame, InChannel> in_channel_;
  List<Kept> backlog_;
};

}  // namespace tutti::native
