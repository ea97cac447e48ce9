#include "world/group_table.hpp"

#include <algorithm>

#include "fault/frame_positions.hpp"

namespace tutti::runtime {

/// If telling the group what was heard runs out of memory, nobody will hold the group, and it closes when the rank
/// leaves the world.
std::shared_ptr<Communicator> GroupTable::open(GroupSpec&& spec) {
  const GroupOrigin origin = spec.origin;
  const std::uint64_t context = spec.context;
  auto group = make_recycled<Communicator>(world_, std::move(spec), [this](Communicator& own) { on_closed(own); });
  if (origin.scope_id) {
    scopes_.add(group);
  } else {
    TUTTI_ASSERT(!records_[context].group);
    records_[context].group = group;
  }
  world_.groups.open.push_back(*group);
  world_.scheduler.count_open_groups(1);
  try {
    group->take_place(origin);
    if (world_.scheduler.has_left_world()) {
      group->on_out_of_memory();
    } else if (group->has_real_peers()) {
      replay(*group);
    }
    group->on_opened();
  } catch (...) {
    group->lifecycle.begin_closing();
    throw;
  }
  return group;
}

/// Tells a group what was heard before it opened.
void GroupTable::replay(Communicator& group) {
  if (group.members.is_scope) {
    scopes_.replay(group);
  } else {
    Record& record = records_.at(group.members.context);
    const std::vector<Departure> departures = std::exchange(record.departures, {});
    for (const auto& [peer, message] : std::exchange(record.messages, {})) on_message(peer, message);
    if (record.violation) group.on_violation(*record.violation);
    for (const Departure& departure : departures) tell(group, departure);
  }
  for (const Departure& departure : gone_) tell(group, departure);
}

void GroupTable::on_closed(Communicator& group) {
  group.Hook<Open>::unlink();
  group.Hook<Timed>::unlink();
  world_.scheduler.count_open_groups(-1);
  group.members.is_scope ? scopes_.on_closed(group) : await_closes(group.members);
  if (world_.scheduler.open_groups() > 0) return;
  world_.healing.reset();
  world_.messenger.announce_exit();
}

void GroupTable::await_closes(const Membership& members) {
  Record& record = records_.at(members.context);
  world_.scheduler.destroy_after_unlock(std::move(record.group));
  if (world_.scheduler.has_left_world()) return;
  std::unordered_set<int>& awaited = record.awaited.emplace();
  world_.messenger.announce_departure(members, ControlMessage::close);
  for (int rank = 0; rank < std::ssize(members.states); ++rank) {
    if (members.states[rank] <= MemberState::shrinking) awaited.insert(members.world_ranks[rank]);
  }
  stop_awaiting(members.context, members.world_ranks[members.rank]);
}

void GroupTable::stop_awaiting(std::uint64_t context, int peer) {
  std::optional<std::unordered_set<int>>& awaited = records_.at(context).awaited;
  if (!awaited) return;
  awaited->erase(peer);
  if (!awaited->empty()) return;
  records_.erase(context);
  if (world_.data != nullptr) world_.data->protocol.forget(context);
}

/// Whoever sends a message that cannot be read is not to be relied on.
void GroupTable::on_message(int peer, const std::string& message) {
  if (world_.scheduler.has_left_world()) return;
  try {
    route(peer, message);
  } catch (const Error& error) {
    if (code_of(error) == errc::exhausted) throw;
    on_peer_down(peer, control::PeerFailure::unreachable);
  }
}

std::uint64_t GroupTable::position_in(ByteReader& message, int sender) const {
  return read_position(message, sender, world_.data->network);
}

void GroupTable::route(int peer, const std::string& message) {
  ByteReader reader(message);
  const auto kind = reader.value<ControlMessage>();
  const auto context = reader.value<std::uint64_t>();
  if (kind == ControlMessage::close || kind == ControlMessage::revoke) {
    const auto state = kind == ControlMessage::close ? MemberState::closed : MemberState::shrinking;
    return hold({.peer = peer, .state = state, .position = position_in(reader, peer), .context = context});
  }
  if (kind == ControlMessage::out_of_memory) {
    return hold({.peer = peer, .state = MemberState::dead, .position = 0, .context = {}, .is_out_of_memory = true});
  }
  if (kind == ControlMessage::exit) {
    return hold({.peer = peer, .state = MemberState::exited, .position = position_in(reader, peer), .context = {}});
  }
  if (kind == ControlMessage::end_scope) return on_scope_end(peer, context, reader);
  if (kind > ControlMessage::exit) raise(errc::mismatch, "a control message is of an unknown kind");
  if (Communicator* scope = scopes_.find_open(context)) return scope->on_message(peer, kind, reader);
  // A reply comes from the control thread, and so may follow a `close`.
  if (kind == ControlMessage::status_reply && !records_.contains(context)) return;
  Record& record = records_[context];
  if (const std::shared_ptr<Communicator> group = record.group) return group->on_message(peer, kind, reader);
  if (!record.awaited) record.messages.emplace_back(peer, message);
}

/// A failure need not wait for the frames before it, since those are of no more use.
void GroupTable::on_scope_end(int peer, std::uint64_t context, ByteReader& body) {
  const std::uint64_t position = position_in(body, peer);
  const native::ScopeEnd end{.world_rank = peer,
                             .context = context,
                             .timeout_nanoseconds = body.value<std::int64_t>(),
                             .failure = std::string(body.text())};
  if (!end.failure.empty()) return scopes_.on_end(end);
  hold({.peer = peer,
        .state = MemberState::closed,
        .position = position,
        .context = context,
        .timeout_nanoseconds = end.timeout_nanoseconds});
}

void GroupTable::take_scope_ends() {
  std::vector<native::ScopeEnd>& ends = world_.data->protocol.scope_ends();
  for (std::size_t index = 0; index < ends.size() && !world_.scheduler.has_left_world(); ++index) {
    const native::ScopeEnd end = std::move(ends[index]);
    try {
      scopes_.on_end(end);
    } catch (const Error& error) {
      if (code_of(error) == errc::exhausted) throw;
      world_.scheduler.fall_back();
      on_violation(
          {.context = end.context, .world_rank = end.world_rank, .what = "its error cannot be read", .is_stray = true});
    }
  }
  ends.clear();
}

/// A dead rank's connection is sure to end. Nothing more is to be had from one that is cut off.
void GroupTable::on_peer_down(int peer, control::PeerFailure failure) {
  if (world_.scheduler.has_left_world()) return;
  using enum MemberState;
  constexpr std::array states{unreachable, silent, ended, dead};
  const MemberState state = states.at(static_cast<std::size_t>(failure));
  world_.data->network.give_up_on(peer);
  if (const auto held = held_.find(peer);
      held != held_.end() && (state < ended || !world_.data->protocol.is_connected(peer))) {
    for (Departure& departure : held->second) departure.position = 0;
  }
  hold({.peer = peer,
        .state = state,
        .position = state >= ended ? native::Protocol::end_of_frames : 0,
        .context = std::nullopt});
}

/// The frames that a failed group could not send before its `close` may come when nothing is left of it here.
void GroupTable::on_violation(const native::Violation& violation) {
  if (Communicator* scope = scopes_.find_open(violation.context)) return scope->on_violation(violation);
  const auto known = records_.find(violation.context);
  if (known != records_.end() && known->second.group) return known->second.group->on_violation(violation);
  if (!violation.is_stray) records_[violation.context].violation = violation;
  world_.telemetry.log(violation.is_stray ? LogLevel::info : LogLevel::warning, "",
                       fmt::format("rank {} of the world sent a frame for a group that is not open here, and {}",
                                   violation.world_rank, violation.what));
}

void GroupTable::hold(const Departure& departure) {
  held_[departure.peer].push_back(departure);
  release_departures();
}

/// Each peer's departures keep their order.
bool GroupTable::release_departures() {
  bool has_released = false;
  for (auto next = held_.begin(); next != held_.end();) {
    auto& [peer, departures] = *next;
    while (!departures.empty() && world_.data->protocol.has_heard(peer, departures.front().position)) {
      const Departure departure = departures.front();
      departures.pop_front();
      departure.context ? on_left_group(departure, *departure.context) : on_left_world(departure);
      has_released = true;
    }
    next = departures.empty() ? held_.erase(next) : std::next(next);
  }
  world_.scheduler.set_has_held_messages(has_held_departures());
  return has_released;
}

void GroupTable::drop_departures() noexcept {
  held_.clear();
  world_.scheduler.set_has_held_messages(false);
}

void GroupTable::tell(Communicator& group, const Departure& departure) {
  if (departure.state == MemberState::exited && !group.members.is_scope) return;
  if (departure.is_out_of_memory) group.on_peer_out_of_memory(departure.peer);
  group.on_departure(departure.peer, departure.state);
}

void GroupTable::on_left_group(const Departure& departure, std::uint64_t context) {
  if (departure.timeout_nanoseconds) {
    return scopes_.on_end({.world_rank = departure.peer,
                           .context = context,
                           .timeout_nanoseconds = *departure.timeout_nanoseconds,
                           .failure = {}});
  }
  Record& record = records_[context];
  if (record.group) return tell(*record.group, departure);
  if (!record.awaited) record.departures.push_back(departure);
  if (departure.state == MemberState::closed) stop_awaiting(context, departure.peer);
}

void GroupTable::on_left_world(const Departure& departure) {
  gone_.push_back(departure);
  for_each_open([&](Communicator& group) { tell(group, departure); });
  for (auto next = records_.begin(); next != records_.end();) stop_awaiting((next++)->first, departure.peer);
}

const Communicator* GroupTable::find_open(std::uint64_t context) const noexcept {
  const auto found = records_.find(context);
  return found == records_.end() ? scopes_.find_open(context) : found->second.group.get();
}

}  // namespace tutti::runtime
