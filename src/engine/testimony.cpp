#include "engine/testimony.hpp"

#include <fmt/format.h>

#include "engine/communicator.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// Every group may be asking at once, so an answer cannot look at them all.
constexpr int most_groups_searched = 64;

bool awaits_agreement(const Operation& operation, std::uint64_t key) noexcept {
  return operation.call.key == key && !is_point_to_point(operation.call.signature.kind) && !operation.is_agreed();
}

const Operation* find_call(const Communicator& group, const Question& question, bool is_by_number) noexcept {
  std::int64_t place = 0;
  for (const Operation& operation : group.pending()) {
    if (is_by_number ? operation.call.key == question.key && operation.number == question.number
                     : awaits_agreement(operation, question.key) && place++ == question.position) {
      return &operation;
    }
  }
  return nullptr;
}

/// The call that it began last of those that are pending, or else the one that ended last.
std::string activity_of(Engine& engine) {
  CallRecord call;
  int groups_left = most_groups_searched;
  for (const Communicator& group : engine.directory().timed()) {
    if (--groups_left < 0) break;
    if (group.pending().empty() || group.pending().back().began < call.began) continue;
    group.describe(group.pending().back(), call);
  }
  const bool is_pending = call.group != nullptr;
  if (const CallRecord* latest = engine.monitor().recorder.latest(); !is_pending && latest != nullptr) call = *latest;
  if (call.group == nullptr) return "has no call on record";
  const double age = seconds_in(TimeSource::Scale(engine.time()).age_of(is_pending ? call.began : call.ended));
  const std::string what =
      fmt::format("{} at {} in '{}'", describe(call.signature), text_of(call.site), call.group->name);
  if (is_pending) return fmt::format("has been in {} for {:.3f} s", what, age);
  return fmt::format("last {} {}, {:.3f} s ago", call.error == errc() ? "finished" : "failed", what, age);
}

}  // namespace

std::string text_of(const CallSite& site) { return fmt::format("{}:{}", site.file, site.line); }

Question Question::about(const Operation& operation, const Communicator& group, std::uint64_t id) {
  Question question{.id = id, .key = operation.call.key, .number = operation.number, .position = unnumbered};
  if (question.key == 0 || !awaits_agreement(operation, question.key)) return question;
  question.position = 0;
  for (const Operation& earlier : group.pending()) {
    if (&earlier == &operation) break;
    question.position += awaits_agreement(earlier, question.key) ? 1 : 0;
  }
  return question;
}

Answer Answer::to(const Question& question, std::uint64_t context, Engine& engine) {
  Answer answer;
  answer.id = question.id;
  answer.activity = activity_of(engine);
  const Communicator* group = engine.directory().find_open(context);
  if (group == nullptr) return answer;
  const std::int64_t made = group->calls_made(question.key);
  const bool is_by_number = question.number != unnumbered && made != unnumbered;
  const Operation* operation = find_call(*group, question, is_by_number);
  answer.has_made_it = operation != nullptr || (is_by_number && question.number < made);
  if (operation == nullptr) return answer;
  answer.is_pending = is_by_number;
  answer.lacks_input = operation->is_waiting_for_input();
  answer.signature = operation->call.signature;
  answer.site = text_of(operation->site);
  if (operation->transfer == nullptr || !operation->transfer->is_sparse) return answer;
  for (const native::PeerState& link : operation->transfer->links) {
    if (link.is_open) answer.heard_from.push_back(link.rank);
  }
  return answer;
}

void Answer::write(ByteWriter& writer) const {
  writer.value(id).flag(has_made_it).prose(activity);
  writer.flag(is_pending).flag(lacks_input).value(signature).prose(site).values(heard_from);
}

Answer Answer::read(ByteReader& reader) {
  return {.id = reader.value<std::uint64_t>(),
          .has_made_it = reader.flag(),
          .activity = std::string(reader.text()),
          .is_pending = reader.flag(),
          .lacks_input = reader.flag(),
          .signature = reader.value<Signature>(),
          .site = std::string(reader.text()),
          .heard_from = reader.values<int>()};
}

}  // namespace tutti::runtime
