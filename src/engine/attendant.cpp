// The part of `Engine` that runs on the control thread.
#include "engine/engine.hpp"
#include "engine/testimony.hpp"

namespace tutti::runtime {
namespace {

/// A turn is far shorter, unless it is stuck in a custom reduction.
constexpr Duration wait_for_lock = std::chrono::milliseconds(100);

}  // namespace

/// The rank at fault is often one that is not driving its engine. So what concerns it is done here, with no turn.
void Engine::attend(int peer, const std::string& notice) {
  ByteReader reader(notice);
  const auto kind = reader.value<Notice>();
  const auto context = reader.value<std::uint64_t>();
  if (kind != Notice::question && (kind != Notice::failed || tracer_.folder().empty())) return;
  std::shared_ptr<void> trace;  // Written once the lock is released.
  const std::unique_lock lock = borrow_lock(wait_for_lock);
  if (!lock || is_stopped() || has_left_world_) return;
  if (kind == Notice::failed) {
    trace = tracer_.on_failure(context, read_error(reader));
    return;
  }
  ByteWriter answer = begin_notice(Notice::answer, context);
  Answer::to(reader.value<Question>(), context, *this).write(answer);
  control_->send(peer, answer.bytes());
}

control::Handlers Engine::control_handlers() {
  const auto on_notice = [this, inbox = inbox_](int peer, std::string notice) {
    try {
      attend(peer, notice);
      if (ByteReader(notice).value<Notice>() == Notice::question) return;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the directory deals with a notice that cannot be read.
    }
    inbox->post([this, peer, text = std::move(notice)] { directory_.on_notice(peer, text); });
  };
  const auto on_gone = [this, inbox = inbox_](int peer, control::PeerFailure fate) {
    inbox->post([this, peer, fate] { directory_.on_gone(peer, fate); });
  };
  const auto on_cannot_connect = [this, inbox = inbox_](const Error& cause) {
    inbox->post([this, cause] {
      if (!has_left_world_) exchange_->fail_unconnected(cause);
    });
  };
  return {.on_message = on_notice,
          .on_peer_down = on_gone,
          .on_cannot_connect = on_cannot_connect,
          .on_out_of_memory = [inbox = inbox_] { inbox->post_out_of_memory(); }};
}

}  // namespace tutti::runtime
