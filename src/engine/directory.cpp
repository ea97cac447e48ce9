#include "engine/directory.hpp"

#include <algorithm>

#include "engine/communicator.hpp"

namespace tutti::engine {

void Directory::open(const std::shared_ptr<Communicator>& group) {
  Record& record = records_[group->members().context];
  record.group = group;
  ++open_count_;
  if (group->is_fake()) return;
  const std::vector<Departure> departures = std::exchange(record.departures, {});
  for (const auto& [peer, notice] : std::exchange(record.notices, {})) on_notice(peer, notice);
  for (const Departure& departure : departures) group->on_departure(departure.peer, departure.standing);
  for (const Departure& departure : gone_) group->on_departure(departure.peer, departure.standing);
}

void Directory::announce_failure(const Communicator& group, const Error& error) {
  if (is_silent_) return;
  const native::Membership& members = group.members();
  ByteWriter notice = begin_notice(Notice::failed, members.context);
  write_error(notice, error);
  engine_.exchange()->flush();
  for (const int peer : members.world_ranks) {
    if (peer != engine_.network()->rank()) engine_.network()->notify(peer, notice.bytes());
  }
}

void Directory::announce_departure(const Communicator& group, Notice kind) {
  if (is_silent_) return;
  const native::Membership& members = group.members();
  engine_.exchange()->flush();
  for (const int peer : members.world_ranks) {
    if (peer == engine_.network()->rank()) continue;
    engine_.network()->notify(peer,
                              begin_notice(kind, members.context).value(engine_.exchange()->sent_to(peer)).bytes());
  }
}

void Directory::close(Communicator& group) {
  const native::Membership& members = group.members();
  Record& record = records_.at(members.context);
  engine_.dispose(std::move(record.group));
  --open_count_;
  std::vector<int>& awaited = record.awaited.emplace();
  if (!group.is_fake()) {
    announce_departure(group, Notice::goodbye);
    for (int rank = 0; rank < members.size(); ++rank) {
      if (members.standings[rank] <= native::Standing::shrinking) awaited.push_back(members.world_ranks[rank]);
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
  try {
    route(peer, notice);
  } catch (const Error&) {
    on_gone(peer, transport::Fate::unreachable);
  }
}

void Directory::route(int peer, const std::string& notice) {
  ByteReader reader(notice);
  const auto kind = reader.value<Notice>();
  const auto context = reader.value<std::uint64_t>();
  if (kind == Notice::goodbye || kind == Notice::shrinking) {
    const auto standing = kind == Notice::goodbye ? native::Standing::closed : native::Standing::shrinking;
    held_.push_back(
        {.peer = peer, .standing = standing, .position = reader.value<std::uint64_t>(), .context = context});
    release_departures();
    return;
  }
  // An answer comes from the control thread, and so may follow a goodbye.
  if (kind == Notice::answer && !records_.contains(context)) return;
  Record& record = records_[context];
  if (const std::shared_ptr<Communicator> group = record.group) return group->on_notice(peer, kind, reader);
  if (!record.awaited) record.notices.emplace_back(peer, notice);
}

/// A dead rank's connection is sure to end. Nothing more is to be had from one that is cut off.
void Directory::on_gone(int peer, transport::Fate fate) {
  const bool is_dead = fate == transport::Fate::dead;
  held_.push_back({.peer = peer,
                   .standing = is_dead ? native::Standing::dead : native::Standing::unreachable,
                   .position = is_dead ? native::Exchange::end_of_frames : 0,
                   .context = std::nullopt});
  release_departures();
}

bool Directory::release_departures() {
  bool has_released = false;
  std::vector<int> waiting;  // Each peer's departures keep their order.
  for (auto next = held_.begin(); next != held_.end();) {
    const Departure departure = *next;
    const auto& [peer, standing, position, context] = departure;
    if (std::ranges::count(waiting, peer) > 0 || !engine_.exchange()->has_heard(peer, position)) {
      waiting.push_back(peer);
      ++next;
      continue;
    }
    next = held_.erase(next);
    context ? on_left_group(departure, *context) : on_left_world(departure);
    has_released = true;
  }
  return has_released;
}

void Directory::on_left_group(const Departure& departure, std::uint64_t context) {
  Record& record = records_[context];
  if (const std::shared_ptr<Communicator> group = record.group) {
    return group->on_departure(departure.peer, departure.standing);
  }
  if (!record.awaited) record.departures.push_back(departure);
  if (departure.standing == native::Standing::closed) stop_awaiting(context, departure.peer);
}

void Directory::on_left_world(const Departure& departure) {
  gone_.push_back(departure);
  for (const std::shared_ptr<Communicator>& group : open_groups()) {
    group->on_departure(departure.peer, departure.standing);
  }
  for (auto next = records_.begin(); next != records_.end();) stop_awaiting((next++)->first, departure.peer);
}

std::vector<std::shared_ptr<Communicator>> Directory::open_groups() const {
  std::vector<std::shared_ptr<Communicator>> groups;
  for_each_open([&](Communicator& group) { groups.push_back(group.shared_from_this()); });
  return groups;
}

const Communicator* Directory::find_open(std::uint64_t context) const noexcept {
  const auto found = records_.find(context);
  return found == records_.end() ? nullptr : found->second.group.get();
}

}  // namespace tutti::engine
