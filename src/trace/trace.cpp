#include "trace/trace.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/descriptor.hpp"
#include "base/path.hpp"
#include "base/raise.hpp"
#include "base/shortage.hpp"

namespace tutti::runtime {
namespace {

using Json = nlohmann::ordered_json;

constexpr int trace_version = 1;

/// Not every reader of JSON keeps all the bits of such a number.
std::string hex(std::uint64_t bits) { return fmt::format("{:016x}", bits); }

std::int64_t microseconds_of(std::chrono::system_clock::time_point time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count();
}

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json json_of_groups(const Trace& trace) {
  std::map<std::uint64_t, Json> groups;
  const auto add = [&](const GroupLabel& label) -> Json& {
    Json& group = groups[label.context];
    if (group.is_null()) {
      group = {
          {"id", hex(label.context)}, {"name", label.name}, {"backend", label.backend}, {"ranks", *label.world_ranks}};
    }
    return group;
  };
  for (const CallRecord& call : trace.calls) add(*call.group);
  for (const auto& [label, calls_made, error] : trace.open_groups) {
    Json& group = add(*label);
    group["calls_made"] = calls_made;
    if (error) {
      group["error"] = {{"code", error->code().message()}, {"ranks", error->ranks()}, {"message", error->message()}};
    }
  }
  Json list = Json::array();
  for (auto& [context, group] : groups) list.push_back(std::move(group));
  return list;
}

Json json_of_call(const CallRecord& call, const Trace& trace) {
  const Signature& signature = call.signature;
  const auto time_of = [&](TimeSource::Tick tick) { return microseconds_of(trace.taken - trace.scale.age_of(tick)); };
  Json json{{"group", hex(call.group->context)}, {"kind", name_of(signature.kind)}, {"call", describe(signature)}};
  if (is_point_to_point(signature.kind)) {
    json["peer"] = call.peer;
    json["tag"] = static_cast<std::int64_t>(call.key);
  } else {
    json["key"] = call.key;
    json["digest"] = hex(signature.digest);
  }
  if (call.number != unnumbered) json["number"] = call.number;
  json["file"] = call.site.file;
  json["line"] = call.site.line;
  json["began_us"] = time_of(call.began);
  if (call.ended != 0) json["ended_us"] = time_of(call.ended);
  json["state"] = call.error != errc() ? "failed" : (call.ended != 0 ? "done" : "pending");
  if (call.error != errc()) json["error"] = make_error_code(call.error).message();
  return json;
}

}  // namespace

std::string valid_utf8(const std::string& text) { return Json::parse(text_of(Json(text))); }

std::string json_of(Trace trace) {
  std::string text = text_of({{"format", "tutti-trace"},
                              {"version", trace_version},
                              {"world", hex(trace.world)},
                              {"rank", trace.rank},
                              {"world_size", trace.world_size},
                              {"reason", trace.reason},
                              {"time_us", microseconds_of(trace.taken)},
                              {"calls_dropped", trace.overwritten},
                              {"groups", json_of_groups(trace)}});
  // The calls come last, newest first and one to a line, so that a file that is cut short loses only the oldest.
  text.back() = ',';
  text += "\"calls\":[";
  std::ranges::sort(trace.calls, {}, [](const CallRecord& call) { return std::pair(call.began, call.number); });
  for (auto call = trace.calls.rbegin(); call != trace.calls.rend(); ++call) {
    text += (call == trace.calls.rbegin() ? "\n" : ",\n") + text_of(json_of_call(*call, trace));
  }
  return text + "\n]}\n";
}

std::string write_trace(Trace trace, const std::string& folder) {
  std::string path = path_in(folder, fmt::format("tutti-{}-rank{}.json", hex(trace.world), trace.rank));
  const std::string builder = fmt::format("{}.{}.tmp", path, ::gettid());
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const std::string json = json_of(std::move(trace));
  if (!error && json.size() > file_size_limit()) error = std::make_error_code(std::errc::file_too_large);
  if (!error) {
    std::ofstream file(builder, std::ios::binary);
    file << json;
    file.close();
    if (file.fail()) error = {errno, std::generic_category()};
  }
  if (!error) std::filesystem::rename(builder, path, error);
  if (!error) return path;
  ::unlink(builder.c_str());
  raise(is_shortage(error.value()) ? errc::exhausted : errc::invalid_argument, "cannot write the trace '{}': {}", path,
        error.message());
}

}  // namespace tutti::runtime
