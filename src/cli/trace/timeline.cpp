#include "cli/trace/timeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

namespace tutti::cli::trace {
namespace {

/// Gives each call the first row of the timeline that is free, since the slices of one row must nest and calls need
/// not.
class Rows {
 public:
  /// Returns the row for `call`. Calls must come in the order in which they began.
  int place(const Call& call) {
    while (!busy_.empty() && busy_.begin()->first <= call.began_us) free_.insert(busy_.extract(busy_.begin()).mapped());
    const int row = free_.empty() ? count() : free_.extract(free_.begin()).value();
    busy_.emplace(call.ended_us, row);
    return row;
  }

  [[nodiscard]] int count() const noexcept { return static_cast<int>(busy_.size() + free_.size()); }

 private:
  std::multimap<std::int64_t, int> busy_;  // By when they come free.
  std::set<int> free_;
};

nlohmann::ordered_json details_of(const Call& call, const Dump& dump) {
  nlohmann::ordered_json details{
      {"call", call.text}, {"group", dump.groups.at(call.group).name}, {"site", call.site}, {"state", call.state}};
  call.is_message() ? details["tag"] = call.tag : details["key"] = call.key;
  if (call.peer) details["peer"] = *call.peer;
  if (call.number) details["number"] = *call.number;
  if (!call.error.empty()) details["error"] = call.error;
  return details;
}

}  // namespace

void write_timeline(const TraceSet& traces, const std::filesystem::path& path) {
  std::int64_t start_us = std::numeric_limits<std::int64_t>::max();
  for (const auto& [rank, dump] : traces.dumps) {
    for (const Call& call : dump.calls) start_us = std::min(start_us, call.began_us);
  }
  std::ofstream file(path, std::ios::binary);
  const char* separator = "\n";
  const auto emit = [&](const nlohmann::ordered_json& event) { file << std::exchange(separator, ",\n") << event; };
  file << R"({"traceEvents":[)";
  // Viewers take process 0 for the idle one, and expect no two processes to have a thread of the same number.
  int next_id = 1;
  for (const auto& [rank, dump] : traces.dumps) {
    const int process = next_id++;
    const auto name = [&](const char* what, int thread, const std::string& title) {
      emit({{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", {{"name", title}}}});
    };
    name("process_name", process, fmt::format("rank {}", rank));
    std::multimap<std::int64_t, const Call*> by_start;
    for (const Call& call : dump.calls) by_start.emplace(call.began_us, &call);
    Rows rows;
    for (const auto& [began_us, call] : by_start) {
      const std::string title = call->is_done() ? call->kind : fmt::format("{} ({})", call->kind, call->state);
      emit({{"ph", "X"},
            {"name", title},
            {"pid", process},
            {"tid", next_id + rows.place(*call)},
            {"ts", began_us - start_us},
            {"dur", call->ended_us - began_us},
            {"args", details_of(*call, dump)}});
    }
    for (int row = 0; row < rows.count(); ++row) name("thread_name", next_id++, "calls");
  }
  file << "\n]}\n";
  file.close();
  if (file.fail()) throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

}  // namespace tutti::cli::trace
