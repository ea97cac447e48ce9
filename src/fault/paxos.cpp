#include "fault/paxos.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace tutti::runtime {
namespace {

/// Members take over from a silent proposer one after another, lest they outbid each other. Those later in the
/// order of proposers than this go together, and the highest of them wins.
constexpr std::ptrdiff_t most_staggered_proposers = 3;

/// A ballot takes longer in a large group, and far longer if its ranks outnumber their cores.
constexpr Duration takeover_delay_per_member = std::chrono::milliseconds(10);

}  // namespace

void PaxosState::write(ByteWriter& writer) const {
  excluded.write(writer.flag(is_waiting).value(progress));
  survivors.ranks.write(writer.value(promised).value(accepted));
  writer.value(survivors.progress).flag(is_repeated).flag(is_final);
}

PaxosState PaxosState::read(ByteReader& reader, int size) {
  PaxosState vote{.is_waiting = reader.flag(),
                  .progress = reader.value<std::int64_t>(),
                  .excluded = RankSet::read(reader, size),
                  .promised = reader.value<Ballot>(),
                  .accepted = reader.value<Ballot>(),
                  .survivors = {.ranks = RankSet::read(reader, size), .progress = reader.value<std::int64_t>()},
                  .is_repeated = reader.flag(),
                  .is_final = reader.flag()};
  if (vote.promised.proposer < 0 || vote.promised.proposer >= size) {
    raise(errc::mismatch, "a vote names a rank that is not in the group");
  }
  return vote;
}

void MembershipPaxos::hear(int rank, PaxosState vote) { votes_[rank] = std::move(vote); }

void MembershipPaxos::join(const std::vector<int>& excluded, std::int64_t progress, Instant join_window_ends,
                           Duration takeover_delay) {
  own().is_waiting = true;
  own().progress = progress;
  own().excluded = RankSet(excluded);
  join_window_due_ = join_window_ends - takeover_delay;
  join_window_ends_ = never;
  takeover_delay_ = takeover_delay;
  rounds_seen_ = 0;
  takes_over_ = never;
}

void MembershipPaxos::withdraw() noexcept {
  own().is_waiting = false;
  own().excluded = RankSet();
}

bool MembershipPaxos::counts(int rank) const noexcept { return group_.states[rank] < MemberState::ended; }

/// More than half of those that count have reached `stage` in this member's ballot, or half that include the lowest.
bool MembershipPaxos::is_quorum(Ballot PaxosState::* stage) const noexcept {
  int lead = 0;
  std::optional<bool> has_lowest;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (!counts(rank)) continue;
    const bool is_for = votes_[rank].*stage == vote().promised && votes_[rank].is_repeated;
    lead += is_for ? 1 : -1;
    has_lowest = has_lowest.value_or(is_for);
  }
  return lead > 0 || (lead == 0 && has_lowest == true);
}

/// The members that remain, whether or not they have joined, once no one of them is excluded by another. The rank
/// that most object to goes first, and its own objections with it.
std::vector<int> MembershipPaxos::wanted_ranks() const {
  std::vector<int> ranks;
  std::vector<int> objections(group_.size());
  const auto tally = [&](int voter, int weight) {
    votes_[voter].excluded.for_each([&](int rank) { objections[rank] += weight; });
  };
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (!counts(rank)) continue;
    ranks.push_back(rank);
    tally(rank, 1);
  }
  while (!ranks.empty()) {
    const int worst = std::ranges::max(ranks, {}, [&](int rank) { return std::pair(objections[rank], rank); });
    if (objections[worst] == 0) break;
    std::erase(ranks, worst);
    // One that asks to go may ask for others too.
    if (!votes_[worst].excluded.contains(worst)) tally(worst, -1);
  }
  return ranks;
}

bool MembershipPaxos::has_join_window_ended(Instant now) const {
  return now >= join_window_ends_ ||
         std::ranges::all_of(wanted_ranks(), [this](int rank) { return votes_[rank].is_waiting; });
}

std::vector<int> MembershipPaxos::waiting_ranks() const {
  std::vector<int> ranks = wanted_ranks();
  std::erase_if(ranks, [this](int rank) { return !votes_[rank].is_waiting; });
  return ranks;
}

Survivors MembershipPaxos::choose() const {
  Survivors survivors{.ranks = RankSet(waiting_ranks()), .progress = std::numeric_limits<std::int64_t>::max()};
  survivors.ranks.for_each([&](int rank) { survivors.progress = std::min(survivors.progress, votes_[rank].progress); });
  return survivors;
}

void MembershipPaxos::promise(Ballot ballot) noexcept {
  TUTTI_ASSERT(ballot > vote().promised && !vote().is_final);
  if (ballot.round > vote().promised.round) ++rounds_seen_;
  own().promised = ballot;
  own().is_repeated = false;
  takes_over_ = never;
}

void MembershipPaxos::accept(Survivors survivors) noexcept {
  own().survivors = std::move(survivors);
  own().accepted = vote().promised;
  own().is_repeated = false;
}

bool MembershipPaxos::note_unreachable() {
  const auto is_new = [this](int rank) { return counts(rank) && !vote().excluded.contains(rank); };
  if (std::ranges::none_of(group_.dead, is_new)) return false;
  std::vector<int> excluded = vote().excluded.ranks();
  std::ranges::copy_if(group_.dead, std::back_inserter(excluded), is_new);
  own().excluded = RankSet(std::move(excluded));
  return true;
}

/// Takes up the result, the highest ballot, or what that ballot's proposer has accepted.
bool MembershipPaxos::follow() {
  if (const auto decided = std::ranges::find(votes_, true, &PaxosState::is_final); decided != votes_.end()) {
    own().survivors = decided->survivors;
    return own().is_final = true;
  }
  if (const Ballot highest = std::ranges::max_element(votes_, {}, &PaxosState::promised)->promised;
      highest > vote().promised) {
    promise(highest);
    return true;
  }
  const PaxosState& latest = *std::ranges::max_element(votes_, {}, &PaxosState::accepted);
  if (latest.accepted != vote().promised || vote().accepted == vote().promised) return false;
  accept(latest.survivors);
  return true;
}

/// Only a proposer counts votes, and only while it knows of no higher ballot.
bool MembershipPaxos::lead(Instant now) {
  if (vote().accepted == vote().promised) return own().is_final = is_quorum(&PaxosState::accepted);
  if (!is_quorum(&PaxosState::promised) || !has_join_window_ended(now)) return false;
  const PaxosState& latest = *std::ranges::max_element(votes_, {}, &PaxosState::accepted);
  accept(latest.accepted.round > 0 ? latest.survivors : choose());
  return true;
}

/// A ballot may be known only from those who follow it, if its proposer cannot be heard. Were that proposer taken to
/// have given up, two such would outbid each other without a pause.
bool MembershipPaxos::has_proposer() const noexcept {
  const Ballot ballot = vote().promised;
  const PaxosState& latest = votes_[ballot.proposer];
  return ballot.round > 0 && counts(ballot.proposer) && (latest.is_waiting || latest.promised < ballot);
}

/// How long another proposer is given. While the join window lasts, there is time to spare for a large group.
Duration MembershipPaxos::patience(Instant now) const noexcept {
  const Duration spare = (join_window_due_ - now) / (2 * (most_staggered_proposers + 1));
  return std::max(takeover_delay_, std::min(group_.size() * takeover_delay_per_member, spare));
}

bool MembershipPaxos::propose(Instant now) {
  if (!has_join_window_ended(now)) return false;
  const std::vector<int> proposer_order = waiting_ranks();
  const std::ptrdiff_t place = std::ranges::find(proposer_order, group_.rank) - proposer_order.begin();
  if (takes_over_ == never) {
    takes_over_ =
        after(now, patience(now) * (std::min(place, most_staggered_proposers) + 1) * std::max(rounds_seen_, 1));
  }
  if ((has_proposer() || place > 0) && now < takes_over_) return false;
  promise({.round = vote().promised.round + 1, .proposer = group_.rank});
  return true;
}

bool MembershipPaxos::step(Instant now) {
  if (vote().is_final) return false;
  TUTTI_ASSERT(vote().is_waiting && vote().accepted <= vote().promised);
  // A rank that was frozen sees the clock before it has read the votes that came meanwhile.
  if (now >= join_window_due_ && join_window_ends_ == never) join_window_ends_ = after(now, takeover_delay_);
  if (!std::exchange(own().is_repeated, true)) return true;
  if (follow() || note_unreachable()) return true;
  const bool is_proposer = vote().promised.round > 0 && vote().promised.proposer == group_.rank;
  return is_proposer ? lead(now) : propose(now);
}

Instant MembershipPaxos::next_step(Instant now) const noexcept {
  const auto if_ahead = [now](Instant when) { return when > now ? when : never; };
  return std::min({if_ahead(join_window_due_), if_ahead(join_window_ends_), if_ahead(takes_over_)});
}

std::vector<int> MembershipPaxos::missing() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < group_.size(); ++rank) {
    const bool follows = votes_[rank].is_waiting && votes_[rank].promised == vote().promised;
    if (counts(rank) && rank != group_.rank && !follows) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace tutti::runtime
