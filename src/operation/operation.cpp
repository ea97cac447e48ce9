#include "operation/operation.hpp"

#include "base/trampoline.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {

/// Tells an operation that one of its inputs has finished, unless the operation finished first.
class Operation::InputDependency final : public detail::Waiter {
 public:
  InputDependency(Operation& waiting, detail::Handle input) noexcept
      : operation(&waiting), index(waiting.inputs_.size()), producer(std::move(input)), engine_(waiting.engine()) {}

  void notify(const std::shared_ptr<Failure>& failure) noexcept override {
    failure_ = failure;
    trampoline([this] { tell_operation(); });
  }

  Operation* operation;  // Null once that has finished. It needs the scheduler's lock.
  std::size_t index;
  // These two serve until it has subscribed to its producer.
  detail::Handle producer;
  InputDependency* next = nullptr;

 private:
  void tell_operation() noexcept {
    const std::unique_ptr<InputDependency> self(this);
    auto& scheduler = static_cast<Scheduler&>(*engine_);
    const Scheduler::Lock lock(scheduler);
    if (operation != nullptr) scheduler.contain([this] { operation->on_input(*this, failure_); });
  }

  std::shared_ptr<ProgressEngine> engine_;
  std::shared_ptr<Failure> failure_;
};

Operation::~Operation() {
  for (const InputDependency* unused : inputs_) delete unused;
  if (!producers_.empty()) release_on_trampoline(std::move(producers_));
}

void Operation::await_input(const detail::Handle& producer) {
  if (producer->is_done() && !producer->failure()) return;
  if (!producers_.empty() && &*producers_.back() == &*producer) return;
  depend_on(*producer);
  producers_.push_back(producer);
  auto input = std::make_unique<InputDependency>(*this, producer);  // Made now, so that starting needs no memory.
  inputs_.push_back(input.get());
  std::ignore = input.release();
  ++awaited_inputs_;
}

bool Operation::borrows_itself() const noexcept {
  const Collective& collective = call.collective;
  return collective.input.is_borrowed() || collective.output.is_borrowed() || collective.reduction.context() != nullptr;
}

/// If a refusal is what ended the batch, peers whose batches were sound must still hear of it.
void Operation::discard() noexcept {
  if (call.signature.counts == Counts::rejected) return start(std::array{this});
  set_staged(false);
  for (const InputDependency* unused : std::exchange(inputs_, {})) delete unused;
  Scheduler& scheduler = scheduler_of(*this);
  const Scheduler::Lock lock(scheduler);
  leave_group();
  scheduler.finish(*this, scheduler.make_failure(errc::aborted, discarded));
}

void Operation::start(std::span<Operation* const> operations) {
  InputDependency* first = nullptr;
  InputDependency** end = &first;
  for (Operation* operation : operations) {
    operation->set_staged(false);
    for (InputDependency* input : operation->inputs_) *std::exchange(end, &input->next) = input;
  }
  {
    const Scheduler::Lock lock(scheduler_of(*operations.front()));
    operations.front()->owner_->start(operations);
  }
  while (first != nullptr) {
    InputDependency& input = *std::exchange(first, first->next);
    const detail::Handle producer = std::move(input.producer);
    if (!producer->subscribe(input)) input.notify(producer->failure());
  }
}

void Operation::on_input(const InputDependency& input, const std::shared_ptr<Failure>& failure) {
  inputs_[input.index] = nullptr;
  if (failure) return owner_->on_failed_input(*failure);
  if (--awaited_inputs_ == 0) owner_->on_inputs_ready(*this);
}

/// A call for an ordered backend gives up its transfer once the ranks have agreed.
bool Operation::is_agreed() const noexcept { return transfer == nullptr || native::is_agreed(*transfer); }

void Operation::leave_group() noexcept {
  owner_ = nullptr;
  Hook<>::unlink();
  Hook<Copying>::unlink();
  for (InputDependency*& input : inputs_) {
    if (input != nullptr) std::exchange(input, nullptr)->operation = nullptr;
  }
}

void Operation::release_resources() noexcept {
  call.collective.input.clear();
  call.collective.output.clear();
  input_copy.reset();
  hooks.reset();
  runner_state.reset();
  // An input that is still pending may borrow memory, and must then be stopped by whoever drops the last handle.
  if (!is_waiting_for_input() && !producers_.empty()) release_on_trampoline(std::exchange(producers_, {}));
}

detail::Handle Operation::order_on_stream(Stream stream) {
  const Scheduler::Lock lock(scheduler_of(*this));
  return owner_ != nullptr && runner != nullptr ? runner->order_on_stream(*this, stream) : detail::Handle();
}

void Operation::abandon() noexcept {
  bool must_wait = false;
  std::vector<detail::Handle> producers;
  {
    Scheduler& scheduler = scheduler_of(*this);
    const Scheduler::Lock lock(scheduler);
    // It still waits for its inputs. If a producer on borrowed memory has no other handle, that aborts, and
    // this then fails.
    if (is_waiting_for_input()) producers.swap(producers_);
    if (owner_ != nullptr && borrows_itself()) {
      bool may_touch_memory = true;
      scheduler.contain([&] { may_touch_memory = owner_->abandon(*this); });
      must_wait = may_touch_memory && owner_ != nullptr;
    }
  }
  if (must_wait) wait();
  release_on_trampoline(std::move(producers));
}

}  // namespace tutti::runtime
