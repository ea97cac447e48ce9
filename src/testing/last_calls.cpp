#include "testing/last_calls.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace tutti::testing {
namespace {

using runtime::CallRecord;

constexpr std::size_t most_calls_shown = 4;

/// As in "recv(i32, 1 elements) from rank 1 with tag 3 at test.cpp:12 in 'world'".
std::string text_of(const CallRecord& call) {
  std::string text = describe(call.signature);
  const bool is_message = is_point_to_point(call.signature.kind);
  if (is_message && call.peer >= 0) {
    text += fmt::format(" {} rank {}", call.signature.kind == CallKind::send ? "to" : "from", call.peer);
  }
  if (call.key != 0) {
    text += is_message ? fmt::format(" with tag {}", static_cast<std::int64_t>(call.key))
                       : fmt::format(" with key {}", call.key);
  }
  return fmt::format("{} at {} in '{}'", text, runtime::text_of(call.site), call.group->name);
}

}  // namespace

LastCalls last_calls_of(runtime::World& world) {
  std::vector<CallRecord> pending = world.trace("a test is stuck").calls;
  std::erase_if(pending, [](const CallRecord& call) { return call.ended != 0; });
  std::ranges::sort(pending, std::greater(), &CallRecord::began);

  LastCalls calls;
  const std::size_t shown = std::min(pending.size(), most_calls_shown);
  for (std::size_t index = 0; index < shown; ++index) {
    calls.pending += (index == 0 ? "" : "\n    and in ") + text_of(pending[index]);
  }
  if (shown < pending.size()) calls.pending += fmt::format("\n    and in {} more", pending.size() - shown);
  if (const CallRecord* latest = world.telemetry().recorder.latest()) calls.finished = text_of(*latest);
  return calls;
}

}  // namespace tutti::testing
