#pragma once

#include <algorithm>

#include "algorithms/plan_key.hpp"
#include "algorithms/schedule.hpp"
#include "native/endpoint.hpp"
#include "native/group_view.hpp"

namespace tutti::native {

/// About the most data that a pass moves, which keeps it to some tens of microseconds.
inline constexpr std::size_t progress_bytes = 256 << 10;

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
  std::int64_t acks_due = 0;      ///< How many it will acknowledge, of those sent so far.
  std::int64_t repaid_at = 0;     ///< Once it has acknowledged this many, it has read all that was lent to it.
  std::shared_ptr<transport::shm::PeerSegment> borrowed;  ///< What the peer's latest loan lies in.
};

/// A link: one transfer's state for one peer.
struct PeerState : Hook<> {
  /// The data of `frame`. Throws unless that is `bytes` long.
  [[nodiscard]] const std::byte* checked_data(const RecvFrame& frame, std::size_t bytes) const {
    if (frame.data().size() != bytes) refuse_chunk();
    return frame.data().data();
  }

  [[noreturn]] void refuse_chunk() const;

  /// Maps a segment of the peer's, or throws.
  [[nodiscard]] std::shared_ptr<transport::shm::PeerSegment> map(transport::Network& network,
                                                                 const transport::shm::Segment& segment) const;

  Transfer* transfer = nullptr;
  Endpoint* peer = nullptr;  ///< Null while a receive from any source is unmatched.
  int rank = 0;
  bool is_announced = false;        ///< This rank's announcement has gone, or is waiting to.
  bool is_open = false;             ///< The peer's announcement has come, or for a send, its cts.
  bool is_recalled = false;         ///< The peer has taken its memory out of the call, which has failed there.
  std::uint32_t remote = 0;         ///< The id of the peer's transfer.
  std::int64_t count = 0;           ///< The count that the peer announced.
  std::uint64_t order = 0;          ///< The link's place among posted receives.
  std::uint64_t send_position = 0;  ///< The `Endpoint::send_position` after this transfer's last frame.
  int window_out = 0;               ///< How many chunks each flow to the peer may have unacknowledged.
  int window_in = 0;                ///< How many chunks each flow from the peer may have unacknowledged.
  MatchQueue* queue = nullptr;      ///< Where the link waits for an announcement, once the matcher has indexed it.
  std::vector<Flow> flows = std::vector<Flow>(1);
  std::optional<transport::shm::Segment> location;  ///< Where the peer's tensor lies, if the peer has exposed it.
  std::shared_ptr<transport::shm::PeerSegment> mapped;
};

/// What a receive has matched.
struct Envelope {
  int source = 0;
  std::int64_t tag = 0;
  DType dtype = DType::u8;
  std::int64_t count = 0;
  Shape shape;
  bool is_complete = false;  ///< The whole message came in its eager frame, so the sender expects no answer.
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

  /// Whether the transfer only compares the call, whose own data another backend moves.
  [[nodiscard]] bool is_header_only() const noexcept { return request.payload != &request.call->collective; }

  /// The transfer's link to `peer`, or null if it has none.
  [[nodiscard]] PeerState* link_with(const Endpoint& peer) noexcept {
    constexpr std::size_t most_links_to_scan = 16;
    if (links.size() > most_links_to_scan) return look_up_link(peer);
    const auto link = std::ranges::find(links, &peer, &PeerState::peer);
    return link == links.end() ? nullptr : &*link;
  }
  [[nodiscard]] PeerState* look_up_link(const Endpoint& peer) noexcept;

  [[nodiscard]] Header header(FrameType type, std::uint32_t about, std::uint64_t key) const noexcept {
    Header header{};
    header.address(type, space, about, group().context, key);
    return header;
  }

  /// The announcement for `link`.
  [[nodiscard]] Header announcement(const PeerState& link, FrameType type) const noexcept;

  /// Sends a cts or a nack to the send that this receive has matched, unless that send expects no answer.
  void answer(FrameType type) {
    if (envelope.is_complete) return;
    const PeerState& link = links.front();
    Header reply = header(type, link.remote, id);
    reply.extension_bytes = static_cast<std::uint8_t>(extension.bytes);
    link.peer->send(reply, std::span(extension.data).first(extension.bytes), *this);
  }

  Request request{};
  std::uint32_t id = 0;
  MatchSpace space = MatchSpace::collective;
  Event event = Event::none;
  std::optional<Error> error;
  bool is_sized = false;  ///< The call's output exists, which for `Counts::dynamic` is only after `sizes_known`.
  bool is_planned = false;
  bool is_sparse = false;            ///< The transfer has links only to the ranks in its schedule.
  bool is_late = false;              ///< The transfer is sparse, and began after a member had left.
  bool has_offered = false;          ///< The transfer takes a mapped schedule if every peer offers to as well.
  bool is_exposed = false;           ///< Peers were told where the transfer's output lies, and may write to it.
  int unopened = 0;                  ///< How many links are not `is_open`.
  int unfinished = 0;                ///< How many steps have not finished, and flows have loans out.
  std::uint32_t own_checksum = 0;    ///< With `Counts::pairwise`: this rank's checksum of its counts.
  std::uint32_t count_checksum = 0;  ///< The sum of the checksums so far, which ends as zero if every pair agrees.
  HeaderExtension extension;
  Envelope envelope;
  std::vector<PeerState> links;
  std::vector<transport::shm::Lease> leases;  ///< On the memory that it has lent chunks of.

  std::optional<algorithms::PlanKey> plan_key;  ///< What `schedule` was planned for, if it can be used again.
  algorithms::Schedule schedule;
  std::vector<StepState> progress;  ///< Each step's progress.
  std::size_t next_step = 0;        ///< The step to try next.
  bool may_lend = false;         ///< The call can wait for peers to read its chunks, and overwrites none before that.
  std::int64_t chunk_count = 1;  ///< The elements in a full chunk.
};

inline Header Transfer::announcement(const PeerState& link, FrameType type) const noexcept {
  const Call& call = *request.call;
  Header result = header(type, id, call.key);
  result.extension_bytes = static_cast<std::uint8_t>(extension.bytes);
  result.signature = call.signature;
  if (call.signature.counts == Counts::pairwise) {
    result.signature.root = static_cast<std::int32_t>(own_checksum);
    result.signature.count = share_of(call.collective, call.collective.input_counts, link.rank);
  } else if (call.signature.counts == Counts::dynamic) {
    result.signature.count = call.sizes[link.rank];
  } else if (kind() == CallKind::send) {
    result.signature.root = call.shape ? static_cast<std::int32_t>(call.shape->size()) : 1;
  }
  return result;
}

}  // namespace tutti::native
