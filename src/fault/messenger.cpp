#include "fault/messenger.hpp"

#include "base/error_context.hpp"
#include "base/shortage.hpp"

namespace tutti::runtime {
namespace {

/// A rank keeps the errors of many scopes that it has not opened.
constexpr std::size_t max_scope_error_bytes = 2048;
/// Scopes go on failing while a peer is frozen. Past this backlog it is not told, and its own deadlines must serve.
constexpr std::size_t most_unsent_bytes = 4 << 20;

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

/// A scope may last only microseconds, so its end goes as a frame where it can, which within a host costs no system
/// call. A failure goes both ways: the frame keeps its place among the data, and the message reaches an idle rank.
void Messenger::announce_scope_end(const Membership& scope, Duration timeout, const Error* error) const {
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
    if (!protocol_->try_send(end) || error != nullptr) by_message.push_back(end.world_rank);
  }
  protocol_->flush();
  for (const int peer : by_message) {
    if (control_->unsent_bytes(peer) > most_unsent_bytes) continue;
    ByteWriter message = begin_message(ControlMessage::end_scope, scope.context);
    control_->send(peer,
                   message.value(protocol_->sent_to(peer)).value(end.timeout_nanoseconds).text(end.failure).bytes());
  }
}

void Messenger::announce_subgroups_failed(const Membership& group, const Error& error) const {
  if (is_suppressed_) return;
  ByteWriter message = begin_message(ControlMessage::fail_subgroups, group.context);
  write_error(message, error);
  broadcast(group, message, group.size() - 1);
}

void Messenger::announce_exit() const {
  if (is_suppressed_ || control_ == nullptr) return;
  for (int peer = 0; peer < network_->size(); ++peer) {
    if (peer == network_->rank()) continue;
    control_->send(peer, begin_message(ControlMessage::exit, 0).value(protocol_->sent_to(peer)).bytes());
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
