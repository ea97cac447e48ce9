#pragma once

#include <tutti/detail/completion.hpp>

namespace tutti::runtime {

/// A completion that the engine decides under its lock, and publishes once that is released.
class Task : public detail::Completion {
 public:
  explicit Task(std::shared_ptr<Engine> engine) noexcept : Completion(std::move(engine)) {}

 protected:
  /// Lets go of what it needs no longer, just before it is published. No lock is held.
  virtual void release_resources() noexcept {}

 private:
  friend class Engine;
  friend class TaskQueue;

  void conclude() noexcept {
    const std::shared_ptr<Failure> outcome = std::move(outcome_);
    release_resources();
    publish(outcome);
  }

  std::shared_ptr<Failure> outcome_;
  Task* next_ = nullptr;
};

/// Tasks in the order in which they were added. It allocates nothing, and a task is in at most one.
class TaskQueue {
 public:
  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }

  void push(Task& task) noexcept {
    task.next_ = nullptr;
    (first_ == nullptr ? first_ : last_->next_) = &task;
    last_ = &task;
  }
  Task& pop() noexcept { return *std::exchange(first_, first_->next_); }

 private:
  Task* first_ = nullptr;
  Task* last_ = nullptr;
};

}  // namespace tutti::runtime
