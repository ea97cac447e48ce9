#include "world/fast_calls.hpp"

namespace tutti::runtime {
namespace {

/// All fall back in one step, which must not hold up the loop.
constexpr std::int64_t most_fast_calls = 1024;

FastCall& fast_call_of(const detail::Handle& call) noexcept { return static_cast<FastCall&>(*call); }

}  // namespace

/// Sends a call and gives it its number, or returns false.
inline bool FastCalls::send(FastCall& call) noexcept try {
  Communicator& group = call.communicator;
  if (!group.takes_fast_calls() || scheduler_.has_news()) return false;
  if (scheduler_.fast_calls() >= most_fast_calls || !protocol_->fast_path().send(call)) [[unlikely]] {
    group.note_backlog();
    return false;
  }
  call.number = group.record_start(call.signature.kind, call.key);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

/// Makes a call that has been sent pending.
inline void FastCalls::admit(FastCall& call, TimeSource::Tick now) noexcept {
  Communicator& group = call.communicator;
  call.limit = group.limit_for(call.timeout.limit());
  call.began = now;
  call.started = group.watchdog().start_of(call.limit, now);
  calls_.push_back(call);
  scheduler_.add_fast_call(group.watchdog().first_look(call.limit, call.started), is_short(call.input, call.output));
}

/// Has a pending call wait for its peers. Returns false if all calls have had to fall back.
inline bool FastCalls::post(FastCall& call) {
  protocol_->fast_path().post(call);
  return !protocol_->fast_path().is_mispredicted() || !fall_back();
}

/// The later rank of an exchange finds its messages waiting, and then needs no pass.
inline void FastCalls::take_arrivals(std::span<const detail::Handle> calls) {
  native::FastPath& fast_path = protocol_->fast_path();
  for (const detail::Handle& call : calls) fast_path.look_for_message(fast_call_of(call));
  if (fast_path.is_mispredicted()) fall_back();
}

[[gnu::flatten]] bool FastCalls::try_start(FastCall& call) {
  const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
  if (!send(call)) return false;
  // A first call goes at once, and the rest of this is done while it travels. Later ones share the next pass's write.
  const bool goes_at_once = call.signature.kind != CallKind::recv && scheduler_.take_first_write();
  if (goes_at_once) protocol_->publish();
  admit(call, scheduler_.tick_of_pass());
  scheduler_.contain([&] {
    post(call);
    if (goes_at_once) protocol_->flush();
  });
  return true;
}

[[gnu::flatten]] std::size_t FastCalls::start(std::span<const detail::Handle> calls) {
  const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
  std::size_t sent = 0;
  while (sent < std::min<std::size_t>(calls.size(), most_fast_calls) && send(fast_call_of(calls[sent]))) ++sent;
  if (sent > 0) protocol_->publish();
  TimeSource::Tick now = scheduler_.tick_of_pass();
  for (const detail::Handle& call : calls.first(sent)) {
    fast_call_of(call).set_staged(false);
    admit(fast_call_of(call), now++);  // A trace orders calls by their ticks.
  }
  scheduler_.contain([&] {
    for (const detail::Handle& call : calls.first(sent)) {
      if (!post(fast_call_of(call))) break;
    }
    if (sent == 0) return;
    take_arrivals(calls.first(sent));
    protocol_->flush();
    finish_ready();  // The caller then has fewer calls to join.
  });
  return sent == calls.size() || start_as_operations(calls.subspan(sent)) ? calls.size() : sent;
}

/// Returns false, having started none, if memory has run out.
[[gnu::noinline]] bool FastCalls::start_as_operations(std::span<const detail::Handle> calls) {
  fall_back();
  RecycledVector<Operation*> operations;
  scheduler_.contain([&] {
    for (const detail::Handle& call : calls) operations.push_back(&fast_call_of(call).to_operation());
  });
  if (operations.size() < calls.size()) return false;
  for (const detail::Handle& call : calls) fast_call_of(call).set_staged(false);
  static_cast<OperationOwner&>(fast_call_of(calls.front()).communicator).start(operations);
  return true;
}

inline void FastCalls::finish(FastCall& call, const std::shared_ptr<Failure>& failure) noexcept {
  call.Hook<>::unlink();
  call.communicator.record_finish({call.signature, call.key, call.number, call.site, call.began, call.root},
                                  call.bytes(), failure);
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
    calls_.front().frames.clear();
    finish(calls_.front(), scheduler_.shortage());
  }
}

}  // namespace tutti::runtime
