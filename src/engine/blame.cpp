#include "engine/blame.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "base/text.hpp"
#include "engine/gpu_calls.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// A message tells of no more ranks, or sides, than this one by one.
constexpr std::size_t most_told = 8;

std::vector<int> others_where(const Membership& group, const auto& holds) {
  std::vector<int> ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank != group.rank && holds(rank)) ranks.push_back(rank);
  }
  return ranks;
}

/// A rank has made a collective if it says so, or if its open frame has reached anyone who answers.
std::vector<int> find_absent(const Operation& operation, const Membership& group, const Answers& answers) {
  if (operation.is_agreed()) return {};
  if (!operation.transfer->is_sparse) {
    std::vector<int> absent = native::find_stragglers(*operation.transfer);
    if (answers.empty()) return absent;
    std::erase_if(absent, [&](int rank) { return answers[rank] && answers[rank]->has_made_it; });
    return absent;
  }
  std::vector<bool> is_heard(group.size());
  for (const native::PeerState& link : operation.transfer->links) is_heard[link.rank] = link.is_open;
  for (const std::optional<Answer>& answer : answers) {
    for (const int rank : answer ? answer->heard_from : std::vector<int>()) {
      if (rank >= 0 && rank < group.size()) is_heard[rank] = true;
    }
  }
  return others_where(group,
                      [&](int rank) { return !is_heard[rank] && !(answers[rank] && answers[rank]->has_made_it); });
}

Holdup holdup_of(const Operation& operation, const Membership& group, const Answers& answers) {
  if (std::vector<int> absent = find_absent(operation, group, answers); !absent.empty()) {
    return {absent, name_ranks(absent) + " never made the matching call"};
  }
  if (std::vector<int> idle = operation.gpu ? operation.gpu->group->gpu_calls().unconnected() : std::vector<int>();
      !idle.empty()) {
    return {idle,
            "NCCL connects when every rank has made a call on GPU tensors, and " + name_ranks(idle) + " made none"};
  }
  if (operation.is_waiting_for_input()) return {{group.rank}, "its input never became ready"};
  if (operation.is_unmatched_receive()) return {{}, "no rank sent to it"};
  std::vector<int> ranks;
  if (!answers.empty() && !is_point_to_point(operation.call.signature.kind)) {
    ranks = others_where(group, [&](int rank) { return answers[rank] && answers[rank]->lacks_input; });
    if (!ranks.empty()) return {ranks, "the input never became ready on " + name_ranks(ranks)};
    ranks = others_where(group, [&](int rank) { return !answers[rank] && !group.has_left(rank); });
  }
  if (ranks.empty() && operation.transfer != nullptr) ranks = native::find_stragglers(*operation.transfer);
  std::erase(ranks, group.rank);
  if (ranks.empty()) return {{}, "every rank made the call, but it did not finish"};
  return {ranks, name_ranks(ranks) + " did not finish it"};
}

/// The ranks that made one form of a call.
struct Side {
  Signature signature;
  std::string site;
  std::vector<int> ranks;
};

/// The largest comes first.
std::vector<Side> sides_of(const Answers& answers) {
  std::vector<Side> sides;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    const std::optional<Answer>& answer = answers[rank];
    if (!answer || !answer->is_pending) continue;
    const auto same = std::ranges::find(sides, answer->signature, &Side::signature);
    Side& side = same != sides.end() ? *same : sides.emplace_back(Side{answer->signature, answer->site, {}});
    side.ranks.push_back(rank);
  }
  std::ranges::sort(sides, {}, [](const Side& side) { return std::pair(-std::ssize(side.ranks), side.ranks.front()); });
  return sides;
}

}  // namespace

Error current_error(int rank) { return in_context(fmt::format("on rank {}", rank), caught_error(), {rank}); }

Holdup find_holdup(const Operation& operation, const Membership& group, const Answers& answers) {
  Holdup holdup = holdup_of(operation, group, answers);
  for (const int rank : std::span(holdup.ranks).first(std::min(holdup.ranks.size(), most_told))) {
    if (rank == group.rank || answers.empty()) continue;
    std::string state = answers[rank] ? answers[rank]->activity : "does not answer, so is frozen or cut off";
    if (group.has_left(rank)) state = native::describe(group.states[rank]);
    holdup.cause += fmt::format("; rank {} {}", rank, state);
  }
  return holdup;
}

std::string name_of(const Operation& operation) {
  const char* lane = is_point_to_point(operation.call.signature.kind) ? "tag" : "key";
  const std::string key = operation.call.key == 0 ? "" : fmt::format(" with {} {}", lane, operation.call.key);
  return fmt::format("{}{} at {}", describe(operation.call.signature), key, text_of(operation.site));
}

Error timeout_error(const Operation& operation, const Membership& group, const Answers& answers) {
  const auto [ranks, cause] = find_holdup(operation, group, answers);
  return {errc::timeout,
          fmt::format("{} timed out on rank {} after {:g} s: {}", name_of(operation), group.rank,
                      seconds_in(operation.timeout.value_or(Duration())), cause),
          ranks};
}

Error mismatch_error(const Operation& operation, const Membership& group, const Answers& answers,
                     const Error& found) {
  Answers all = answers;
  all[group.rank] = Answer();
  all[group.rank]->is_pending = true;
  all[group.rank]->signature = operation.call.signature;
  all[group.rank]->site = text_of(operation.site);
  const auto is_known = [&](int rank) { return all[rank] && all[rank]->is_pending; };
  const std::vector<Side> sides = sides_of(all);
  std::string message;
  if (sides.size() < 2 || !std::ranges::all_of(found.ranks(), is_known)) {
    for (const int rank : found.ranks()) {
      if (is_known(rank)) message += fmt::format("; rank {} called at {}", rank, all[rank]->site);
    }
    return {errc::mismatch, found.message() + message, found.ranks()};
  }
  // Only a majority of the whole group is taken to be right.
  const bool has_majority = std::ssize(sides.front().ranks) * 2 > group.size();
  std::vector<int> culprits;
  for (std::size_t index = 0; index < sides.size(); ++index) {
    const Side& side = sides[index];
    if (index > 0 || !has_majority) culprits.insert(culprits.end(), side.ranks.begin(), side.ranks.end());
    if (index >= most_told) continue;
    const char* joint = index == 0 ? "" : (index == 1 ? ", but " : ", and ");
    message += fmt::format("{}{} called {} at {}", joint, name_ranks(side.ranks), describe(side.signature), side.site);
  }
  const std::vector<int> unknown = others_where(group, [&](int rank) { return !is_known(rank); });
  if (!unknown.empty()) message += fmt::format("; {} had yet to call", name_ranks(unknown));
  const std::string_view field = first_difference(sides[0].signature, sides[1].signature);
  return {errc::mismatch, fmt::format("the ranks disagree on the {}: {}", field, message), culprits};
}

}  // namespace tutti::runtime
