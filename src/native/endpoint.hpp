#pragma once

#include "base/assert.hpp"
#include "base/list.hpp"
#include "base/pool.hpp"
#include "native/frame.hpp"

namespace tutti::native {

class Endpoint;
struct MatchQueue;
struct PeerState;
struct Sender;
struct ShortLink;

// Tags of list hooks.
struct Active;
struct AmongSources;
struct AmongTags;
struct AmongTagsOfSource;
struct InChannel;
struct OfSender;
struct Queued;

/// A frame that has been received but not consumed. It stays in the channel's memory unless that passes its high water,
/// so a frame that must wait costs no copy and yet never blocks the frames behind it.
struct RecvFrame : Hook<>, Hook<InChannel>, Hook<AmongSources>, Hook<AmongTags>, Hook<AmongTagsOfSource> {
  [[nodiscard]] std::span<const std::byte> extension() const noexcept { return payload.first(header.extension_bytes); }
  [[nodiscard]] std::span<const std::byte> data() const noexcept { return payload.subspan(header.extension_bytes); }

  Header header{};
  std::span<const std::byte> payload;
  Endpoint* source = nullptr;
  std::uint64_t index = 0;
  int buffer_id = transport::no_buffer;
  int rank = 0;                  ///< The sender's rank in its group, while a short call holds the frame.
  std::vector<std::byte> spill;  ///< The payload, once it has been copied out of the channel.
};

/// A peer can read a message in parts of this size while it is being written.
inline constexpr std::size_t previewed_part_bytes = 16 << 10;

/// A frame without data that waits for room in a channel.
struct BackloggedFrame : Hook<>, Hook<OfSender> {
  Header header{};
  HeaderExtension extension;
  Endpoint* peer = nullptr;
  Sender* sender = nullptr;
};

/// All that an endpoint knows of a transfer: it can wait in a queue, and may have frames in backlogs.
struct Sender : Hook<Queued> {
  List<BackloggedFrame, OfSender> unsent;
};

/// The calls that wait for one peer's announcements.
struct MatchState {
  List<PeerState> posted;    ///< The links that wait and have not been indexed, oldest first.
  List<ShortLink> expected;  ///< The links of short calls, oldest first. They are newer than all others.
  std::array<std::uint32_t, match_spaces> indexed{};  ///< How many links and frames are in queues, for each space.
};

/// What the endpoints of one rank share.
struct EndpointPools {
  Pool<RecvFrame> received;
  Pool<BackloggedFrame> backlogged;
  List<Endpoint> unflushed;       ///< An endpoint puts itself here whenever it needs `flush`.
  List<Endpoint, Active> active;  ///< The signalled endpoints that a pass must visit.
};

/// The channel to one rank of the world, with the bookkeeping that every transfer on it shares.
class Endpoint : public Hook<>, public Hook<Active> {
 public:
  Endpoint(int world_rank, transport::Channel& channel, const transport::TransportParams& params, EndpointPools& pools);

  [[nodiscard]] int world_rank() const noexcept { return world_rank_; }
  [[nodiscard]] const transport::Capabilities& capabilities() const noexcept { return capabilities_; }
  [[nodiscard]] bool is_connected() const noexcept { return channel_.is_connected(); }
  /// How far one flow may run ahead of its reader.
  [[nodiscard]] int window_chunks() const noexcept { return window_chunks_; }

  /// Where to write a payload of `bytes`. Null if the channel is full, or if earlier frames are waiting for it.
  std::byte* reserve(std::size_t bytes) noexcept { return backlog_.empty() ? reserve_in_channel(bytes) : nullptr; }
  /// What the last `reserve` returned.
  [[nodiscard]] std::byte* reserved_payload() const noexcept { return reserved_payload_; }
  /// Moves the last reservation, which is as long as the payload of `frame`, onto that payload if the channel can.
  /// Returns where to write. The next frame to this peer must be that one.
  std::byte* reserve_over(RecvFrame& frame) noexcept;
  transport::shm::AdaptiveCopier* adaptive_copier(std::size_t bytes) noexcept {
    return channel_.adaptive_copier(bytes);
  }
  /// Whether `reserve` would succeed for a frame of any size.
  [[nodiscard]] bool has_room() noexcept { return backlog_.empty() && channel_.has_room(); }
  /// Whether an eager frame with a payload of `bytes` may be sent.
  [[nodiscard]] bool has_credit(std::size_t bytes) const noexcept {
    return static_cast<std::uint16_t>(credit_spent_ - credit_regained_) + credit_for(bytes) <= credit_limit_;
  }

  /// Sends what was last reserved. `describe` fills in the header where it lies, which spares a copy that would stall.
  template <class Describe>
  void commit(std::size_t bytes, const Describe& describe) noexcept {
    describe(*reserved_header_);
    count_sent(bytes);
    channel_.commit(bytes);
  }
  /// As `commit`, but first copies `data` to the end of the payload, in parts that the peer may read meanwhile.
  void commit_in_parts(std::size_t bytes, const Header& header, std::span<const std::byte> data) noexcept;
  void commit(const Header& header, std::size_t bytes) noexcept {
    commit(bytes, [&](Header& blank) { blank = header; });
  }

  /// Whether a payload of `bytes` is better sent from where it lies, by `commit_from`, than written to the channel.
  [[nodiscard]] bool gathers(std::size_t bytes) const noexcept { return bytes > capabilities_.max_short_bytes; }
  void commit_from(const Header& header, std::span<const std::byte> payload) noexcept {
    *reserved_header_ = header;
    count_sent(payload.size());
    channel_.commit_from(payload);
  }

  /// Sends a frame without data now, or else puts it in the backlog and in `sender.unsent`.
  void send(const Header& header, std::span<const std::byte> extension, Sender& sender);
  /// Sends the oldest frame of the backlog, and returns its sender. Null if there is no such frame, or no room.
  Sender* send_backlogged() noexcept;
  [[nodiscard]] bool has_backlog() const noexcept { return !backlog_.empty(); }
  [[nodiscard]] bool has_backlog(const Sender& sender) const noexcept;
  void remove_from_backlog(BackloggedFrame& frame) noexcept;

  /// Where the last committed frame ends, for `has_sent`. Always 0 if the channel delivers on flush.
  [[nodiscard]] std::uint64_t send_position() const noexcept {
    return capabilities_.delivers_on_flush ? 0 : channel_.committed();
  }
  /// Whether the frames before a `send_position` need nothing more of this process than the next flush.
  [[nodiscard]] bool has_sent(std::uint64_t position) const noexcept {
    return position == 0 || channel_.departed() >= position;
  }
  /// A position before which all flushed frames have left, for the peer to pass to its `has_received`.
  [[nodiscard]] std::uint64_t departed() const noexcept {
    return capabilities_.delivers_on_flush ? sent_ : channel_.departed();
  }
  /// Whether the frames before a position of the peer's have been taken in, or all that ever will be.
  [[nodiscard]] bool has_received(std::uint64_t position) const noexcept {
    return capabilities_.delivers_on_flush ? !is_behind || received_ >= position : channel_.has_delivered(position);
  }

  void prefetch() noexcept { channel_.prefetch(); }
  /// The next frame, or null. Each frame goes back through `release`.
  RecvFrame* receive() {
    transport::Frame frame;
    return take(frame) ? &retain(frame) : nullptr;
  }
  void release(RecvFrame& frame) noexcept;

  /// As `receive`, but makes no `RecvFrame`. Before the next is taken, `frame` must be retained or consumed.
  bool take(transport::Frame& frame) noexcept { return channel_.receive(frame); }
  std::size_t preview(transport::Frame& frame) noexcept { return channel_.preview(frame); }
  /// Keeps a frame from `take` until `release`.
  RecvFrame& retain(const transport::Frame& frame);
  /// Gives back a frame from `take` at once. The room of a single one can wait for the flush of the next call.
  void consume(const transport::Frame& frame) noexcept {
    count_received(frame);
    give_back(header_of(frame).type(), frame.bytes, frame.buffer_id);
    if (received_ - released_ > 1) request_flush();
  }

  /// Stops the channel from writing to the output of the transfer with this id, if it is receiving there.
  void abandon_in_place(std::uint32_t transfer) noexcept {
    if (capabilities_.max_short_bytes == transport::Capabilities::unlimited) return;
    const auto* header = reinterpret_cast<const Header*>(channel_.in_place_header());
    if (header != nullptr && header->transfer == transfer) channel_.abandon_in_place();
  }
  /// How much has yet to come of a long payload that has begun to arrive.
  [[nodiscard]] std::size_t missing_bytes() const noexcept { return channel_.missing_bytes(); }

  /// Lets the peer see what was sent, and have back the room of what was consumed.
  void flush();
  /// Lets the peer see what was sent, but does not wake it. `flush` must still follow.
  void publish() noexcept { channel_.publish(); }

  /// Has passes visit this endpoint, if they would not anyway, until it has no more work.
  void activate() noexcept {
    if (capabilities_.is_signalled && !Hook<Active>::is_linked()) pools_.active.push_back(*this);
  }
  /// Whether frames or transfers wait for the channel.
  [[nodiscard]] bool is_awaited() const noexcept { return has_backlog() || !blocked.empty() || !draining.empty(); }

  // Whoever adds to these must `activate` the endpoint.
  List<Sender, Queued> blocked;   ///< Transfers that wait for room in this channel.
  List<Sender, Queued> draining;  ///< Transfers that wait only for their frames to leave by this channel.
  MatchState matching;
  bool is_behind;  ///< The channel may hold frames that the last pass did not take in.

 private:
  std::byte* reserve_in_channel(std::size_t bytes) noexcept {
    const transport::Reservation reservation = channel_.reserve(bytes);
    reserved_header_ = reinterpret_cast<Header*>(reservation.header);
    return reserved_payload_ = reservation.payload;
  }
  void count_sent(std::size_t bytes) noexcept {
    reserved_header_->credit = credit_returned_;
    if (reserved_header_->type() == FrameType::eager) credit_spent_ += credit_for(bytes);
    ++sent_;
    request_flush();
  }
  void request_flush() noexcept {
    if (!Hook<>::is_linked()) pools_.unflushed.push_back(*this);
  }
  void count_received(const transport::Frame& frame) noexcept {
    TUTTI_ASSERT(frame.index == received_);
    received_ = frame.index + 1;
    credit_regained_ = header_of(frame).credit;
  }
  void give_back(FrameType type, std::size_t bytes, int buffer_id) noexcept {
    if (type == FrameType::eager) credit_returned_ += credit_for(bytes);
    if (buffer_id != transport::no_buffer) channel_.release_buffer(buffer_id);
  }
  void release_around_retained();

  transport::Channel& channel_;
  transport::Capabilities capabilities_;
  EndpointPools& pools_;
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
  List<BackloggedFrame> backlog_;
};

}  // namespace tutti::native
