#include "world/fast_calls.hpp"

namespace tutti::runtime {

inline bool FastCalls::send(FastCall& call) noexcept try {
  return call.communicator.takes_fast_calls() && !scheduler_.has_news() && protocol_->fast_path().send(call);
} catch (const std::bad_alloc&) {
  return false;
}

/// Makes a call that has been sent pending. It is in `calls_` before anything can throw. `before` is the call before it
/// in its batch, or null.
inline void FastCalls::admit(FastCall& call, const FastCall* before) {
  Communicator& group = call.communicator;
  call.number = group.record_start(call.signature.kind, call.key);
  call.limit = group.limit_for(call.timeout.limit());
  call.began = before != nullptr ? before->began + 1 : scheduler_.tick_of_pass();
  call.started =
      before != nullptr && before->limit == call.limit ? before->started : group.watchdog().start_of(call.limit);
  calls_.push_back(call);
  scheduler_.add_fast_call(group.watchdog().first_look(call.limit, call.started), is_short(call.input, call.output));
  protocol_->fast_path().post(call);
  if (protocol_->fast_path().is_mispredicted()) [[unlikely]] {
    fall_back();
  }
}

[[gnu::flatten]] bool FastCalls::try_start(FastCall& call) {
  const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
  if (!send(call)) return false;
  // A first call goes at once, and the rest of this is done while it travels. Later ones share the next pass's write.
  const bool goes_at_once = call.signature.kind != CallKind::recv && scheduler_.take_first_write();
  if (goes_at_once) protocol_->publish();
  scheduler_.contain([&] {
    admit(call, nullptr);
    if (goes_at_once) protocol_->flush();
  });
  return true;
}

[[gnu::flatten]] std::size_t FastCalls::try_start(std::span<const detail::Handle> calls) {
  const auto call_at = [&](std::size_t index) { return static_cast<FastCall*>(&*calls[index]); };
  const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
  std::size_t started = 0;
  scheduler_.contain([&] {
    for (const FastCall* before = nullptr; started < calls.size() && send(*call_at(started));) {
      FastCall& call = *call_at(started++);
      if (started == calls.size()) protocol_->publish();
      call.set_staged(false);
      admit(call, std::exchange(before, &call));
    }
    if (started < calls.size()) return;
    protocol_->flush();
    finish_ready();  // The caller then has fewer calls to join.
  });
  return started;
}

inline void FastCalls::finish(FastCall& call, const std::shared_ptr<Failure>& failure) noexcept {
  call.Hook<>::unlink();
  call.communicator.record_finish({call.signature, call.key, call.number, call.site, call.began, call.root}, failure);
  scheduler_.finish_fast_call(call, failure);
}

void FastCalls::finish_ready() noexcept {
  for (native::FastPath& fast_path = protocol_->fast_path(); fast_path.has_ready();) {
    auto& call = static_cast<FastCall&>(fast_path.take_ready());
    call.received = {.source = call.root, .count = call.count};
    finish(call, nullptr);
  }
}

[[gnu::noinline]] bool FastCalls::fall_back() noexcept {
  if (calls_.empty()) return false;
  scheduler_.contain([&] {
    native::FastPath& fast_path = protocol_->fast_path();
    fast_path.stop_waiting();
    if (fast_path.has_ready()) protocol_->flush();
    finish_ready();
    while (!calls_.empty()) {
      FastCall& call = calls_.front();
      Operation& operation = call.to_operation();
      calls_.pop_front();
      call.communicator.add_pending(operation, call.limit, call.started);
      scheduler_.remove_fast_call();
      operation.transfer = call.transfer;
      protocol_->take_over(call, {.group = &call.group,
                                  .call = &operation.call,
                                  .payload = &operation.call.collective,
                                  .listener = &operation});
    }
    fast_path.hand_back_frames();
  });
  return true;
}

void FastCalls::fail_all() noexcept {
  if (!calls_.empty()) protocol_->fast_path().stop_waiting();
  while (!calls_.empty()) {
    calls_.front().Hook<native::Ready>::unlink();
    finish(calls_.front(), scheduler_.shortage());
  }
}

}  // namespace tutti::runtime
