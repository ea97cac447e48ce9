#include "fault/messenger.hpp"

#include "base/shortage.hpp"

namespace tutti::runtime {
namespace {

/// The world's ranks of the other members that exist, starting after the member `last`.
std::vector<int> real_peers(const Membership& group, int last) {
  const auto members = static_cast<int>(group.states.size());
  std::vector<int> peers;
  peers.reserve(members);
  for (int step = 1; step <= members; ++step) {
    if (const int rank = (last + step) % members; rank != group.rank) peers.push_back(group.world_ranks[rank]);
  }
  return peers;
}

}  // namespace

void Messenger::connect(control::ControlPlane& control, native::Protocol& protocol,
                        const transport::Network& network) noexcept {
  control_ = &control;
  protocol_ = &protocol;
  network_ = &network;
}

void Messenger::send(const Membership& group, int rank, const ByteWriter& message) const {
  control_->send(group.world_ranks[rank], message.bytes());
}

void Messenger::broadcast(const Membership& group, const ByteWriter& message, int last) const {
  const std::vector<int> peers = real_peers(group, last);
  if (!peers.empty()) control_->broadcast(peers, message.bytes());
}

void Messenger::announce_failure(const Membership& group, const Error& error) const {
  if (is_suppressed_ || group.states.empty()) return;
  ByteWriter message = begin_message(ControlMessage::abort, group.context);
  write_error(message, error);
  protocol_->flush();
  broadcast(group, message, group.size() - 1);
}

void Messenger::announce_departure(const Membership& group, ControlMessage kind) const {
  if (is_suppressed_ || group.states.empty()) return;
  protocol_->flush();
  for (const int peer : real_peers(group, group.size() - 1)) {
    control_->send(peer, begin_message(kind, group.context).value(protocol_->sent_to(peer)).bytes());
  }
}

void Messenger::announce_out_of_memory() noexcept {
  if (std::exchange(is_suppressed_, true) || control_ == nullptr) return;
  for (int peer = 0; peer < network_->size(); ++peer) {
    if (peer == network_->rank()) continue;
    retry_while_out_of_memory([&] { control_->send(peer, begin_message(ControlMessage::out_of_memory, 0).bytes()); });
  }
}

}  // namespace tutti::runtime
