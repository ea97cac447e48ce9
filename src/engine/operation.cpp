#include "engine/operation.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/trampoline.hpp"
#include "engine/gpu_calls.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {

/// Tells an operation that one of its inputs has finished, unless the operation finished first.
class Operation::Gate final : public detail::Waiter {
 public:
  Gate(Operation& waiting, detail::Handle input) noexcept
      : operation(&waiting), index(waiting.gates_.size()), producer(std::move(input)), engine_(waiting.engine()) {}

  void notify(const std::shared_ptr<Failure>& failure) noexcept override {
    failure_ = failure;
    trampoline([this] { open(); });
  }

  Operation* operation;  // Under the engine's lock.
  std::size_t index;
  // Until it subscribes.
  detail::Handle producer;
  Gate* next = nullptr;

 private:
  void open() noexcept {
    const std::unique_ptr<Gate> self(this);
    const Engine::Lock lock(*engine_);
    if (operation != nullptr) engine_->contain([this] { operation->on_input(*this, failure_); });
    engine_->stop_if_unused();
  }

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Failure> failure_;
};

Operation::~Operation() {
  for (const Gate* unused : gates_) delete unused;
  release_on_trampoline(std::move(producers_));
}

void Operation::await_input(const detail::Handle& producer) {
  if (producer->is_done() && !producer->failure()) return;
  if (!producers_.empty() && &*producers_.back() == &*producer) return;
  depend_on(*producer);
  producers_.push_back(producer);
  auto gate = std::make_unique<Gate>(*this, producer);  // Made now, so that starting needs no memory.
  gates_.push_back(gate.get());
  std::ignore = gate.release();
  ++awaited_inputs_;
}

bool Operation::borrows_itself() const noexcept {
  const Collective& collective = call.collective;
  return collective.input.is_borrowed() || collective.output.is_borrowed() || collective.reduction.context() != nullptr;
}

void Operation::seal(bool is_staged) noexcept {
  borrows_ |= borrows_itself();
  is_staged_.store(is_staged, std::memory_order_relaxed);
}

void Operation::discard(const char* why) noexcept {
  is_staged_.store(false, std::memory_order_relaxed);
  for (const Gate* unused : std::exchange(gates_, {})) delete unused;
  const Engine::Lock lock(*engine());
  leave_group();
  engine()->finish(*this, engine()->make_failure(errc::aborted, why));
}

void Operation::start(std::span<Operation* const> operations) {
  Gate* first = nullptr;
  Gate** end = &first;
  for (Operation* operation : operations) {
    operation->is_staged_.store(false, std::memory_order_relaxed);
    for (Gate* gate : operation->gates_) *std::exchange(end, &gate->next) = gate;
  }
  {
    Engine& engine = *operations.front()->engine();
    const Engine::Lock lock(engine);
    operations.front()->group_->start(operations);
  }
  while (first != nullptr) {
    Gate& gate = *std::exchange(first, first->next);
    const detail::Handle producer = std::move(gate.producer);
    if (!producer->subscribe(gate)) gate.notify(producer->failure());
  }
}

void Operation::on_event(native::Transfer& changed) { group_->on_event(*this, changed); }

void Operation::on_input(const Gate& gate, const std::shared_ptr<Failure>& failure) {
  gates_[gate.index] = nullptr;
  if (failure) return group_->on_failed_input(*failure);
  if (--awaited_inputs_ == 0) group_->on_inputs_ready(*this);
}

/// Another backend's call gives up its transfer once the ranks have agreed.
bool Operation::is_agreed() const noexcept { return transfer == nullptr || native::is_agreed(*transfer); }

void Operation::leave_group() noexcept {
  group_ = nullptr;
  unlink();
  copy.unlink();
  for (Gate*& gate : gates_) {
    if (gate != nullptr) std::exchange(gate, nullptr)->operation = nullptr;
  }
}

void Operation::release_resources() noexcept {
  call.collective.input.clear();
  call.collective.output.clear();
  copy.other.clear();
  hooks.reset();
  gpu.reset();
  // An input that is still pending may borrow memory, and must then be stopped by whoever drops the last handle.
  if (!is_waiting_for_input() && !producers_.empty()) release_on_trampoline(std::exchange(producers_, {}));
}

detail::Handle Operation::follow(Stream stream) {
  const Engine::Lock lock(*engine());
  if (group_ == nullptr || !gpu) return {};
  detach();
  gpu->followers.reserve(gpu->followers.size() + 1);
  auto* task = new Task(engine());
  engine()->contain([&] { group_->gpu_calls().follow(*this, stream, *task); });
  return detail::Handle(task);
}

void Operation::abandon() noexcept {
  bool must_wait = false;
  std::vector<detail::Handle> producers;
  {
    const Engine::Lock lock(*engine());
    // Its gates stay. If a producer on borrowed memory has no other handle, that aborts, and this fails in turn.
    if (is_waiting_for_input()) producers.swap(producers_);
    if (group_ != nullptr && borrows_itself()) {
      bool may_touch_memory = true;
      engine()->contain([&] { may_touch_memory = group_->abandon(*this); });
      must_wait = may_touch_memory && group_ != nullptr;
      engine()->stop_if_unused();
    }
  }
  if (must_wait) wait();
  release_on_trampoline(std::move(producers));
}

}  // namespace tutti::runtime
