#include "cli/trace/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace tutti::cli::trace {
namespace {

constexpr int report_version = 1;
/// The most findings, variants or absent ranks that the text report lists one by one.
constexpr std::size_t most_listed = 5;

template <class Items>
auto first_few(const Items& items) {
  return std::span(items).first(std::min(items.size(), most_listed));
}

std::string and_more(std::size_t count, std::string_view what) {
  return count > most_listed ? fmt::format("  and {} more {}, which --json lists\n", count - most_listed, what) : "";
}

std::vector<int> ranks_without_dump(const TraceSet& traces) {
  std::vector<int> ranks;
  for (int rank = 0; rank < traces.world_size; ++rank) {
    if (!traces.dumps.contains(rank)) ranks.push_back(rank);
  }
  return ranks;
}

std::string text_of(const Call& call) {
  if (!call.is_message()) return fmt::format("{} at {}", call.text, call.site);
  return fmt::format("{} {} {} with tag {} at {}", call.text, call.kind == "send" ? "to" : "from",
                     call.peer ? fmt::format("rank {}", *call.peer) : "any rank", call.tag, call.site);
}

/// What a rank was doing in place of the finding's call.
std::string activity_of(const Dump& dump, const Finding& finding) {
  if (!finding.variants.empty() && dump.time_us < finding.time_us) return "its dump is older than the call";
  if (dump.calls.empty()) return dump.is_whole ? "it had made no call" : "its dump has no calls";
  const Call& call = dump.calls[dump.newest_pending.value_or(dump.calls.size() - 1)];
  const char* verb = call.is_pending() ? "was waiting in" : (call.is_done() ? "last finished" : "last failed");
  return fmt::format("it {} {} in '{}'", verb, text_of(call), dump.groups.at(call.group).name);
}

std::string summary_of(const Finding& finding) {
  std::string place = fmt::format("group '{}'", finding.group->name);
  if (!finding.variants.empty()) {
    const Call& call = *finding.variants.front().call;
    const std::string which = call.is_message() ? "a message" : fmt::format("a call with key {}", call.key);
    place = fmt::format("{} of {}", call.number ? fmt::format("call {}", *call.number) : which, place);
  }
  const std::string who = finding.culprits.empty() ? "some rank" : name_ranks(finding.culprits);
  switch (finding.kind) {
    case Finding::Kind::mismatch: return fmt::format("{} diverged at {}", who, place);
    case Finding::Kind::absent: return fmt::format("{} never entered {}", who, place);
    case Finding::Kind::no_dump: return fmt::format("{} left no dump, and {} stopped", who, place);
    case Finding::Kind::unanswered:
      return fmt::format("{} never answered {}", finding.culprits.empty() ? "the other ranks" : who, place);
    case Finding::Kind::failed:
      return fmt::format("{} failed{}", place, finding.culprits.empty() ? "" : " because of " + who);
    case Finding::Kind::unfinished: break;
  }
  return fmt::format("{} did not finish, and the dumps blame no rank", place);
}

const char* name_of(Finding::Kind kind) {
  return std::array{"mismatch", "absent", "no_dump", "failed", "unfinished", "unanswered"}.at(static_cast<int>(kind));
}

std::string text_of(const Finding& finding, const TraceSet& traces) {
  std::string text = summary_of(finding) + ":\n";
  for (const CallVariant& variant : first_few(finding.variants)) {
    const Call& first = *finding.variants.front().call;
    const bool looks_alike = variant.call != &first && variant.call->text == first.text;
    text += fmt::format("  {} called {}{}\n", name_ranks(variant.ranks), text_of(*variant.call),
                        looks_alike ? ", with another shape, splits, number of tensors or backend" : "");
  }
  text += and_more(finding.variants.size(), "forms of the call");
  for (const int rank : first_few(finding.absent)) {
    text += fmt::format("  rank {} had not called: {}\n", rank, activity_of(traces.dumps.at(rank), finding));
  }
  text += and_more(finding.absent.size(), "ranks that had not called");
  if (!finding.without_dump.empty()) {
    text += fmt::format("  there is no dump of {}\n", name_ranks(finding.without_dump));
  }
  if (finding.error != nullptr) {
    const std::vector<int>& members = finding.group->ranks;
    const bool has_own_numbers = !std::ranges::is_sorted(members) || members.back() >= std::ssize(members);
    text += fmt::format("  the error{} was {}: {}\n", has_own_numbers ? ", in the group's own ranks," : "",
                        finding.error->code, finding.error->message);
  } else if (!finding.variants.empty() && !finding.variants.front().call->error.empty()) {
    text += fmt::format("  the error was {}\n", finding.variants.front().call->error);
  }
  return text;
}

nlohmann::ordered_json json_of(const Finding& finding, const TraceSet& traces) {
  using Json = nlohmann::ordered_json;
  Json result{{"kind", name_of(finding.kind)},
              {"summary", summary_of(finding)},
              {"culprits", finding.culprits},
              {"group", finding.group->name},
              {"members", finding.group->ranks}};
  if (!finding.variants.empty()) {
    const Call& call = *finding.variants.front().call;
    call.is_message() ? result["tag"] = call.tag : result["key"] = call.key;
    if (call.number) result["number"] = *call.number;
  }
  result["sides"] = result["absent"] = Json::array();
  for (const auto& [ranks, call] : finding.variants) {
    result["sides"].push_back({{"ranks", ranks}, {"call", call->text}, {"site", call->site}});
  }
  for (const int rank : finding.absent) {
    result["absent"].push_back({{"rank", rank}, {"activity", activity_of(traces.dumps.at(rank), finding)}});
  }
  result["without_dump"] = finding.without_dump;
  if (finding.error != nullptr) result["error"] = {{"code", finding.error->code}, {"message", finding.error->message}};
  return result;
}

}  // namespace

std::string report_as_text(const TraceSet& traces, std::span<const Finding> findings) {
  const std::vector<int> missing = ranks_without_dump(traces);
  std::string text = fmt::format("world {}: dumps of {} of {} ranks{}\n", traces.world, traces.dumps.size(),
                                 traces.world_size, missing.empty() ? "" : ", and none of " + name_ranks(missing));
  for (const std::string& note : traces.notes) text += fmt::format("  {}\n", note);
  if (findings.empty()) text += "\nno divergence in these dumps\n";
  for (const Finding& finding : first_few(findings)) text += fmt::format("\n{}", text_of(finding, traces));
  return text + and_more(findings.size(), "findings");
}

std::string report_as_json(const TraceSet& traces, std::span<const Finding> findings) {
  using Json = nlohmann::ordered_json;
  Json report{{"format_version", report_version},           {"world", traces.world}, {"world_size", traces.world_size},
              {"without_dump", ranks_without_dump(traces)}, {"notes", traces.notes}, {"findings", Json::array()}};
  for (const Finding& finding : findings) report["findings"].push_back(json_of(finding, traces));
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti::cli::trace
