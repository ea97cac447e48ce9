#include "native/fast_path.hpp"

#include "native/protocol.hpp"

namespace tutti::native {

bool FastPath::is_open() const noexcept {
  return exchange_.transfers_.is_all_idle() && !exchange_.matcher_.has_early_frames();
}

bool FastPath::start(EagerAllReduce& call, bool is_borrowed) {
  GroupView& group = *call.group;
  if (group.spans_hosts || !group.left.empty() || !exchange_.is_short(group, call.bytes)) return false;
  if (!is_borrowed && call.bytes >= min_mapped_bytes && exchange_.locate(group, call.input, call.bytes)) return false;
  call.transfer = &exchange_.transfers_.take();
  if (call.send()) return true;
  exchange_.transfers_.give_back(*call.transfer);
  return false;
}

FastPath::Outcome FastPath::try_finish(const EagerAllReduce& call) {
  const GroupView& group = *call.group;
  const std::size_t peers = group.peers.size();
  if (sources_.size() <= peers) [[unlikely]] {
    taken_.resize(peers);
    sources_.resize(peers + 1);
  }
  while (heard_ < peers) {
    auto& [sender, frame] = taken_[heard_];
    sender = group.peers[heard_];
    if (!sender->take(frame)) return Outcome::waiting;
    sources_[algorithms::peer_at(static_cast<int>(heard_++), group.rank)] = frame.payload;
    if (!call.is_like(header_of(frame), frame.bytes)) return Outcome::strayed;
  }
  call.reduce(std::span(sources_).first(peers + 1));
  for (const auto& [sender, frame] : std::span(taken_).first(std::exchange(heard_, 0))) sender->consume(frame);
  exchange_.transfers_.give_back(*call.transfer);
  return Outcome::finished;
}

void FastPath::enlist(const EagerAllReduce& call, const Request& request) {
  call.transfer->request = request;
  exchange_.enlist(*call.transfer, /*is_sent=*/true);
}

void FastPath::hand_back_frames() {
  for (const auto& [sender, frame] : std::span(taken_).first(std::exchange(heard_, 0))) {
    exchange_.on_frame(sender->hold(frame));
  }
}

}  // namespace tutti::native
