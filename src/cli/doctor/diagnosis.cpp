#include "cli/doctor/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace tutti::cli {
namespace {

/// The version of the JSON report. It rises when a field changes its meaning or goes, and not for a new field.
constexpr int diagnosis_format_version = 1;

using Json = nlohmann::ordered_json;

Json json_of(const RankDiagnosis& rank) {
  Json json{{"rank", rank.rank}, {"findings", Json::object()}, {"peers", Json::array()}};
  for (const auto& [topic, value, reason] : rank.findings) {
    json["findings"][topic] = {{"value", value}, {"reason", reason}};
  }
  for (const auto& [peer, transport, wrong_bytes] : rank.peer_checks) {
    json["peers"].push_back({{"rank", peer}, {"transport", name_of(transport)}, {"wrong_bytes", wrong_bytes}});
  }
  return json;
}

std::string line_of(std::string_view topic, std::string_view text) { return fmt::format("{:15}{}\n", topic, text); }

/// A line for each different thing that the ranks found about `topic`.
std::string lines_about(const std::string& topic, const std::vector<RankDiagnosis>& ranks) {
  std::vector<std::pair<Finding, std::vector<int>>> kinds;
  for (const RankDiagnosis& rank : ranks) {
    const auto finding = std::ranges::find(rank.findings, topic, &Finding::topic);
    if (finding == rank.findings.end()) continue;
    auto kind = std::ranges::find_if(kinds, [&](const auto& known) { return known.first == *finding; });
    if (kind == kinds.end()) kind = kinds.insert(kind, {*finding, {}});
    kind->second.push_back(rank.rank);
  }
  std::string text;
  for (const auto& [finding, finders] : kinds) {
    const std::string who = kinds.size() > 1 ? fmt::format("on {}: ", name_ranks(finders)) : "";
    const std::string why = finding.reason.empty() ? "" : fmt::format(" ({})", finding.reason);
    text += line_of(text.empty() ? topic : "", fmt::format("{}{}{}", who, finding.value, why));
  }
  return text;
}

std::string lines_about_peer_checks(const std::vector<RankDiagnosis>& ranks) {
  std::map<Transport, int> intact;
  std::size_t total = 0;
  for (const RankDiagnosis& rank : ranks) {
    total += rank.peer_checks.size();
    for (const PeerCheck& check : rank.peer_checks) intact[check.transport] += check.wrong_bytes == 0 ? 1 : 0;
  }
  std::string text;
  for (const auto& [transport, count] : intact) {
    text += line_of(text.empty() ? "pairs" : "", fmt::format("{} of {} messages of {} KiB came intact by {}", count,
                                                             total, exchanged_bytes >> 10, name_of(transport)));
  }
  return text;
}

}  // namespace

std::vector<std::string> Diagnosis::problems() const {
  std::vector<std::string> all;
  for (const RankDiagnosis& rank : ranks) {
    for (const auto& [peer, transport, wrong_bytes] : rank.peer_checks) {
      if (wrong_bytes == 0) continue;
      all.push_back(fmt::format("{} bytes from rank {} to rank {} were wrong", wrong_bytes, peer, rank.rank));
    }
  }
  if (!error.empty()) all.push_back(error);
  return all;
}

std::string Diagnosis::text() const {
  std::string text;
  for (const Finding& finding : ranks.front().findings) text += lines_about(finding.topic, ranks);
  return text + lines_about_peer_checks(ranks) + (has_reduced ? line_of("all_reduce", "right") : "");
}

std::string Diagnosis::json() const {
  Json json{{"format_version", diagnosis_format_version}, {"problems", problems()}, {"has_reduced", has_reduced}};
  for (const RankDiagnosis& rank : ranks) json["ranks"].push_back(json_of(rank));
  // A setting may hold bytes that are not UTF-8.
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

}  // namespace tutti::cli
