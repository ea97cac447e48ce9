#pragma once

#include <algorithm>

#include "algorithms/plan_key.hpp"
#include "algorithms/schedule.hpp"
#include "native/endpoint.hpp"
#include "native/group_view.hpp"

namespace tutti::native {

/// The owner of a transfer, to whom the owner of the `Protocol` passes the transfer's events.
class TransferListener {
 public:
  virtual void on_event(Transfer& transfer) = 0;

 protected:
  ~TransferListener() = default;
};

/// What a transfer is started with.
struct Request {
  GroupView* group;
  const Call* call;  ///< What is announced and compared.
  /// What is sent. For a call that another backend will run, this is a token and not the call's own data.
  const Collective* payload;
  TransferListener* listener;
  bool is_internal = false;  ///< The call is the library's own, and never matches a user's.
  bool is_paused = false;    ///< The call is announced now, but touches no data until it is resumed.
};

/// One transfer's state for the flows with one number, to and from one peer.
struct Flow {
  List<RecvFrame> frames;         ///< The chunks that have arrived and not been consumed.
  std::int64_t arrived = 0;       ///< How many chunks have come from the peer.
  std::int64_t acknowledged = 0;  ///< How many chunks the peer has acknowledged.
};

/// A link: one transfer's state for one peer.
struct PeerState : Hook<> {
  /// The data of `frame`. Throws unless that is `bytes` long.
  [[nodiscard]] const std::byte* checked_data(const RecvFrame& frame, std::size_t bytes) const {
    if (frame.data().size() != bytes) [[unlikely]] {
      throw Error(errc::mismatch, "rank " + std::to_string(rank) + " sent a chunk of the wrong length", {rank});
    }
    return frame.data().data();
  }

  Transfer* transfer = nullptr;
  Endpoint* peer = nullptr;  ///< Null while a receive from any source is unmatched.
  int rank = 0;
  bool is_announced = false;        ///< This rank's announcement has gone, or is waiting to.
  bool is_open = false;             ///< The peer's announcement has come, or for a send, its cts.
  std::uint32_t remote = 0;         ///< The id of the peer's transfer.
  std::int64_t count = 0;           ///< The count that the peer announced.
  std::uint64_t order = 0;          ///< The link's place among posted receives.
  std::uint64_t send_position = 0;  ///< The `Endpoint::send_position` after this transfer's last frame.
  int window_out = 0;               ///< How many chunks each flow to the peer may have unacknowledged.
  int window_in = 0;                ///< How many chunks each flow from the peer may have unacknowledged.
  std::vector<Flow> flows = std::vector<Flow>(1);
  std::optional<transport::shm::Segment> location;  ///< Where the peer's tensor lies, if the peer has exposed it.
  std::shared_ptr<transport::shm::PeerSegment> mapped;
};

/// What a receive has matched.
struct Envelope {
  int source = 0;
  DType dtype = DType::u8;
  std::int64_t count = 0;
  Shape shape;
  bool is_complete = false;  ///< The whole message came in its eager frame, so the sender expects no answer.
};

/// How far a transfer has got as an `EagerAllReduce`.
enum class ShortStage : std::uint8_t {
  none,    ///< The transfer runs a schedule instead.
  unsent,  ///< The announcements have gone without the input, for want of credit or room.
  sent,
};

/// This rank's part in one call, from its start until its owner releases it.
struct Transfer : Sender, Hook<InGroup> {
  enum class Event : std::uint8_t {
    none,
    sizes_known,   ///< The sizes of a `Counts::dynamic` call are known. Allocate its output, then resume or refuse it.
    succeeded,     ///< Peers need nothing more from this rank.
    call_failed,   ///< The call has failed, but the group can go on.
    group_failed,  ///< The call has failed, and its group with it.
    mismatch,      ///< The call and its group have failed, because a peer made another call.
  };

  /// How far one step has got, in chunks.
  struct StepState {
    std::int64_t done;
    std::int64_t total;
  };

  [[nodiscard]] CallKind kind() const noexcept { return request.call->signature.kind; }
  [[nodiscard]] GroupView& group() const noexcept { return *request.group; }

  [[nodiscard]] MatchSpace space() const noexcept {
    if (is_point_to_point(kind())) return request.is_internal ? MatchSpace::internal_message : MatchSpace::message;
    return request.is_internal ? MatchSpace::internal_collective : MatchSpace::collective;
  }

  /// Whether the transfer runs as an `EagerAllReduce`, with no schedule.
  [[nodiscard]] bool is_short() const noexcept { return short_stage != ShortStage::none; }

  /// Whether the transfer only compares the call, whose own data another backend moves.
  [[nodiscard]] bool is_header_only() const noexcept { return request.payload != &request.call->collective; }

  /// The transfer's link to `peer`, or null if it has none.
  [[nodiscard]] PeerState* link_with(const Endpoint& peer) noexcept {
    const auto link = std::ranges::find(links, &peer, &PeerState::peer);
    return link == links.end() ? nullptr : &*link;
  }

  [[nodiscard]] Header header(FrameType type, std::uint32_t about, std::uint64_t key) const noexcept {
    Header header{};
    header.address(type, space(), about, group().context, key);
    return header;
  }

  /// The announcement for `link`.
  [[nodiscard]] Header announcement(const PeerState& link, FrameType type) const noexcept;

  /// Sends a cts or a nack to the send that this receive has matched, unless that send expects no answer.
  void answer(FrameType type) {
    if (envelope.is_complete) return;
    const PeerState& link = links.front();
    link.peer->send(header(type, link.remote, id), {}, *this);
  }

  Request request{};
  std::uint32_t id = 0;
  Event event = Event::none;
  std::optional<Error> error;
  bool is_sized = false;  ///< The call's output exists, which for `Counts::dynamic` is only after `sizes_known`.
  bool is_planned = false;
  bool is_sparse = false;   ///< The transfer has links only to the ranks in its schedule.
  bool is_late = false;     ///< The transfer is sparse, and began after a member had left.
  bool is_exposed = false;  ///< Peers were told where the transfer's tensor lies.
  ShortStage short_stage = ShortStage::none;
  int unopened = 0;                  ///< How many links are not `is_open`.
  int unfinished = 0;                ///< How many steps have not finished.
  std::uint64_t count_checksum = 0;  ///< With `Counts::pairwise`: sums to zero over the ranks if every pair agrees.
  HeaderExtension extension;
  Envelope envelope;
  std::vector<PeerState> links;

  std::optional<algorithms::PlanKey> plan_key;  ///< What `schedule` was planned for, if it can be used again.
  algorithms::Schedule schedule;
  std::vector<StepState> progress;  ///< Each step's progress.
  std::size_t next_step = 0;        ///< The step to try next.
  int chunk_shift = 0;              ///< A chunk has `1 << chunk_shift` elements.
};

inline Header Transfer::announcement(const PeerState& link, FrameType type) const noexcept {
  const Call& call = *request.call;
  Header result = header(type, id, call.key);
  result.extension_bytes = static_cast<std::uint8_t>(extension.bytes);
  result.signature = call.signature;
  if (call.signature.counts == Counts::pairwise) {
    result.signature.count = share_of(call.collective, call.collective.input_counts, link.rank);
  } else if (call.signature.counts == Counts::dynamic) {
    result.signature.count = call.sizes[link.rank];
  } else if (kind() == CallKind::send) {
    result.signature.root = call.shape ? static_cast<std::int32_t>(call.shape->size()) : 1;
  }
  return result;
}

}  // namespace tutti::native
