#include "native/fast_path.hpp"

#include "native/planning.hpp"
#include "native/thresholds.hpp"

namespace tutti::native {

bool FastPath::start(EagerAllReduce& call, bool is_borrowed) {
  const GroupView& group = *call.group;
  if (group.spans_hosts || !group.left.empty() || !call.is_short(endpoints_)) return false;
  if (!is_borrowed && call.bytes >= min_mapped_bytes && find_mappable(group, endpoints_, call.input, call.bytes)) {
    return false;
  }
  call.transfer = &transfers_.take();
  if (call.send()) return true;
  transfers_.give_back(*call.transfer);
  return false;
}

FastPath::Outcome FastPath::try_finish(const EagerAllReduce& call) {
  const GroupView& group = *call.group;
  const std::size_t peers = group.peers.size();
  if (sources_.size() <= peers) [[unlikely]] {
    taken_.resize(peers);
    sources_.resize(peers + 1);
  }
  while (taken_count_ < peers) {
    auto& [sender, frame] = taken_[taken_count_];
    sender = group.peers[taken_count_];
    if (!sender->take(frame)) return Outcome::waiting;
    sources_[algorithms::peer_at(static_cast<int>(taken_count_++), group.rank)] = frame.payload;
    if (!call.matches(header_of(frame), frame.bytes)) return Outcome::mispredicted;
  }
  call.reduce(std::span(sources_).first(peers + 1));
  for (const auto& [sender, frame] : std::span(taken_).first(std::exchange(taken_count_, 0))) sender->consume(frame);
  transfers_.give_back(*call.transfer);
  return Outcome::finished;
}

void FastPath::hand_back_frames() {
  for (const auto& [sender, frame] : std::span(taken_).first(std::exchange(taken_count_, 0))) {
    receiver_.on_frame(sender->retain(frame));
  }
}

}  // namespace tutti::native
