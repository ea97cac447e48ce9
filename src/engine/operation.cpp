#include "engine/operation.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backend/native/agreement.hpp"
#include "engine/gpu_calls.hpp"
#include "engine/unnest.hpp"

namespace tutti::engine {

/// Tells an operation that one of its inputs has finished, unless the operation finished first.
class Operation::Gate final : public detail::Waiter {
 public:
  explicit Gate(Operation& waiting) noexcept : operation(&waiting), engine_(waiting.engine()) {}

  void notify(const std::shared_ptr<Failure>& failure) noexcept override {
    failure_ = failure;
    unnest([this] { open(); });
  }

  Operation* operation;  // Under the engine's lock.

 private:
  void open() noexcept {
    const std::unique_ptr<Gate> self(this);
    const Engine::Lock lock(*engine_);
    if (operation != nullptr) operation->on_input(*this, failure_);
    engine_->stop_if_unused();
  }

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Failure> failure_;
};

Operation::~Operation() {
  if (!inputs_.empty()) release_unnested(take_producers());
}

std::vector<detail::Handle> Operation::take_producers() {
  std::vector<detail::Handle> producers;
  for (PendingInput& input : inputs_) {
    if (input.producer) producers.push_back(std::move(input.producer));
  }
  return producers;
}

void Operation::await_input(const detail::Handle& producer) {
  if (producer->is_done() && !producer->failure()) return;
  if (!inputs_.empty() && &*inputs_.back().producer == &*producer) return;
  depend_on(*producer);
  inputs_.push_back({.producer = producer, .gate = nullptr});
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

void Operation::discard(const Error& why) {
  is_staged_.store(false, std::memory_order_relaxed);
  const Engine::Lock lock(*engine());
  leave_group();
  engine()->finish(*this, std::make_shared<Failure>(why));
}

void Operation::start(std::span<Operation* const> operations) {
  std::vector<PendingInput> gates;
  for (Operation* operation : operations) {
    operation->is_staged_.store(false, std::memory_order_relaxed);
    for (PendingInput& input : operation->inputs_) {
      input.gate = new Gate(*operation);
      gates.push_back(input);
    }
  }
  {
    Engine& engine = *operations.front()->engine();
    const Engine::Lock lock(engine);
    operations.front()->group_->start(operations);
  }
  for (const auto& [producer, gate] : gates) {
    if (!producer->subscribe(*gate)) gate->notify(producer->failure());
  }
}

void Operation::on_event(native::Transfer& changed) { group_->on_event(*this, changed); }

void Operation::on_input(const Gate& gate, const std::shared_ptr<Failure>& failure) {
  std::ranges::find(inputs_, &gate, &PendingInput::gate)->gate = nullptr;
  if (failure) return group_->on_failed_input(*failure);
  if (--awaited_inputs_ == 0) group_->on_inputs_ready(*this);
}

/// Another backend's call gives up its transfer once the ranks have agreed.
bool Operation::is_agreed() const noexcept { return transfer == nullptr || native::is_agreed(*transfer); }

void Operation::leave_group() noexcept {
  group_ = nullptr;
  unlink();
  for (PendingInput& input : inputs_) {
    if (input.gate != nullptr) std::exchange(input.gate, nullptr)->operation = nullptr;
  }
}

void Operation::let_go() noexcept {
  call.collective.input.clear();
  call.collective.output.clear();
  sequel.reset();
  gpu.reset();
  // An input that is still pending may borrow memory, and must then be stopped by whoever drops the last handle.
  if (!is_waiting_for_input() && !inputs_.empty()) release_unnested(take_producers());
}

detail::Handle Operation::follow(Stream stream) {
  const Engine::Lock lock(*engine());
  if (group_ == nullptr || !gpu) return {};
  detach();
  auto* task = new Task(engine());
  group_->gpu_calls().follow(*this, stream, *task);
  return detail::Handle(task);
}

void Operation::abandon() noexcept {
  bool must_wait = false;
  std::vector<detail::Handle> producers;
  {
    const Engine::Lock lock(*engine());
    // Its gates stay. If a producer on borrowed memory has no other handle, that aborts, and this fails in turn.
    if (is_waiting_for_input()) producers = take_producers();
    if (group_ != nullptr && borrows_itself()) {
      must_wait = group_->abandon(*this) && group_ != nullptr;
      engine()->stop_if_unused();
    }
  }
  if (must_wait) wait();
  release_unnested(std::move(producers));
}

}  // namespace tutti::engine
