#include "cli/trace/diagnosis.hpp"

#include <algorithm>
#include <set>
#include <string_view>
#include <tuple>

namespace tutti::cli::trace {
namespace {

using Kind = Finding::Kind;

/// One rank's collectives in a group and a key, by their place in the order that all ranks share.
struct CallSequence {
  std::map<std::int64_t, const Call*> calls;
  std::optional<std::int64_t> made;  ///< How many calls the rank has made. Empty if the dump does not tell.
};

/// The pending sends and receives of a group, by what a counterpart knows of them.
class PendingMessages {
 public:
  void add(int rank, const Call& call) {
    for (const int caller : {rank, any_rank})
      keys_.emplace(is_send(call), call.tag, caller, call.peer.value_or(any_rank));
  }

  /// Whether a pending call could match the one that `rank` made.
  [[nodiscard]] bool has_counterpart(int rank, const Call& call) const {
    const auto is_pending_with = [&](int peer) {
      return keys_.contains({!is_send(call), call.tag, call.peer.value_or(any_rank), peer});
    };
    return is_pending_with(rank) || is_pending_with(any_rank);
  }

 private:
  static constexpr int any_rank = -1;

  static bool is_send(const Call& call) noexcept { return call.kind == "send"; }

  /// Each key is: whether the call is a send, its tag, its caller and its peer. Each call is also listed with
  /// `any_rank` as its caller.
  std::set<std::tuple<bool, std::int64_t, int, int>> keys_;
};

class GroupAnalysis {
 public:
  GroupAnalysis(const TraceSet& traces, std::string id, const GroupRecord& group) : id_(std::move(id)) {
    common_.group = &group;
    for (const int rank : std::set(group.ranks.begin(), group.ranks.end())) {
      const auto found = traces.dumps.find(rank);
      if (found == traces.dumps.end()) {
        common_.without_dump.push_back(rank);
      } else {
        add(found->second);
      }
    }
  }

  void add_findings(std::vector<Finding>& findings) const {
    const std::size_t before = findings.size();
    for (const auto& [key, calls] : collectives_) {
      if (std::optional<Finding> finding = examine_sequence(key, calls)) findings.push_back(std::move(*finding));
    }
    if (findings.size() > before) return;
    if (std::optional<Finding> finding = examine_messages()) {
      findings.push_back(std::move(*finding));
    } else if (common_.error != nullptr) {
      findings.push_back(common_);
      classify(findings.back());
    }
  }

 private:
  using CallsByRank = std::map<int, std::vector<const Call*>>;

  void add(const Dump& dump) {
    dumps_.push_back(&dump);
    are_whole_ &= dump.is_whole;
    const auto record = dump.groups.find(id_);
    if (record == dump.groups.end()) return;
    if (record->second.error && (common_.error == nullptr || dump.time_us < common_.time_us)) {
      common_.error = &*record->second.error;
      common_.time_us = dump.time_us;
    }
    for (const std::size_t place : record->second.calls) {
      const Call& call = dump.calls[place];
      if (!call.is_message()) {
        collectives_[call.key][dump.rank].push_back(&call);
      } else if (call.is_pending() || call.error == "mismatch") {  // A receive that timed out may be a routine poll.
        messages_[dump.rank].push_back(&call);
        if (call.is_pending()) pending_messages_.add(dump.rank, call);
      }
    }
  }

  /// The collectives with `key` in `dump`. Calls with other keys than 0 have no number. They are counted from the start
  /// if every dump goes back that far, and otherwise from the oldest that is unfinished.
  [[nodiscard]] CallSequence sequence_of(const Dump& dump, std::uint64_t key, const CallsByRank& calls) const {
    CallSequence sequence;
    if (const auto own = calls.find(dump.rank); own != calls.end()) {
      for (const Call* call : own->second) {
        if (call->number || are_whole_ || !call->is_done()) {
          sequence.calls[call->number.value_or(std::ssize(sequence.calls))] = call;
        }
      }
    }
    if (!sequence.calls.empty()) {
      sequence.made = sequence.calls.rbegin()->first + 1;
    } else if (dump.is_whole || key != 0) {
      sequence.made = 0;
    }
    const auto record = dump.groups.find(id_);
    if (key == 0 && record != dump.groups.end() && record->second.calls_made) sequence.made = record->second.calls_made;
    return sequence;
  }

  [[nodiscard]] std::optional<Finding> examine_sequence(std::uint64_t key, const CallsByRank& calls) const {
    std::map<int, CallSequence> sequences;
    std::set<std::int64_t> unfinished;
    for (const Dump* dump : dumps_) {
      for (const auto& [place, call] : (sequences[dump->rank] = sequence_of(*dump, key, calls)).calls) {
        if (!call->is_done()) unfinished.insert(place);
      }
    }
    for (const std::int64_t place : unfinished) {
      if (std::optional<Finding> finding = examine_call(sequences, place)) return finding;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Finding> examine_call(const std::map<int, CallSequence>& sequences,
                                                    std::int64_t place) const {
    std::vector<int> absent;
    std::map<std::pair<std::string_view, std::string_view>, CallVariant> variants;  // By text and digest.
    bool has_succeeded = false;
    bool has_failed = false;
    for (const auto& [rank, sequence] : sequences) {
      if (sequence.made && *sequence.made <= place) absent.push_back(rank);
      const auto found = sequence.calls.find(place);
      if (found == sequence.calls.end()) continue;
      const Call& call = *found->second;
      has_succeeded |= call.is_done();
      has_failed |= !call.error.empty();
      variants.try_emplace({call.text, call.digest}, CallVariant{{}, &call}).first->second.ranks.push_back(rank);
    }
    // Dumps are not taken at one instant. A call that has succeeded anywhere was made alike by every rank.
    if (has_succeeded && !has_failed) return std::nullopt;
    Finding finding = common_;
    if (!has_succeeded) finding.absent = std::move(absent);
    for (auto& [form, variant] : variants) finding.variants.push_back(std::move(variant));
    std::ranges::sort(finding.variants, {}, [](const CallVariant& variant) {
      return std::pair(-std::ssize(variant.ranks), variant.ranks[0]);
    });
    finding.time_us = finding.variants.front().call->began_us;
    classify(finding);
    return finding;
  }

  [[nodiscard]] std::optional<Finding> examine_messages() const {
    std::optional<CallVariant> oldest;
    for (const auto& [rank, calls] : messages_) {
      const auto is_suspect = [&, own = rank](const Call* call) {
        return !call->is_pending() || !pending_messages_.has_counterpart(own, *call);
      };
      const auto first = std::ranges::find_if(calls, is_suspect);
      if (first != calls.end() && (!oldest || (*first)->began_us < oldest->call->began_us)) oldest = {{rank}, *first};
    }
    if (!oldest) return std::nullopt;
    const Call& call = *oldest->call;
    Finding finding = common_;
    finding.variants = {*oldest};
    finding.time_us = call.began_us;
    finding.kind = call.is_pending() ? Kind::unanswered : Kind::mismatch;
    if (call.peer) finding.culprits = {*call.peer};
    if (call.is_pending() && call.peer && std::ranges::count(finding.without_dump, *call.peer) == 0) {
      finding.absent = finding.culprits;
    } else if (call.is_pending() && call.peer) {
      finding.kind = Kind::no_dump;
    }
    if (has_other_cause(finding)) classify(finding);
    return finding;
  }

  /// Whether there was a failure other than a timeout, which stops ranks that would have come in time.
  static bool has_other_cause(const Finding& finding) {
    if (finding.error != nullptr) return finding.error->code != "timeout";
    return std::ranges::any_of(finding.variants, [](const CallVariant& variant) {
      return !variant.call->error.empty() && variant.call->error != "timeout" && !variant.call->is_message();
    });
  }

  static void classify(Finding& finding) {
    const std::vector<int> named = finding.error != nullptr ? finding.error->ranks : std::vector<int>();
    const bool are_named_silent = std::ranges::includes(finding.without_dump, named);
    if (finding.variants.size() > 1) {
      finding.kind = Kind::mismatch;
      // Only a majority of the whole group is taken to be right.
      const bool has_majority = finding.variants.front().ranks.size() * 2 > finding.group->ranks.size();
      for (const CallVariant& variant : std::span(finding.variants).subspan(has_majority ? 1 : 0)) {
        finding.culprits.insert(finding.culprits.end(), variant.ranks.begin(), variant.ranks.end());
      }
      std::ranges::sort(finding.culprits);
    } else if (!finding.absent.empty() && !has_other_cause(finding)) {
      finding.kind = Kind::absent;
      finding.culprits = finding.absent;
    } else if (!finding.without_dump.empty() && are_named_silent) {
      finding.kind = Kind::no_dump;
      finding.culprits = named.empty() ? finding.without_dump : named;
    } else {
      finding.kind = finding.error != nullptr ? Kind::failed : Kind::unfinished;
      finding.culprits = named;
    }
  }

  std::string id_;
  Finding common_;  // What all the findings of this group share.
  std::vector<const Dump*> dumps_;
  bool are_whole_ = true;
  std::map<std::uint64_t, CallsByRank> collectives_;
  CallsByRank messages_;
  PendingMessages pending_messages_;
};

}  // namespace

std::vector<Finding> diagnose(const TraceSet& traces) {
  std::vector<Finding> findings;
  std::set<std::string> examined;
  for (const auto& [rank, dump] : traces.dumps) {
    for (const auto& [id, group] : dump.groups) {
      if (examined.insert(id).second) GroupAnalysis(traces, id, group).add_findings(findings);
    }
  }
  std::ranges::sort(findings, {}, &Finding::time_us);
  return findings;
}

}  // namespace tutti::cli::trace
