#include "elastic/plan.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace tutti::elastic {
namespace {

/// A joiner waits at several members, and counts once.
std::vector<Application> distinct_joiners(std::span<const Report> reports, std::ptrdiff_t most) {
  std::vector<Application> joiners;
  std::set<std::uint64_t> seen;
  for (const Report& report : reports) {
    for (const Application& joiner : report.joiners) {
      if (std::ssize(joiners) < most && seen.insert(joiner.contact.token).second) joiners.push_back(joiner);
    }
  }
  return joiners;
}

/// Adds the lowest free places to `places`, one for each joiner. One that was started with such a rank gets its own.
void fill_gaps(std::vector<int>& places, const std::vector<Application>& joiners) {
  const std::set<int> taken(places.begin(), places.end());
  std::set<int> gaps;
  for (int place = 0; gaps.size() < joiners.size(); ++place) {
    if (!taken.contains(place)) gaps.insert(place);
  }
  for (const Application& joiner : joiners) {
    places.push_back(gaps.erase(joiner.rank) > 0 ? joiner.rank : bootstrap::Job::no_rank);
  }
  for (int& place : std::span(places).last(joiners.size())) {
    if (place == bootstrap::Job::no_rank) place = gaps.extract(gaps.begin()).value();
  }
}

}  // namespace

Report Report::parse(std::string_view text) {
  ByteReader reader(text);
  Report report{
      .place = reader.value<int>(), .local_rank = reader.value<int>(), .has_timed_out = reader.flag(), .joiners = {}};
  while (!reader.is_at_end()) report.joiners.push_back(Application::read(reader));
  return report;
}

std::string Report::text() const {
  ByteWriter writer = ByteWriter().value(place).value(local_rank).flag(has_timed_out);
  for (const Application& joiner : joiners) joiner.write(writer);
  return writer.bytes();
}

Plan::Plan(std::span<const Report> reports, const GrowRules& rules)
    : joiners(distinct_joiners(reports, rules.max_size - std::ssize(reports))) {
  if (std::ssize(reports) + std::ssize(joiners) < rules.min_size) joiners.clear();
  if (rules.replaces_dead) {
    for (const Report& report : reports) places.push_back(report.place);
    fill_gaps(places, joiners);
  } else {
    places.resize(reports.size() + joiners.size());
    std::iota(places.begin(), places.end(), 0);
  }
  std::vector<int> by_place(places.size());
  std::iota(by_place.begin(), by_place.end(), 0);
  std::ranges::sort(by_place, {}, [this](int process) { return std::pair(places[process], process); });
  ranks.resize(places.size());
  for (int rank = 0; rank < size(); ++rank) ranks[by_place[rank]] = rank;
  local_ranks.assign(places.size(), newcomer);
  for (std::size_t member = 0; member < reports.size(); ++member)
    local_ranks[ranks[member]] = reports[member].local_rank;
}

}  // namespace tutti::elastic
