#include "fault/call_status.hpp"

#include <fmt/format.h>

namespace tutti::runtime {
namespace {

/// Every group may be asking at once, so a reply cannot look at them all.
constexpr int most_groups_searched = 64;

bool awaits_agreement(const Operation& operation, std::uint64_t key) noexcept {
  return operation.call.key == key && !is_point_to_point(operation.call.signature.kind) && !operation.is_agreed();
}

const Operation* find_call(const GroupState& group, const StatusRequest& request, bool is_by_number) noexcept {
  std::int64_t place = 0;
  for (const Operation& operation : group.pending) {
    if (is_by_number ? operation.call.key == request.key && operation.number == request.number
                     : awaits_agreement(operation, request.key) && place++ == request.position) {
      return &operation;
    }
  }
  return nullptr;
}

}  // namespace

std::string describe_activity(const GroupLists& groups, const FlightRecorder& recorder, const TimeSource& time) {
  CallRecord call;
  int groups_left = most_groups_searched;
  for (const GroupState& group : groups.timed) {
    if (--groups_left < 0) break;
    if (group.pending.empty() || group.pending.back().began < call.began) continue;
    call.describe(group.label, group.pending.back().summary());
  }
  const bool is_pending = call.group != nullptr;
  if (const CallRecord* latest = recorder.latest(); !is_pending && latest != nullptr) call = *latest;
  if (call.group == nullptr) return "has no call on record";
  const double age = seconds_in(TimeSource::Scale(time).age_of(is_pending ? call.began : call.ended));
  const std::string what =
      fmt::format("{} at {} in '{}'", describe(call.signature), text_of(call.site), call.group->name);
  if (is_pending) return fmt::format("has been in {} for {:.3f} s", what, age);
  return fmt::format("last {} {}, {:.3f} s ago", call.error == errc() ? "finished" : "failed", what, age);
}

StatusRequest StatusRequest::about(const Operation& operation, const GroupState& group, std::uint64_t id) {
  StatusRequest request{.id = id, .key = operation.call.key, .number = operation.number, .position = unnumbered};
  if (request.key == 0 || !awaits_agreement(operation, request.key)) return request;
  request.position = 0;
  for (const Operation& earlier : group.pending) {
    if (&earlier == &operation) break;
    request.position += awaits_agreement(earlier, request.key) ? 1 : 0;
  }
  return request;
}

StatusReply StatusReply::to(const StatusRequest& request, const GroupState* group) {
  StatusReply reply;
  reply.request = request;
  if (group == nullptr) return reply;
  const std::int64_t made = group->calls_made(request.key);
  const bool is_by_number = request.number != unnumbered && made != unnumbered;
  const Operation* operation = find_call(*group, request, is_by_number);
  reply.has_made_call = operation != nullptr || (is_by_number && request.number < made);
  if (operation == nullptr) return reply;
  reply.is_pending = is_by_number;
  reply.lacks_input = operation->is_waiting_for_input();
  reply.signature = operation->call.signature;
  reply.site = text_of(operation->site);
  if (operation->transfer == nullptr || !operation->transfer->is_sparse) return reply;
  for (const native::PeerState& link : operation->transfer->links) {
    if (link.is_open) reply.heard_from.push_back(link.rank);
  }
  return reply;
}

void StatusReply::write(ByteWriter& writer) const {
  writer.value(request).flag(has_made_call).prose(activity);
  writer.flag(is_pending).flag(lacks_input).value(signature).prose(site).values(heard_from);
}

StatusReply StatusReply::read(ByteReader& reader) {
  return {.request = reader.value<StatusRequest>(),
          .has_made_call = reader.flag(),
          .activity = std::string(reader.text()),
          .is_pending = reader.flag(),
          .lacks_input = reader.flag(),
          .signature = reader.value<Signature>(),
          .site = std::string(reader.text()),
          .heard_from = reader.values<int>()};
}

}  // namespace tutti::runtime
