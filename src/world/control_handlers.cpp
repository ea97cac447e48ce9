#include "world/control_handlers.hpp"

namespace tutti::runtime {
namespace {

/// A progress pass is far shorter than this, unless it is stuck in a custom reduction.
constexpr Duration wait_for_lock = std::chrono::milliseconds(100);

/// Control messages wait for a rank's next call while it has none pending, but not once there are this many.
constexpr std::size_t most_waiting_messages = 256;

/// The rank at fault is often one that is not making progress. So the control thread itself replies to a status
/// request, and writes the trace of a failure. Returns whether nothing is left for the world to do with the message.
bool act_at_once(WorldServices& world, const GroupTable& groups, control::ControlPlane& control, int peer,
                 const std::string& message) {
  ByteReader reader(message);
  const auto kind = reader.value<ControlMessage>();
  const auto context = reader.value<std::uint64_t>();
  const bool is_request = kind == ControlMessage::status_request;
  if (!is_request && (kind != ControlMessage::abort || world.tracer.folder().empty())) return false;

  std::shared_ptr<void> trace;  // It is written once the lock is released.
  Scheduler& scheduler = world.scheduler;
  const std::unique_lock lock = scheduler.borrow_lock(wait_for_lock);
  if (!lock || scheduler.is_stopped() || scheduler.has_left_world()) return is_request;
  if (is_request) {
    StatusReply reply = StatusReply::to(reader.value<StatusRequest>(), groups.find_open(context));
    reply.activity = describe_activity(world.groups, world.telemetry.recorder, scheduler.time());
    ByteWriter written = begin_message(ControlMessage::status_reply, context);
    reply.write(written);
    control.send(peer, written.bytes());
  } else {
    trace = world.tracer.on_failure(context, read_error(reader));
  }
  return is_request;
}

}  // namespace

control::Handlers make_control_handlers(WorldServices& world, GroupTable& groups, control::ControlPlane& control) {
  const std::shared_ptr<PostQueue> queue = world.scheduler.queue();
  const auto on_message = [&world, &groups, &control, queue](int peer, std::string&& message) {
    try {
      if (act_at_once(world, groups, control, peer, message)) return;
    } catch (const Error&) {  // The table deals with a message that cannot be read.
    }
    const std::size_t waiting =
        queue->post([&groups, peer, text = std::move(message)] { groups.on_message(peer, text); });
    if (waiting % most_waiting_messages == 0) world.scheduler.catch_up_on_loop();
  };
  const auto on_peer_down = [&groups, queue](int peer, control::PeerFailure failure) {
    queue->post([&groups, peer, failure] { groups.on_peer_down(peer, failure); });
  };
  const auto on_cannot_connect = [&world, queue](const Error& cause) {
    queue->post([&world, cause] {
      if (!world.scheduler.has_left_world()) world.data->protocol.fail_unconnected(cause);
    });
  };
  return {.on_message = on_message,
          .on_peer_down = on_peer_down,
          .on_cannot_connect = on_cannot_connect,
          .on_out_of_memory = [queue] { queue->post_out_of_memory(); }};
}

}  // namespace tutti::runtime
