#include "world/fast_calls.hpp"

namespace tutti::runtime {
namespace {

/// What a call costs against a pass's budget, beyond its bytes, for each rank.
constexpr std::size_t fast_overhead_bytes = 128;

/// Whether `Tensor::adopt` takes this address, as falling back needs it to.
bool can_be_adopted(const std::byte* data, DType dtype) noexcept {
  return (reinterpret_cast<std::uintptr_t>(data) & (size_of(dtype) - 1) & (alignof(double) - 1)) == 0;
}

}  // namespace

class FastCalls::FastCall final : public Task,
                                  public Hook<>,
                                  public FreeListAllocated<FastCall>,
                                  private detail::Waiter {
 public:
  FastCall(Communicator& caller, const native::EagerAllReduce& sent, const FastCallArgs& asked) noexcept
      : Task(asked.scheduler),
        group(caller),
        reduction(sent),
        site(asked.site),
        timeout(caller.limit_for(asked.timeout)),
        number(caller.record_start(CallKind::all_reduce, sent.key)),
        started(caller.watchdog().start_of(timeout)),
        began(caller.scheduler.time().tick()),
        owner_(asked.tensor.owner()) {
    borrows_ = asked.tensor.is_borrowed();
  }

  /// The same call as an operation, whose outcome this now only passes on.
  Operation& to_operation() {
    auto* operation = new Operation(engine(), group);
    operation_ = detail::Handle(operation);
    const Signature& signature = reduction.signature;
    const FlatTensors data(Tensor::adopt(std::move(owner_), reduction.output, {signature.count}, signature.dtype));
    operation->call.collective = {.kind = signature.kind,
                                  .dtype = signature.dtype,
                                  .reduction = signature.op,
                                  .count = signature.count,
                                  .input = data,
                                  .output = data,
                                  .is_in_place = true};
    operation->call.signature = signature;
    operation->call.key = reduction.key;
    operation->site = site;
    operation->number = number;
    operation->began = began;
    operation->seal(/*is_staged=*/false);
    operation->subscribe(*this);
    return *operation;
  }

  Communicator& group;
  const native::EagerAllReduce reduction;
  const CallSite site;
  const Duration timeout;
  const std::int64_t number;
  const Instant started;
  const TimeSource::Tick began;
  Instant first_seen = never;  ///< When `is_stuck` first saw it.

 private:
  void notify(const std::shared_ptr<Failure>& failure) noexcept override { publish(failure); }
  void release_resources() noexcept override { owner_.reset(); }

  /// Taking the lock makes an unfinished call fall back. Dropping its operation then waits until the memory is safe.
  void abandon() noexcept override {
    detail::Handle operation;
    const Scheduler::Lock lock(scheduler_of(*this));
    operation = std::move(operation_);
  }

  std::shared_ptr<void> owner_;
  detail::Handle operation_;
};

inline bool FastCalls::may_start(const Communicator& group) const noexcept {
  if (!group.takes_fast_calls() || scheduler_.queue()->has_work()) return false;
  return !empty() || (scheduler_.is_idle() && protocol().fast_path().is_open());
}

detail::Handle FastCalls::try_start(Communicator& group, const FastCallArgs& args) try {
  const Tensor& tensor = args.tensor;
  auto* data = static_cast<std::byte*>(tensor.mutable_data());
  native::EagerAllReduce sent{.group = &group.members,
                              .signature = args.signature,
                              .key = args.key,
                              .input = data,
                              .output = data,
                              .bytes = static_cast<std::size_t>(tensor.nbytes()),
                              .transfer = nullptr};
  if (!can_be_adopted(data, tensor.dtype())) return {};
  // Nothing may fail once the frames have gone.
  const auto free = [](void* unused) { FastCall::operator delete(unused); };
  std::unique_ptr<void, decltype(free)> memory(FastCall::operator new(sizeof(FastCall)));

  const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
  if (!may_start(group) || !protocol().fast_path().start(sent, tensor.is_borrowed())) return {};
  // A lone call goes at once, and the rest of this is done while it travels. Later ones share the next pass's write.
  const bool is_alone = empty();
  if (is_alone) std::ranges::for_each(sent.group->peers, &native::Endpoint::publish);
  auto* call = ::new (memory.release()) FastCall(group, sent, args);
  calls_.push_back(*call);
  if (is_alone) {
    scheduler_.set_has_fast_calls(true);
    scheduler_.contain([this] { protocol().flush(); });
  }
  return detail::Handle(call);
} catch (const std::bad_alloc&) {
  return {};
}

inline void FastCalls::finish(FastCall& call, const std::shared_ptr<Failure>& failure) noexcept {
  call.unlink();
  call.group.record_finish({call.reduction.signature, call.reduction.key, call.number, call.site, call.began, 0},
                           failure);
  scheduler_.finish(call, failure);
  if (empty()) scheduler_.set_has_fast_calls(false);
}

bool FastCalls::run() {
  using Outcome = native::FastPath::Outcome;
  protocol().flush();
  for (std::size_t spent = 0, finished = 0; spent < native::progress_bytes; ++finished) {
    FastCall& call = calls_.front();
    const Outcome outcome = protocol().fast_path().try_finish(call.reduction);
    if (outcome == Outcome::waiting) return spent > 0;
    if (outcome == Outcome::mispredicted) {
      fall_back();
      return true;
    }
    spent += (call.reduction.bytes + fast_overhead_bytes) * call.reduction.group->world_ranks.size();
    finish(call, nullptr);
    if (empty()) {
      // There may be no next pass, so the ring space is released now. A lone call's can wait for the next call.
      if (finished > 0) protocol().flush();
      break;
    }
  }
  return true;
}

bool FastCalls::is_stuck(Instant now) noexcept {
  if (empty()) return false;
  Instant& since = calls_.front().first_seen;
  since = std::min(since, now);
  return now - since > time_slice::length;
}

void FastCalls::fall_back() noexcept {
  scheduler_.contain([&] {
    while (!empty()) {
      FastCall& call = calls_.front();
      Operation& operation = call.to_operation();
      call.unlink();
      call.group.add_pending(operation, call.timeout, call.started);
      if (empty()) scheduler_.set_has_fast_calls(false);
      operation.transfer = call.reduction.transfer;
      protocol().take_over(call.reduction, {.group = call.reduction.group,
                                            .call = &operation.call,
                                            .payload = &operation.call.collective,
                                            .listener = &operation});
    }
    protocol().fast_path().hand_back_frames();
  });
}

void FastCalls::fail_all() noexcept {
  while (!empty()) finish(calls_.front(), scheduler_.shortage());
}

}  // namespace tutti::runtime
