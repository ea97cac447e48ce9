#include "world/control_handlers.hpp"

#include <algorithm>
#include <deque>

namespace tutti::runtime {
namespace {

/// A progress pass is far shorter than this, unless it is stuck in a custom reduction.
constexpr Duration wait_for_lock = std::chrono::milliseconds(100);

/// Control messages wait for a rank's next call while it has none pending, but not once there are this many.
constexpr std::size_t most_waiting_messages = 256;

/// The questions that this rank has just answered for all to hear. Every member may ask the same at the same deadline.
class RecentQuestions {
 public:
  /// Returns whether this one is new.
  bool add(std::uint64_t context, const StatusRequest& request, Instant now) {
    while (!asked_.empty() && asked_.front().when + shared_reply_interval <= now) asked_.pop_front();
    const auto is_same = [&](const Asked& one) {
      return one.context == context && one.request.has_subject_of(request);
    };
    if (std::ranges::any_of(asked_, is_same)) return false;
    if (asked_.size() == most_remembered) asked_.pop_front();
    asked_.push_back({.context = context, .request = request, .when = now});
    return true;
  }

 private:
  static constexpr std::size_t most_remembered = 64;

  struct Asked {
    std::uint64_t context;
    StatusRequest request;
    Instant when;
  };
  std::deque<Asked> asked_;
};

/// What the control thread remembers between messages.
struct Memory {
  RecentQuestions questions;
  Instant waits_again_at{};  // It does not wait for the lock before then, or it would send no heartbeats.
};

/// The rank at fault is often one that is not making progress. So the control thread itself replies to a status
/// request, and writes the trace of a failure. Returns whether nothing is left for the world to do with the message.
bool act_at_once(WorldServices& world, const GroupTable& groups, control::ControlPlane& control, Memory& memory,
                 int peer, const std::string& message) {
  ByteReader reader(message);
  const auto kind = reader.value<ControlMessage>();
  const auto context = reader.value<std::uint64_t>();
  const bool is_request = kind == ControlMessage::status_request;
  if (!is_request && (kind != ControlMessage::abort || world.tracer.folder().empty())) return false;
  Scheduler& scheduler = world.scheduler;
  const auto request = is_request ? reader.value<StatusRequest>() : StatusRequest();
  if (is_request && control.is_relayed() && !memory.questions.add(context, request, scheduler.time().now()))
    return true;

  std::shared_ptr<void> trace;  // It is written once the lock is released.
  const bool waits = scheduler.time().now() >= memory.waits_again_at;
  const std::unique_lock lock = scheduler.borrow_lock(waits ? wait_for_lock : Duration::zero());
  if (!lock && waits) memory.waits_again_at = scheduler.time().now() + (10 * wait_for_lock);
  if (!lock || scheduler.is_stopped() || scheduler.has_left_world()) return is_request;
  if (is_request) {
    StatusReply reply = StatusReply::to(request, groups.find_open(context));
    reply.activity = describe_activity(world.groups, world.telemetry.recorder, scheduler.time());
    ByteWriter written = begin_message(ControlMessage::status_reply, context);
    reply.write(written);
    control.is_relayed() ? control.broadcast_to_all(written.bytes()) : control.send(peer, written.bytes());
  } else {
    trace = world.tracer.on_failure(context, read_error(reader));
  }
  return is_request;
}

}  // namespace

control::Handlers make_control_handlers(WorldServices& world, GroupTable& groups, control::ControlPlane& control) {
  const std::shared_ptr<PostQueue> queue = world.scheduler.queue();
  const auto on_message = [&world, &groups, &control, queue, memory = Memory()](int peer,
                                                                                std::string&& message) mutable {
    try {
      if (act_at_once(world, groups, control, memory, peer, message)) return;
    } catch (const Error&) {  // The table deals with a message that cannot be read.
    }
    const std::size_t waiting =
        queue->post([&groups, peer, text = std::move(message)] { groups.on_message(peer, text); });
    if (waiting % most_waiting_messages == 0) world.scheduler.catch_up_on_loop();
  };
  const auto on_peer_down = [&groups, queue](int peer, control::PeerFailure failure) {
    queue->post([&groups, peer, failure] { groups.on_peer_down(peer, failure); });
  };
  const auto on_warning = [&world, queue](const std::string& text) {
    queue->post([&world, text] { world.telemetry.log(LogLevel::warning, "", text); });
    world.scheduler.catch_up_on_loop();
  };
  const auto on_reconnected = [&world, queue] {
    queue->post([&world] {
      Scheduler& scheduler = world.scheduler;
      if (!world.healing && scheduler.open_groups() > 0 && !scheduler.has_left_world())
        world.healing.emplace(scheduler);
    });
    world.scheduler.catch_up_on_loop();
  };
  const auto on_cannot_connect = [&world, queue](const Error& cause) {
    queue->post([&world, cause] {
      if (!world.scheduler.has_left_world()) world.data->protocol.fail_unconnected(cause);
    });
  };
  return {.on_message = on_message,
          .on_peer_down = on_peer_down,
          .on_warning = on_warning,
          .on_reconnected = on_reconnected,
          .on_cannot_connect = on_cannot_connect,
          .on_out_of_memory = [queue] { queue->post_out_of_memory(); }};
}

}  // namespace tutti::runtime
