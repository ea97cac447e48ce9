#include "fault/messenger.hpp"

#include <numeric>

#include "base/error_context.hpp"
#include "base/shortage.hpp"
#include "fault/frame_positions.hpp"

namespace tutti::runtime {
namespace {

/// A rank keeps the errors of many scopes that it has not opened.
constexpr std::size_t max_scope_error_bytes = 2048;
/// Scopes go on failing while a peer is frozen. Past this backlog it is not told, and its own deadlines must serve.
constexpr std::size_t most_unsent_bytes = 4 << 20;

/// The world's ranks of the other members that exist.
std::vector<int> real_peers(const Membership& group) {
  std::vector<int> peers = group.states.empty() ? std::vector<int>() : group.world_ranks;
  std::erase(peers, group.world_ranks[group.rank]);
  return peers;
}

}  // namespace

void Messenger::connect(control::ControlPlane& control, native::Protocol& protocol) noexcept {
  control_ = &control;
  protocol_ = &protocol;
}

void Messenger::send(const Membership& group, std::span<const int> ranks, const ByteWriter& message) const {
  std::vector<int> peers(ranks.size());
  std::ranges::transform(ranks, peers.begin(), [&](int rank) { return group.world_ranks[rank]; });
  if (!peers.empty()) control_->broadcast(peers, message.bytes());
}

void Messenger::broadcast(const Membership& group, const ByteWriter& message) const {
  const std::vector<int> peers = real_peers(group);
  if (!peers.empty()) control_->broadcast(peers, message.bytes());
}

void Messenger::announce_failure(const Membership& group, Duration timeout, const Error& error,
                                 bool may_overtake) const {
  if (group.is_scope) return announce_scope_end(group, timeout, &error, may_overtake);
  if (is_suppressed_ || group.states.empty()) return;
  ByteWriter message = begin_message(ControlMessage::abort, group.context);
  write_error(message, error);
  protocol_->flush();
  broadcast(group, message);
}

void Messenger::announce_departure(const Membership& group, ControlMessage kind) const {
  if (is_suppressed_ || group.states.empty()) return;
  protocol_->flush();
  ByteWriter message = begin_message(kind, group.context);
  write_positions(message, real_peers(group), *protocol_);
  broadcast(group, message);
}

/// A scope may last only microseconds, so its end goes as a frame where it can, which within a host costs no system
/// call. A failure goes both ways: the frame keeps its place among the data, and the message reaches an idle rank.
void Messenger::announce_scope_end(const Membership& scope, Duration timeout, const Error* error,
                                   bool may_overtake) const {
  if (is_suppressed_ || scope.states.empty()) return;
  native::ScopeEnd end{
      .world_rank = 0, .context = scope.context, .timeout_nanoseconds = timeout.count(), .failure = {}};
  if (error != nullptr) {
    ByteWriter failure;
    write_error(failure, Error(code_of(*error), shortened(error->message(), max_scope_error_bytes), error->ranks()));
    end.failure = failure.bytes();
  }
  std::vector<int> by_message;
  for (int rank = 0; rank < scope.size(); ++rank) {
    if (rank == scope.rank || scope.states[rank] >= MemberState::closed) continue;
    end.world_rank = scope.world_ranks[rank];
    if (!may_overtake || !protocol_->try_send(end) || error != nullptr) by_message.push_back(end.world_rank);
  }
  protocol_->flush();
  std::erase_if(by_message, [this](int peer) { return control_->unsent_bytes(peer) > most_unsent_bytes; });
  if (by_message.empty()) return;
  ByteWriter message = begin_message(ControlMessage::end_scope, scope.context);
  write_positions(message, by_message, *protocol_);
  control_->broadcast(by_message, message.value(end.timeout_nanoseconds).text(end.failure).bytes());
}

void Messenger::announce_subgroups_failed(const Membership& group, const Error& error) const {
  if (is_suppressed_) return;
  ByteWriter message = begin_message(ControlMessage::fail_subgroups, group.context);
  write_error(message, error);
  broadcast(group, message);
}

void Messenger::announce_exit() const {
  if (is_suppressed_ || control_ == nullptr) return;
  std::vector<int> world(protocol_->network().size());
  std::iota(world.begin(), world.end(), 0);
  ByteWriter message = begin_message(ControlMessage::exit, 0);
  write_positions(message, world, *protocol_);
  control_->broadcast_to_all(message.bytes());
}

void Messenger::announce_out_of_memory() noexcept {
  if (std::exchange(is_suppressed_, true) || control_ == nullptr) return;
  retry_while_out_of_memory(
      [&] { control_->broadcast_to_all(begin_message(ControlMessage::out_of_memory, 0).bytes()); });
}

}  // namespace tutti::runtime
