#include "cli/trace/dump.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/text.hpp"

namespace tutti::cli::trace {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int newest_version = 1;
constexpr std::int64_t most_ranks = 1 << 24;
/// The limit of times and call numbers, so that arithmetic on them cannot overflow.
constexpr std::int64_t largest_number = std::int64_t{1} << 60;

/// Why a file is skipped.
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::int64_t number_below(std::int64_t limit, const json& value, std::string_view what) {
  if (value.is_number_unsigned() && std::cmp_less(value.get<std::uint64_t>(), limit)) return value;
  throw Unreadable(fmt::format("it is damaged: {} is not a whole number from 0 to {}", what, limit - 1));
}

std::int64_t number_at(const json& object, const char* field, std::int64_t limit = largest_number) {
  return number_below(limit, object.at(field), field);
}

GroupRecord read_group(const json& source, const Dump& dump) {
  GroupRecord group;
  group.name = source.at("name");
  for (const json& rank : source.at("ranks")) {
    group.ranks.push_back(static_cast<int>(number_below(dump.world_size, rank, "a member")));
  }
  const std::int64_t size = std::ssize(group.ranks);
  if (source.contains("calls_made")) group.calls_made = number_at(source, "calls_made");
  if (source.contains("error")) {
    const json& error = source.at("error");
    group.error = {.code = error.at("code"), .ranks = {}, .message = error.at("message")};
    for (const int rank : error.at("ranks")) {
      if (rank >= 0 && rank < size) group.error->ranks.push_back(group.ranks[rank]);
    }
    std::ranges::sort(group.error->ranks);
  }
  if (size == 0) group.ranks = {dump.rank};  // A fake world lists no members.
  return group;
}

Call read_call(const json& source, const Dump& dump) {
  Call call;
  call.group = source.at("group");
  const auto group = dump.groups.find(call.group);
  if (group == dump.groups.end()) throw Unreadable("it is damaged: a call is in a group that is not listed");
  call.kind = source.at("kind");
  call.text = source.at("call");
  call.site = fmt::format("{}:{}", source.at("file").get<std::string>(), source.at("line").get<std::int64_t>());
  call.state = source.at("state");
  call.error = source.value("error", "");
  call.began_us = number_at(source, "began_us");
  call.ended_us = std::max(call.began_us, source.contains("ended_us") ? number_at(source, "ended_us") : dump.time_us);
  if (call.is_message()) {
    call.tag = source.at("tag");
    const int peer = source.at("peer");
    if (peer >= 0 && peer < std::ssize(group->second.ranks)) call.peer = group->second.ranks[peer];
  } else {
    call.key = source.at("key");
    call.digest = source.at("digest");
    if (source.contains("number")) call.number = number_at(source, "number");
  }
  return call;
}

/// Lists each group's calls and the newest pending one, so that nothing need search through all the calls.
void index_calls(Dump& dump) {
  for (std::size_t place = 0; place < dump.calls.size(); ++place) {
    dump.groups.at(dump.calls[place].group).calls.push_back(place);
    if (dump.calls[place].is_pending()) dump.newest_pending = place;
  }
}

/// What is left of a file that is cut short: its first line, and each whole line of calls after that.
json salvage(const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  std::getline(lines, line);
  json document = json::parse(line + "]}", nullptr, /*allow_exceptions=*/false);
  if (!document.is_object() || !document["calls"].is_array()) {
    const std::string_view opening = R"({"format":"tutti-trace")";
    if (text.empty()) throw Unreadable("it is empty");
    if (text.starts_with(opening) || opening.starts_with(text)) throw Unreadable("it is cut short before its calls");
    return {};
  }
  while (std::getline(lines, line)) {
    if (line.ends_with(',')) line.pop_back();
    json call = json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!call.is_object()) break;
    document["calls"].push_back(std::move(call));
  }
  return document;
}

Dump read_dump(const fs::path& path, std::vector<std::string>& notes) try {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Unreadable(std::generic_category().message(errno));
  const std::string text = (std::ostringstream() << file.rdbuf()).str();
  json document = json::parse(text, nullptr, /*allow_exceptions=*/false);
  const bool is_cut = document.is_discarded();
  if (is_cut) document = salvage(text);
  if (!document.is_object() || document["format"] != "tutti-trace") throw Unreadable("it is not a Tutti dump");
  if (const std::int64_t version = number_at(document, "version"); version > newest_version) {
    throw std::runtime_error(
        fmt::format("{} has format version {}, but this tutti reads only up to {}: use a newer one", path.string(),
                    version, newest_version));
  }

  Dump dump;
  dump.world = document.at("world");
  dump.world_size = static_cast<int>(number_at(document, "world_size", most_ranks + 1));
  dump.rank = static_cast<int>(number_at(document, "rank", dump.world_size));
  dump.time_us = number_at(document, "time_us");
  dump.is_whole = !is_cut && number_at(document, "calls_dropped") == 0;
  for (const json& group : document.at("groups")) dump.groups[group.at("id")] = read_group(group, dump);
  for (const json& call : document.at("calls")) dump.calls.push_back(read_call(call, dump));
  std::ranges::reverse(dump.calls);
  index_calls(dump);
  if (is_cut) notes.push_back(fmt::format("{} is cut short; calls read: {}", path.string(), dump.calls.size()));
  return dump;
} catch (const json::exception& error) {
  const std::string_view what = error.what();
  throw Unreadable(fmt::format("it is damaged:{}", what.substr(what.find(']') + 1)));
}

std::set<fs::path> files_in(std::span<const fs::path> paths, std::vector<std::string>& notes) {
  std::set<fs::path> files;
  for (const fs::path& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      files.insert(path.lexically_normal());
      continue;
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
      std::error_code ignored;
      if (entry.path().extension() == ".json" && entry.is_regular_file(ignored)) {
        files.insert(entry.path().lexically_normal());
      }
    }
    if (error) notes.push_back(fmt::format("skipped {}: {}", path.string(), error.message()));
  }
  return files;
}

}  // namespace

TraceSet read_traces(std::span<const fs::path> paths) {
  TraceSet traces;
  std::vector<Dump> dumps;
  for (const fs::path& path : files_in(paths, traces.notes)) {
    try {
      dumps.push_back(read_dump(path, traces.notes));
    } catch (const Unreadable& why) {
      traces.notes.push_back(fmt::format("skipped {}: {}", path.string(), why.what()));
    }
  }
  if (dumps.empty()) {
    std::string message = "found no dump to read. A job writes them to TUTTI_TRACE_DIR when a group fails";
    for (const std::string& note : traces.notes) message += "\n  " + note;
    throw std::runtime_error(message);
  }
  std::ranges::sort(dumps, std::greater(), &Dump::time_us);
  traces.world = dumps.front().world;
  traces.world_size = dumps.front().world_size;
  std::set<std::string> older;
  for (Dump& dump : dumps) {
    if (dump.world == traces.world) {
      traces.dumps.try_emplace(dump.rank, std::move(dump));
    } else {
      older.insert(dump.world);
    }
  }
  if (!older.empty()) {
    traces.notes.push_back(
        fmt::format("took the newest of {} worlds, and passed over {}", older.size() + 1, joined(older)));
  }
  return traces;
}

}  // namespace tutti::cli::trace
