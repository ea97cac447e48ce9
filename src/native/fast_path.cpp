#include "native/fast_path.hpp"

#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"
#include "native/agreement.hpp"
#include "native/exposure.hpp"
#include "native/thresholds.hpp"

namespace tutti::native {
namespace {

/// How many links an announcement may pass by. Beyond that, the matcher's index is quicker.
constexpr int max_passed_links = 8;

/// What a frame costs against a pass's budget, beyond its bytes.
constexpr std::size_t frame_overhead_bytes = 256;

bool is_addressed_to(const ShortCall& call, const Header& header) noexcept {
  return header.context == call.group.context && header.key == call.key && header.space() == call.space() &&
         header.type() <= FrameType::eager;
}

/// Sends the announcement that was last reserved, with `data` after its extension. `amend` may change its signature.
void commit(Endpoint& peer, const ShortCall& call, std::span<const std::byte> data, std::size_t extension_bytes,
            const auto& amend) noexcept {
  const auto describe = [&](Header& header) {
    header.address(data.empty() ? FrameType::rts : FrameType::eager, call.space(), call.transfer->id,
                   call.group.context, call.key);
    header.extension_bytes = static_cast<std::uint8_t>(extension_bytes);
    amend(header.signature = call.signature);
  };
  const std::size_t bytes = extension_bytes + data.size();
  if (call.signature.kind == CallKind::send && data.size() > previewed_part_bytes) [[unlikely]] {
    Header header{};
    describe(header);
    return peer.commit_in_parts(bytes, header, data);
  }
  if (!data.empty()) {
    kernels::copy(data.data(), peer.reserved_payload() + extension_bytes, data.size(), kernels::Locality::local);
  }
  peer.commit(bytes, describe);
}

/// Longer data that goes only one way is left to a schedule, which measures how best to copy it.
bool reserve(Endpoint& peer, const ShortCall& call, std::size_t bytes) noexcept {
  const bool is_one_way = call.pattern.is_from_root || call.pattern.is_to_root;
  if (bytes > previewed_part_bytes && is_one_way && peer.adaptive_copier(bytes) != nullptr) return false;
  return (bytes == 0 || peer.has_credit(bytes)) && peer.reserve(bytes) != nullptr;
}

bool have_same_type(const Signature& a, const Signature& b) noexcept {
  return a.dtype == b.dtype && a.op == b.op && a.counts == b.counts && a.digest == b.digest;
}

/// Whether a frame is a whole message that `receive` can hold.
bool fits(const ShortCall& receive, const Header& header, std::size_t payload_bytes) noexcept {
  const Signature& sent = header.signature;
  return sent.kind == CallKind::send && have_same_type(sent, receive.signature) && header.type() == FrameType::eager &&
         sent.count > 0 && sent.count <= receive.count && header.extension_bytes <= transport::max_extension_bytes &&
         payload_bytes == header.extension_bytes + (sent.count * size_of(sent.dtype));
}

/// Copies what `receive` still lacks of the first `bytes` of its message.
void copy_message(ShortCall& receive, const std::byte* message, std::size_t bytes) noexcept {
  const std::size_t done = std::exchange(receive.copied_early, bytes);
  kernels::copy(message + done, receive.output_from(0) + done, bytes - done, kernels::Locality::local);
}

/// Copies each source, if it is not there already, to its part of `output`. Long ones go two at a time, so that one's
/// lines are on their way from another core while the other's are copied.
void copy_parts(std::span<const std::byte* const> sources, std::byte* output, std::size_t part_bytes) noexcept {
  std::optional<kernels::Copy> waiting;
  for (const std::byte* source : sources) {
    const kernels::Copy copy{.source = source, .sink = std::exchange(output, output + part_bytes), .bytes = part_bytes};
    if (copy.source == copy.sink) continue;
    if (part_bytes < kernels::least_copy_bytes) [[likely]] {
      std::memcpy(copy.sink, copy.source, part_bytes);
    } else if (waiting) {
      std::array pair{*std::exchange(waiting, std::nullopt), copy};
      kernels::copy_together(pair);
    } else {
      waiting = copy;
    }
  }
  if (waiting) kernels::copy(waiting->source, waiting->sink, part_bytes);
}

}  // namespace

inline bool FastPath::send_message(ShortCall& call) {
  Endpoint& peer = *endpoints_.find(call.group.world_ranks[call.root]);
  const std::size_t shape_bytes = call.shape ? call.shape->size() * sizeof(std::int64_t) : 0;
  if (!reserve(peer, call, shape_bytes + call.part_bytes)) return false;
  if (call.shape) std::memcpy(peer.reserved_payload(), call.shape->begin(), shape_bytes);
  commit(peer, call, {call.input_for(call.root), call.part_bytes}, shape_bytes, [&](Signature& announced) {
    announced.root = call.shape ? static_cast<std::int32_t>(call.shape->size()) : 1;
  });
  return true;
}

inline bool FastPath::send_collective(ShortCall& call) {
  const GroupView& group = call.group;
  for (const auto [peer, rank] : group.peers) {
    if (!reserve(*peer, call, call.bytes_between(group.rank, rank))) return false;
  }
  const bool is_pairwise = call.signature.counts == Counts::pairwise;
  if (is_pairwise) {
    call.count_checksum = count_checksum_of(group, [&](int /*peer*/) { return std::pair(call.count, call.count); });
  }
  for (const auto [peer, rank] : group.peers) {
    const std::size_t bytes = call.bytes_between(group.rank, rank);
    commit(*peer, call, {bytes == 0 ? nullptr : call.input_for(rank), bytes}, 0, [&](Signature& announced) {
      if (!is_pairwise) return;
      announced.root = static_cast<std::int32_t>(call.count_checksum);
      announced.count = call.count;
    });
  }
  return true;
}

[[gnu::noinline]] void FastPath::find_peers(GroupView& group) {
  RecycledVector<Peer> peers;
  peers.reserve(group.size() - 1);
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank != group.rank) peers.push_back({&endpoints_.find_or_make(group.world_ranks[rank]), rank});
  }
  sources_.resize(std::max(sources_.size(), peers.size() + 1));
  group.peers = std::move(peers);
}

bool FastPath::send(ShortCall& call) {
  const CallKind kind = call.signature.kind;
  if (is_point_to_point(kind)) {
    endpoints_.find_or_make(call.group.world_ranks[call.root]);
  } else if (call.group.peers.empty()) [[unlikely]] {
    find_peers(call.group);
  }
  if (call.part_bytes >= min_mapped_bytes && kind == CallKind::all_reduce && !call.input.is_borrowed()) {
    if (exposure::find_mappable(call.group, endpoints_, call.input_for(0), call.part_bytes)) return false;
  }
  call.transfer = &transfers_.take();
  if (kind == CallKind::recv || (kind == CallKind::send ? send_message(call) : send_collective(call))) return true;
  transfers_.give_back(*call.transfer);
  return false;
}

/// Whether `arrival` is what a peer that makes the matching call sends. If so, it counts as having come.
inline bool FastPath::admits(ShortCall& call, int rank, const Arrival& arrival) noexcept {
  const Header& header = arrival.header;
  const Signature& theirs = header.signature;
  const Signature& mine = call.signature;
  if (mine.kind == CallKind::recv) {
    if (!fits(call, header, arrival.payload.size())) return false;
    call.count = theirs.count;
  } else {
    const std::size_t bytes = call.bytes_between(rank, call.group.rank);
    if (header.type() != (bytes == 0 ? FrameType::rts : FrameType::eager) || header.extension_bytes != 0) return false;
    if (theirs.kind != mine.kind || !have_same_type(theirs, mine) || theirs.count != call.count ||
        arrival.payload.size() != bytes)
      return false;
    if (mine.counts == Counts::pairwise) {
      const std::uint32_t checksum = call.count_checksum + theirs.root;
      if (call.awaited == 1 && checksum != 0) return false;
      call.count_checksum = checksum;
    } else if (theirs.root != mine.root) {
      return false;
    }
  }
  --call.awaited;
  return true;
}

/// Writes the output, from the frames that the call holds and the `last`, if that is not among them.
inline void FastPath::complete(ShortCall& call, int last_rank, const Arrival* last) noexcept {
  ready_.push_back(call);
  const Signature& signature = call.signature;
  if (signature.kind == CallKind::recv) {
    const std::span<const std::byte> data =
        last != nullptr ? last->payload.subspan(last->header.extension_bytes) : call.frames.front().data();
    copy_message(call, data.data(), data.size());
  } else if (call.output.count() > 0) {
    const int me = call.group.rank;
    const int size = call.group.size();
    if (call.input.count() > 0) sources_[me] = call.input_for(me);
    if (last != nullptr) sources_[last_rank] = last->payload.data();
    for (const RecvFrame& frame : call.frames) sources_[frame.rank] = frame.payload.data();
    if (reduces(signature.kind)) {
      kernels::reduce(
          {.op = signature.op, .source_dtype = signature.dtype, .sink_dtype = signature.dtype, .divisor = size},
          std::span(sources_).first(size), std::array{call.output_from(me)}, call.count);
    } else {
      const std::span sources = std::span(sources_).first(size);
      copy_parts(call.pattern.is_from_root ? sources.subspan(call.root, 1) : sources, call.output_from(0),
                 call.part_bytes);
    }
  }
  while (!call.frames.empty()) call.frames.front().source->release(call.frames.front());
}

/// Deals with what the matcher has for the call and `peer`, and returns false if it has nothing.
[[gnu::noinline]] bool FastPath::take_older(ShortCall& call, Endpoint& peer, int rank) {
  Matcher& matcher = receiver_.matcher();
  MatchQueue* queue = matcher.find_older(peer, {call.group.context, call.key, peer.world_rank(), call.space()});
  if (queue == nullptr) return false;
  if (queue->unexpected.empty() ||
      !admits(call, rank, {queue->unexpected.front().header, queue->unexpected.front().payload})) {
    is_mispredicted_ = true;
    return true;
  }
  RecvFrame& frame = *matcher.take_unexpected(*queue);
  frame.rank = rank;
  call.frames.push_back(frame);
  return true;
}

inline void FastPath::expect(ShortCall& call, Endpoint& peer, int rank) {
  peer.prefetch();
  if (receiver_.matcher().may_have_older(peer, call.space()) && take_older(call, peer, rank)) return;
  ShortLink& link = links_.take();
  link.call = &call;
  link.rank = rank;
  peer.matching.expected.push_back(link);
  peer.activate();
}

void FastPath::post(ShortCall& call) {
  const GroupView& group = call.group;
  if (call.signature.kind == CallKind::recv) {
    call.awaited = 1;
    expect(call, *endpoints_.find(group.world_ranks[call.root]), call.root);
  } else if (call.signature.kind != CallKind::send) {
    call.awaited = group.size() - 1;
    for (const auto [peer, rank] : group.peers) expect(call, *peer, rank);
  }
  if (call.awaited == 0) complete(call, 0, nullptr);
}

/// Gives `frame` to the call that it is addressed to. Returns false, having done nothing, if it was mispredicted.
inline bool FastPath::accept(ShortLink& link, Endpoint& peer, const transport::Frame& frame) {
  ShortCall& call = *link.call;
  const Arrival arrival{header_of(frame), {frame.payload, frame.bytes}};
  if (!admits(call, link.rank, arrival)) return false;
  link.unlink();
  links_.give_back(link);
  if (call.awaited == 0) {
    complete(call, link.rank, &arrival);
    peer.consume(frame);
  } else {
    RecvFrame& held = peer.retain(frame);
    held.rank = link.rank;
    call.frames.push_back(held);
  }
  return true;
}

/// Deals with a frame that the oldest link has not accepted.
[[gnu::noinline]] void FastPath::look_further(Endpoint& peer, const transport::Frame& frame) {
  const Header& header = header_of(frame);
  int passed = 0;
  for (ShortLink& link : peer.matching.expected) {
    if (header.type() > FrameType::eager) break;
    const bool is_addressed = is_addressed_to(*link.call, header);
    if (is_addressed && accept(link, peer, frame)) return;
    if (is_addressed || ++passed > max_passed_links) {
      is_mispredicted_ = true;
      return unpredicted_.push_back(peer.retain(frame));
    }
  }
  receiver_.on_frame(peer.retain(frame));
}

/// Copies what has been written so far of a long message, if that is for `call`. Returns whether there was anything
/// new.
[[gnu::noinline]] bool FastPath::copy_early(ShortCall& call, Endpoint& peer) noexcept {
  transport::Frame frame;
  const std::size_t written = call.signature.kind == CallKind::recv ? peer.preview(frame) : 0;
  if (written == 0) return false;
  const Header& header = header_of(frame);
  if (!is_addressed_to(call, header) || !fits(call, header, frame.bytes)) return false;
  if (written > frame.bytes || written <= header.extension_bytes + call.copied_early) return false;
  copy_message(call, frame.payload + header.extension_bytes, written - header.extension_bytes);
  return true;
}

bool FastPath::receive_from(Endpoint& peer) {
  std::size_t spent = 0;
  peer.is_behind = true;
  const List<ShortLink>& expected = peer.matching.expected;
  // The frame after the last that is expected is left alone. It is likely to be for a call that is yet to be made.
  for (transport::Frame frame; !is_mispredicted_ && !expected.empty() && spent < progress_bytes && peer.take(frame);) {
    spent += frame.bytes + frame_overhead_bytes;
    const Header& header = header_of(frame);
    if (!is_addressed_to(*expected.front().call, header) || !accept(expected.front(), peer, frame)) [[unlikely]] {
      look_further(peer, frame);
    }
  }
  const bool may_preview = spent == 0 && !is_mispredicted_ && expected.front().call->part_bytes > previewed_part_bytes;
  return may_preview ? copy_early(*expected.front().call, peer) : spent > 0;
}

void FastPath::look_for_message(const ShortCall& call) {
  if (call.signature.kind != CallKind::recv) return;
  Endpoint& peer = *endpoints_.find(call.group.world_ranks[call.root]);
  if (!peer.matching.expected.empty()) receive_from(peer);
}

void FastPath::stop_waiting() noexcept {
  is_mispredicted_ = false;
  const auto forget_links = [this](Endpoint& peer) {
    while (!peer.matching.expected.empty()) links_.give_back(peer.matching.expected.pop_front());
  };
  for (Endpoint* peer : endpoints_.polled()) forget_links(*peer);
  for (Endpoint& peer : endpoints_.active()) forget_links(peer);
}

void FastPath::hand_back_frames() {
  while (!unpredicted_.empty()) receiver_.on_frame(unpredicted_.pop_front());
}

}  // namespace tutti::native
