#pragma once

#include <algorithm>

#include "algorithms/plan.hpp"
#include "native/endpoint.hpp"
#include "native/group_view.hpp"

namespace tutti::native {

/// Hears what becomes of a transfer.
class TransferListener {
 public:
  virtual void on_event(Transfer& transfer) = 0;

 protected:
  ~TransferListener() = default;
};

struct Request {
  GroupView* group;
  const Call* call;  ///< What is announced and compared.
  /// What is sent. For a call that another backend will run, this is a token and not the call's own data.
  const Collective* payload;
  TransferListener* listener;
  bool is_internal = false;  ///< The engine's own traffic, which never matches the user's.
  bool is_paused = false;    ///< Takes its place now, but touches no data until it is resumed.
};

/// One transfer's conversation with one peer.
struct PeerState : Hook<> {
  struct Stream {
    List<RecvFrame> parcels;
    std::int64_t arrived = 0;
    std::int64_t acknowledged = 0;  ///< Of those sent.
  };

  /// The data of `parcel`, which should be `bytes` long.
  [[nodiscard]] const std::byte* checked_data(const RecvFrame& parcel, std::size_t bytes) const {
    if (parcel.data().size() != bytes) [[unlikely]] {
      throw Error(errc::mismatch, "rank " + std::to_string(rank) + " sent a chunk of the wrong length", {rank});
    }
    return parcel.data().data();
  }

  Transfer* transfer = nullptr;
  Endpoint* peer = nullptr;  ///< Null while a receive from any source is unmatched.
  int rank = 0;
  bool is_announced = false;  ///< This rank's open frame has gone, or is waiting to.
  bool is_open = false;       ///< The peer's has come.
  std::uint32_t remote = 0;   ///< The peer's transfer.
  std::int64_t count = 0;     ///< What the peer announced.
  std::uint64_t order = 0;    ///< Among posted receives.
  std::uint64_t mark = 0;     ///< Where this transfer's last frame ends, as `Endpoint::mark` says.
  int window_out = 0;         ///< In chunks, for each stream.
  int window_in = 0;
  std::vector<Stream> streams = std::vector<Stream>(1);
  std::optional<transport::shm::Segment> location;
  std::shared_ptr<transport::shm::PeerSegment> mapped;
};

/// What a receive has matched.
struct Envelope {
  int source = 0;
  DType dtype = DType::u8;
  std::int64_t count = 0;
  Shape shape;
  bool is_complete = false;  ///< All of it came with its open frame, so the sender expects no answer.
};

/// How far a `EagerAllReduce` has got.
enum class ShortStage : std::uint8_t {
  none,    ///< The transfer is not one.
  unsent,  ///< Its open frames have gone without the input, for want of credit or room.
  sent,
};

/// This rank's part in one call, from its start until its owner releases it.
struct Transfer : Hook<Queued>, Hook<InGroup> {
  enum class Event : std::uint8_t {
    none,
    sizes_known,   ///< With `Counts::dynamic`: the sizes are known. Make room, then resume it or refuse it.
    succeeded,     ///< Peers need nothing more from this rank.
    call_failed,   ///< Alone: the group can go on.
    group_failed,  ///< And the group with it.
    mismatch,      ///< The same, because a peer made another call.
  };

  struct Progress {
    std::int64_t done;
    std::int64_t total;
  };

  [[nodiscard]] CallKind kind() const noexcept { return request.call->signature.kind; }
  [[nodiscard]] GroupView& group() const noexcept { return *request.group; }

  [[nodiscard]] Space space() const noexcept {
    if (is_point_to_point(kind())) return request.is_internal ? Space::own_message : Space::message;
    return request.is_internal ? Space::own_collective : Space::collective;
  }

  /// Whether it runs as a `EagerAllReduce`, with no schedule.
  [[nodiscard]] bool is_short() const noexcept { return short_stage != ShortStage::none; }

  /// Whether another backend moves the call's own data.
  [[nodiscard]] bool is_token() const noexcept { return request.payload != &request.call->collective; }

  /// Null if there is none.
  [[nodiscard]] PeerState* link_with(const Endpoint& peer) noexcept {
    const auto link = std::ranges::find(links, &peer, &PeerState::peer);
    return link == links.end() ? nullptr : &*link;
  }

  [[nodiscard]] Header header(FrameType type, std::uint32_t about, std::uint64_t key) const noexcept {
    Header header{};
    header.address(type, space(), about, group().context, key);
    return header;
  }

  /// The open frame for `link`.
  [[nodiscard]] Header announcement(const PeerState& link, FrameType type) const noexcept;

  Request request{};
  std::uint32_t id = 0;
  Event event = Event::none;
  std::optional<Error> error;
  bool is_sized = false;
  bool is_planned = false;
  bool is_sparse = false;   ///< It has links only to the ranks in its schedule.
  bool is_late = false;     ///< It is sparse, and began after a member had left.
  bool is_exposed = false;  ///< Peers were told where its tensor lies.
  ShortStage short_stage = ShortStage::none;
  int unopened = 0;           ///< Links.
  int unfinished = 0;         ///< Steps.
  std::uint64_t balance = 0;  ///< With `Counts::pairwise`: sums to zero over the ranks if every pair agrees.
  List<Kept, OfTransfer> unsent;
  Note note;
  Envelope envelope;
  std::vector<PeerState> links;

  std::optional<algorithms::PlanKey> problem;  ///< What `schedule` solves, if it can be used again.
  algorithms::Schedule schedule;
  std::vector<Progress> progress;  ///< In chunks, by step.
  std::size_t next_step = 0;       ///< Whose turn it is.
  int chunk_shift = 0;             ///< A chunk has 2^this elements.
};

inline Header Transfer::announcement(const PeerState& link, FrameType type) const noexcept {
  const Call& call = *request.call;
  Header open = header(type, id, call.key);
  open.note_bytes = static_cast<std::uint8_t>(note.bytes);
  open.signature = call.signature;
  if (call.signature.counts == Counts::pairwise) {
    open.signature.count = share_of(call.collective, call.collective.input_counts, link.rank);
  } else if (call.signature.counts == Counts::dynamic) {
    open.signature.count = call.sizes[link.rank];
  } else if (kind() == CallKind::send) {
    open.signature.root = call.shape ? static_cast<std::int32_t>(call.shape->size()) : 1;
  }
  return open;
}

}  // namespace tutti::native
