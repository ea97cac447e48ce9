#include "engine/directory.hpp"

#include <algorithm>

#include "base/error_context.hpp"
#include "engine/communicator.hpp"

namespace tutti::runtime {

void Directory::open(const std::shared_ptr<Communicator>& group) {
  Record& record = records_[group->members().context];
  TUTTI_ASSERT(!record.group);
  record.group = group;
  open_.push_back(*group);
  ++open_count_;
  if (engine_.has_left_world()) return group->on_out_of_memory();
  if (group->is_fake()) return;
  try {
    const std::vector<Departure> departures = std::exchange(record.departures, {});
    for (const auto& [peer, notice] : std::exchange(record.notices, {})) on_notice(peer, notice);
    if (record.violation) group->on_violation(*record.violation);
    for (const Departure& departure : departures) tell(*group, departure);
    for (const Departure& departure : gone_) tell(*group, departure);
  } catch (...) {
    group->close_unused();
    throw;
  }
}

void Directory::announce_failure(const Communicator& group, const Error& error) {
  if (is_silent_) return;
  const Membership& members = group.members();
  ByteWriter notice = begin_notice(Notice::failed, members.context);
  write_error(notice, error);
  engine_.exchange()->flush();
  for (const int peer : members.world_ranks) {
    if (peer != engine_.network()->rank()) engine_.control()->send(peer, notice.bytes());
  }
}

void Directory::announce_departure(const Communicator& group, Notice kind) {
  if (is_silent_) return;
  const Membership& members = group.members();
  engine_.exchange()->flush();
  for (const int peer : members.world_ranks) {
    if (peer == engine_.network()->rank()) continue;
    engine_.control()->send(peer, begin_notice(kind, members.context).value(engine_.exchange()->sent_to(peer)).bytes());
  }
}

void Directory::announce_out_of_memory() noexcept {
  transport::Network* network = engine_.network();
  held_.clear();
  if (std::exchange(is_silent_, true) || network == nullptr) return;
  for (int peer = 0; peer < network->size(); ++peer) {
    if (peer == network->rank()) continue;
    retry_while_out_of_memory([&] { engine_.control()->send(peer, begin_notice(Notice::out_of_memory, 0).bytes()); });
  }
}

void Directory::close(Communicator& group) {
  const Membership& members = group.members();
  Record& record = records_.at(members.context);
  engine_.dispose(std::move(record.group));
  group.Hook<Open>::unlink();
  group.Hook<Timed>::unlink();
  --open_count_;
  if (engine_.has_left_world()) return;
  std::vector<int>& awaited = record.awaited.emplace();
  if (!group.is_fake()) {
    announce_departure(group, Notice::goodbye);
    for (int rank = 0; rank < members.size(); ++rank) {
      if (members.states[rank] <= MemberState::shrinking) awaited.push_back(members.world_ranks[rank]);
    }
  }
  stop_awaiting(members.context, members.world_ranks[members.rank]);
}

void Directory::stop_awaiting(std::uint64_t context, int peer) {
  std::optional<std::vector<int>>& awaited = records_.at(context).awaited;
  if (!awaited) return;
  std::erase(*awaited, peer);
  if (!awaited->empty()) return;
  records_.erase(context);
  if (engine_.exchange() != nullptr) engine_.exchange()->forget(context);
}

/// Whoever sends a notice that cannot be read is not to be relied on.
void Directory::on_notice(int peer, const std::string& notice) {
  if (engine_.has_left_world()) return;
  try {
    route(peer, notice);
  } catch (const Error& error) {
    if (code_of(error) == errc::exhausted) throw;
    on_gone(peer, control::PeerFailure::unreachable);
  }
}

void Directory::route(int peer, const std::string& notice) {
  ByteReader reader(notice);
  const auto kind = reader.value<Notice>();
  const auto context = reader.value<std::uint64_t>();
  if (kind == Notice::goodbye || kind == Notice::shrinking) {
    const auto standing = kind == Notice::goodbye ? MemberState::closed : MemberState::shrinking;
    return hold({.peer = peer, .standing = standing, .position = reader.value<std::uint64_t>(), .context = context});
  }
  if (kind == Notice::out_of_memory) {
    return hold(
        {.peer = peer, .standing = MemberState::dead, .position = 0, .context = {}, .is_out_of_memory = true});
  }
  if (kind > Notice::out_of_memory) raise(errc::mismatch, "a notice is of an unknown kind");
  // An answer comes from the control thread, and so may follow a goodbye.
  if (kind == Notice::answer && !records_.contains(context)) return;
  Record& record = records_[context];
  if (const std::shared_ptr<Communicator> group = record.group) return group->on_notice(peer, kind, reader);
  if (!record.awaited) record.notices.emplace_back(peer, notice);
}

/// A dead rank's connection is sure to end. Nothing more is to be had from one that is cut off.
void Directory::on_gone(int peer, control::PeerFailure fate) {
  if (engine_.has_left_world()) return;
  const bool is_dead = fate == control::PeerFailure::dead;
  hold({.peer = peer,
        .standing = is_dead ? MemberState::dead : MemberState::unreachable,
        .position = is_dead ? native::Protocol::end_of_frames : 0,
        .context = std::nullopt});
}

/// The frames that a failed group could not send before its goodbye may come when nothing is left of it here.
void Directory::on_violation(const native::Violation& violation) {
  const auto known = records_.find(violation.context);
  if (known != records_.end() && known->second.group) return known->second.group->on_violation(violation);
  if (!violation.is_stray) records_[violation.context].violation = violation;
  engine_.monitor().log(violation.is_stray ? LogLevel::info : LogLevel::warning, "",
                        fmt::format("rank {} of the world sent a frame for a group that is not open here, and {}",
                                    violation.world_rank, violation.what));
}

void Directory::hold(const Departure& departure) {
  held_[departure.peer].push_back(departure);
  release_departures();
}

/// Each peer's departures keep their order.
bool Directory::release_departures() {
  bool has_released = false;
  for (auto next = held_.begin(); next != held_.end();) {
    auto& [peer, departures] = *next;
    while (!departures.empty() && engine_.exchange()->has_heard(peer, departures.front().position)) {
      const Departure departure = departures.front();
      departures.pop_front();
      departure.context ? on_left_group(departure, *departure.context) : on_left_world(departure);
      has_released = true;
    }
    next = departures.empty() ? held_.erase(next) : std::next(next);
  }
  return has_released;
}

void Directory::tell(Communicator& group, const Departure& departure) {
  if (departure.is_out_of_memory) group.on_peer_out_of_memory(departure.peer);
  group.on_departure(departure.peer, departure.standing);
}

void Directory::on_left_group(const Departure& departure, std::uint64_t context) {
  Record& record = records_[context];
  if (record.group) return tell(*record.group, departure);
  if (!record.awaited) record.departures.push_back(departure);
  if (departure.standing == MemberState::closed) stop_awaiting(context, departure.peer);
}

void Directory::on_left_world(const Departure& departure) {
  gone_.push_back(departure);
  for_each_open([&](Communicator& group) { tell(group, departure); });
  for (auto next = records_.begin(); next != records_.end();) stop_awaiting((next++)->first, departure.peer);
}

const Communicator* Directory::find_open(std::uint64_t context) const noexcept {
  const auto found = records_.find(context);
  return found == records_.end() ? nullptr : found->second.group.get();
}

}  // namespace tutti::runtime
