#include "fault/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// A message tells of no more ranks, or variants, than this one by one.
constexpr std::size_t most_told = 8;

std::vector<int> others_where(const Membership& group, const auto& holds) {
  std::vector<int> ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank != group.rank && holds(rank)) ranks.push_back(rank);
  }
  return ranks;
}

/// A rank has made a collective if it says so, or if its first frame has reached anyone who replies.
std::vector<int> find_absent(const Operation& operation, const Membership& group, const StatusReplies& replies) {
  if (operation.is_agreed()) return {};
  if (!operation.transfer->is_sparse) {
    std::vector<int> absent = native::find_stragglers(*operation.transfer);
    if (replies.empty()) return absent;
    std::erase_if(absent, [&](int rank) { return replies[rank] && replies[rank]->has_made_call; });
    return absent;
  }
  std::vector<bool> is_heard(group.size());
  for (const native::PeerState& link : operation.transfer->links) is_heard[link.rank] = link.is_open;
  for (const std::optional<StatusReply>& reply : replies) {
    for (const int rank : reply ? reply->heard_from : std::vector<int>()) {
      if (rank >= 0 && rank < group.size()) is_heard[rank] = true;
    }
  }
  return others_where(group,
                      [&](int rank) { return !is_heard[rank] && !(replies[rank] && replies[rank]->has_made_call); });
}

StallCause stall_cause_of(const Operation& operation, const Membership& group, const StatusReplies& replies) {
  if (std::vector<int> absent = find_absent(operation, group, replies); !absent.empty()) {
    return {absent, name_ranks(absent) + " never made the matching call"};
  }
  if (std::optional<StallCause> own = operation.runner->stall_cause()) return *std::move(own);
  if (operation.is_waiting_for_input()) return {{group.rank}, "its input never became ready"};
  if (operation.runner->can_withdraw(operation)) return {{}, "no rank sent to it"};
  std::vector<int> ranks;
  if (!replies.empty() && !is_point_to_point(operation.call.signature.kind)) {
    ranks = others_where(group, [&](int rank) { return replies[rank] && replies[rank]->lacks_input; });
    if (!ranks.empty()) return {ranks, "the input never became ready on " + name_ranks(ranks)};
    ranks = others_where(group, [&](int rank) { return !replies[rank] && !group.has_left(rank); });
  }
  if (ranks.empty() && operation.transfer != nullptr) ranks = native::find_stragglers(*operation.transfer);
  std::erase(ranks, group.rank);
  if (ranks.empty()) return {{}, "every rank made the call, but it did not finish"};
  return {ranks, name_ranks(ranks) + " did not finish it"};
}

/// What a member is doing, as the end of a sentence. Empty if nothing is known.
std::string state_of(int rank, const Membership& group, const Findings& findings) {
  const bool was_asked = !findings.replies.empty();
  if (was_asked && group.has_left(rank)) return std::string(native::describe(group, rank));
  if (was_asked && findings.replies[rank]) return findings.replies[rank]->activity;
  const Duration silence = findings.silence_of(rank);
  if (silence == Duration::zero()) return was_asked ? "does not answer, so is frozen or cut off" : "";
  return fmt::format("does not answer, so is frozen or cut off: it has been silent for {:.1f} s", seconds_in(silence));
}

/// The ranks that made one form of a call.
struct CallVariant {
  Signature signature;
  std::string site;
  std::vector<int> ranks;
};

/// The variants of a call, that of the most ranks first.
std::vector<CallVariant> variants_of(const StatusReplies& replies) {
  std::vector<CallVariant> variants;
  for (int rank = 0; rank < std::ssize(replies); ++rank) {
    const std::optional<StatusReply>& reply = replies[rank];
    if (!reply || !reply->is_pending) continue;
    const auto same = std::ranges::find(variants, reply->signature, &CallVariant::signature);
    CallVariant& variant =
        same != variants.end() ? *same : variants.emplace_back(CallVariant{reply->signature, reply->site, {}});
    variant.ranks.push_back(rank);
  }
  std::ranges::sort(variants, {}, [](const CallVariant& variant) {
    return std::pair(-std::ssize(variant.ranks), variant.ranks.front());
  });
  return variants;
}

}  // namespace

StallCause find_stall_cause(const Operation& operation, const Membership& group, const Findings& findings) {
  StallCause stall = stall_cause_of(operation, group, findings.replies);
  for (const int rank : std::span(stall.ranks).first(std::min(stall.ranks.size(), most_told))) {
    if (rank == group.rank || group.states.empty()) continue;
    const std::string state = state_of(rank, group, findings);
    if (!state.empty()) stall.text += fmt::format("; rank {} {}", rank, state);
  }
  return stall;
}

std::string name_of(const Operation& operation) {
  const char* key_name = is_point_to_point(operation.call.signature.kind) ? "tag" : "key";
  std::string key = operation.call.key == 0 ? "" : fmt::format(" with {} {}", key_name, operation.call.key);
  if (operation.call.takes_any_tag) key = " with any tag";
  return fmt::format("{}{} at {}", describe(operation.call.signature), key, text_of(operation.site));
}

Error timeout_error(const Operation& operation, const Membership& group, const Findings& findings,
                    bool ends_with_scope) {
  const auto [ranks, cause] = find_stall_cause(operation, group, findings);
  return {errc::timeout,
          fmt::format("{} timed out on rank {} after {}{:g} s: {}", name_of(operation), group.rank,
                      ends_with_scope ? "the scope's " : "", seconds_in(operation.timeout.value_or(Duration())), cause),
          ranks};
}

Error mismatch_error(const Operation& operation, const Membership& group, const StatusReplies& replies,
                     const Error& found) {
  StatusReplies all = replies;
  all[group.rank] = StatusReply();
  all[group.rank]->is_pending = true;
  all[group.rank]->signature = operation.call.signature;
  all[group.rank]->site = text_of(operation.site);
  const auto is_known = [&](int rank) { return all[rank] && all[rank]->is_pending; };
  const std::vector<CallVariant> variants = variants_of(all);
  std::string message;
  if (variants.size() < 2 || !std::ranges::all_of(found.ranks(), is_known)) {
    for (const int rank : found.ranks()) {
      if (is_known(rank)) message += fmt::format("; rank {} called at {}", rank, all[rank]->site);
    }
    return {errc::mismatch, found.message() + message, found.ranks()};
  }
  // Only a majority of the whole group is taken to be right.
  const bool has_majority = std::ssize(variants.front().ranks) * 2 > group.size();
  std::vector<int> culprits;
  for (std::size_t index = 0; index < variants.size(); ++index) {
    const CallVariant& variant = variants[index];
    if (index > 0 || !has_majority) culprits.insert(culprits.end(), variant.ranks.begin(), variant.ranks.end());
    if (index >= most_told) continue;
    const char* joint = index == 0 ? "" : (index == 1 ? ", but " : ", and ");
    message += fmt::format("{}{} called {} at {}", joint, name_ranks(variant.ranks), describe(variant.signature),
                           variant.site);
  }
  const std::vector<int> unknown = others_where(group, [&](int rank) { return !is_known(rank); });
  if (!unknown.empty()) message += fmt::format("; {} had yet to call", name_ranks(unknown));
  const std::string_view field = first_difference(variants[0].signature, variants[1].signature);
  return {errc::mismatch, fmt::format("the ranks disagree on the {}: {}", field, message), culprits};
}

}  // namespace tutti::runtime
