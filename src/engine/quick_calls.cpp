#include "engine/quick_calls.hpp"

#include "engine/communicator.hpp"

namespace tutti::runtime {
namespace {

/// What a call costs against a turn's budget, beyond its bytes, for each rank.
constexpr std::size_t quick_overhead_bytes = 128;

/// Whether `Tensor::adopt` takes this address, as promoting the call needs it to.
bool can_be_adopted(const std::byte* data, DType dtype) noexcept {
  return (reinterpret_cast<std::uintptr_t>(data) & (size_of(dtype) - 1) & (alignof(double) - 1)) == 0;
}

}  // namespace

class QuickCalls::QuickCall final : public Task,
                                    public Hook<>,
                                    public FreeListAllocated<QuickCall>,
                                    private detail::Waiter {
 public:
  QuickCall(Communicator& caller, const native::EagerAllReduce& sent, const PlainReduction& asked) noexcept
      : Task(asked.engine),
        group(caller),
        reduction(sent),
        site(asked.site),
        timeout(caller.limit_for(asked.timeout)),
        number(caller.count_call(CallKind::all_reduce, sent.key)),
        started(caller.watchdog.start_of(timeout)),
        began(caller.engine().time().tick()),
        owner_(asked.tensor.owner()) {
    borrows_ = asked.tensor.is_borrowed();
  }

  /// The same call as an operation, which this now only follows.
  Operation& hand_over() {
    auto* operation = new Operation(engine(), group);
    successor_ = detail::Handle(operation);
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
  Instant first_seen = never;  ///< By `is_stuck`.

 private:
  void notify(const std::shared_ptr<Failure>& failure) noexcept override { publish(failure); }
  void release_resources() noexcept override { owner_.reset(); }

  /// The lock gives it a successor unless it has finished, and dropping that waits until the memory is safe.
  void abandon() noexcept override {
    detail::Handle successor;
    const Engine::Lock lock(*engine());
    successor = std::move(successor_);
  }

  std::shared_ptr<void> owner_;
  detail::Handle successor_;
};

inline bool QuickCalls::may_start(const Communicator& group) const noexcept {
  if (!group.takes_quick_calls() || engine_.inbox()->has_mail()) return false;
  return !empty() || (engine_.is_idle() && engine_.exchange()->fast_path().is_open());
}

detail::Handle QuickCalls::try_start(Communicator& group, const PlainReduction& reduction) try {
  const Tensor& tensor = reduction.tensor;
  auto* data = static_cast<std::byte*>(tensor.mutable_data());
  native::EagerAllReduce sent{.group = &group.members(),
                              .signature = reduction.signature,
                              .key = reduction.key,
                              .input = data,
                              .output = data,
                              .bytes = static_cast<std::size_t>(tensor.nbytes()),
                              .transfer = nullptr};
  if (!can_be_adopted(data, tensor.dtype())) return {};
  // Nothing may fail once the frames have gone.
  const auto free = [](void* unused) { QuickCall::operator delete(unused); };
  std::unique_ptr<void, decltype(free)> memory(QuickCall::operator new(sizeof(QuickCall)));

  const Engine::Lock lock(engine_, Engine::keep_quick_calls);
  if (!may_start(group) || !engine_.exchange()->fast_path().start(sent, tensor.is_borrowed())) return {};
  // A lone call goes at once, and the rest of this is done while it travels. Later ones share the next turn's write.
  const bool is_alone = empty();
  if (is_alone) std::ranges::for_each(sent.group->peers, &native::Endpoint::publish);
  auto* call = ::new (memory.release()) QuickCall(group, sent, reduction);
  calls_.push_back(*call);
  if (is_alone) {
    engine_.add_pending(never);  // One for them all.
    engine_.contain([this] { engine_.exchange()->flush(); });
  }
  return detail::Handle(call);
} catch (const std::bad_alloc&) {
  return {};
}

inline void QuickCalls::finish(QuickCall& call) noexcept {
  call.unlink();
  --call.group.counters.pending;
  if (CallRecord* record = engine_.monitor().recorder.next()) {
    record->describe(call.group.label(), call.reduction.signature, call.reduction.key, call.number, call.site);
    record->began = call.began;
    record->ended = std::max(engine_.tick_of_turn(), call.began);
    record->peer = 0;
    record->error = errc();
  }
  engine_.finish(call, nullptr);
}

bool QuickCalls::run() {
  using Outcome = native::FastPath::Outcome;
  native::Protocol& exchange = *engine_.exchange();
  exchange.flush();
  for (std::size_t spent = 0, finished = 0; spent < native::progress_bytes; ++finished) {
    QuickCall& call = calls_.front();
    const Outcome outcome = exchange.fast_path().try_finish(call.reduction);
    if (outcome == Outcome::waiting) return spent > 0;
    if (outcome == Outcome::mispredicted) return promote();
    spent += (call.reduction.bytes + quick_overhead_bytes) * call.reduction.group->world_ranks.size();
    finish(call);
    if (empty()) {
      engine_.remove_pending();
      // There may be no next turn, and peers may need the room. That of a lone call can wait for the next call.
      if (finished > 0) exchange.flush();
      break;
    }
  }
  return true;
}

bool QuickCalls::is_stuck(Instant now) noexcept {
  if (empty()) return false;
  Instant& since = calls_.front().first_seen;
  since = std::min(since, now);
  return now - since > time_slice::length;
}

void QuickCalls::promote_all() noexcept {
  native::FastPath& shortcut = engine_.exchange()->fast_path();
  engine_.contain([&] {
    while (!empty()) {
      QuickCall& call = calls_.front();
      Operation& operation = call.hand_over();
      call.unlink();
      call.group.adopt(operation, call.timeout, call.started);
      if (empty()) engine_.remove_pending();
      operation.transfer = call.reduction.transfer;
      engine_.exchange()->take_over(call.reduction, {.group = call.reduction.group,
                                                     .call = &operation.call,
                                                     .payload = &operation.call.collective,
                                                     .listener = &operation});
    }
    shortcut.hand_back_frames();
  });
}

void QuickCalls::fail_all() noexcept {
  if (empty()) return;
  while (!empty()) {
    QuickCall& call = calls_.pop_front();
    --call.group.counters.pending;
    call.group.count_failure(call.reduction.key, call.number, engine_.shortage());
    engine_.finish(call, engine_.shortage());
  }
  engine_.remove_pending();
}

}  // namespace tutti::runtime
