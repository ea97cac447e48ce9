#include "engine/directory.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "engine/communicator.hpp"

namespace tutti::engine {
namespace {

enum class Notice : std::uint8_t { failed, goodbye };

}  // namespace

void Directory::open(const std::shared_ptr<Communicator>& group) {
  Record& record = records_[group->members().context];
  record.group = group;
  ++open_count_;
  if (group->is_fake()) return;
  if (record.failure) group->fail(*record.failure);
  for (const int peer : record.goodbyes) group->on_departure(peer, /*is_dead=*/false);
  for (const int peer : gone_) group->on_departure(peer, /*is_dead=*/true);
}

void Directory::tell_members(const Communicator& group, const std::function<std::string(int peer)>& notice_for) {
  engine_.exchange()->flush();
  const native::Membership& members = group.members();
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank != members.rank)
      engine_.network()->notify(members.world_ranks[rank], notice_for(members.world_ranks[rank]));
  }
}

void Directory::announce_failure(const Communicator& group, const Error& error) {
  ByteWriter notice = ByteWriter().value(Notice::failed).value(group.members().context);
  write_error(notice, error);
  tell_members(group, [&](int /*peer*/) { return notice.bytes(); });
}

void Directory::close(Communicator& group) {
  const native::Membership& members = group.members();
  Record& record = records_.at(members.context);
  engine_.dispose(std::move(record.group));
  --open_count_;
  std::vector<int>& awaited = record.awaited.emplace();
  if (!group.is_fake()) {
    tell_members(group, [&](int peer) {
      return ByteWriter()
          .value(Notice::goodbye)
          .value(members.context)
          .value(engine_.exchange()->sent_to(peer))
          .bytes();
    });
    awaited = members.world_ranks;
    for (const int rank : members.closed) std::erase(awaited, members.world_ranks[rank]);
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

void Directory::on_notice(int peer, const std::string& notice) {
  ByteReader reader(notice);
  const auto kind = reader.value<Notice>();
  const auto context = reader.value<std::uint64_t>();
  if (kind == Notice::goodbye) {
    held_.push_back({.peer = peer, .position = reader.value<std::uint64_t>(), .context = context});
    release_departures();
    return;
  }
  Record& record = records_[context];
  if (const std::shared_ptr<Communicator> group = record.group) return group->fail(read_error(reader));
  if (!record.failure) record.failure = read_error(reader);
}

/// A dead rank's connection is sure to end. Nothing more is to be had from one that is cut off.
void Directory::on_gone(int peer, transport::Fate fate) {
  const std::uint64_t position = fate == transport::Fate::dead ? native::Exchange::end_of_frames : 0;
  held_.push_back({.peer = peer, .position = position, .context = std::nullopt});
  release_departures();
}

bool Directory::release_departures() {
  bool has_released = false;
  std::vector<int> waiting;  // Each peer's departures keep their order.
  for (auto next = held_.begin(); next != held_.end();) {
    const Departure departure = *next;
    const auto& [peer, position, context] = departure;
    if (std::ranges::count(waiting, peer) > 0 || !engine_.exchange()->has_heard(peer, position)) {
      waiting.push_back(peer);
      ++next;
      continue;
    }
    next = held_.erase(next);
    context ? on_goodbye(peer, *context) : on_death(peer);
    has_released = true;
  }
  return has_released;
}

void Directory::on_goodbye(int peer, std::uint64_t context) {
  Record& record = records_[context];
  if (const std::shared_ptr<Communicator> group = record.group) return group->on_departure(peer, /*is_dead=*/false);
  record.goodbyes.push_back(peer);
  stop_awaiting(context, peer);
}

void Directory::on_death(int peer) {
  if (std::ranges::count(gone_, peer) > 0) return;
  gone_.push_back(peer);
  for (const std::shared_ptr<Communicator>& group : open_groups()) group->on_departure(peer, /*is_dead=*/true);
  for (auto next = records_.begin(); next != records_.end();) stop_awaiting((next++)->first, peer);
}

std::vector<std::shared_ptr<Communicator>> Directory::open_groups() const {
  std::vector<std::shared_ptr<Communicator>> groups;
  for (const auto& [context, record] : records_) {
    if (record.group) groups.push_back(record.group);
  }
  return groups;
}

}  // namespace tutti::engine
