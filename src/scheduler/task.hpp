#pragma once

#include <tutti/detail/completion.hpp>

namespace tutti::runtime {

/// A completion whose outcome is decided under the scheduler's lock, and published once that is released.
class Task : public detail::Completion {
 public:
  explicit Task(std::shared_ptr<ProgressEngine> scheduler) noexcept : Completion(std::move(scheduler)) {}

 protected:
  /// Frees what the task needs no longer, just before it is published. No lock is held.
  virtual void release_resources() noexcept {}

 private:
  friend class Scheduler;
  friend class TaskQueue;

  /// How the scheduler counts the task until it finishes.
  enum class Pending : std::uint8_t { no, active, passive };

  void complete() noexcept {
    const std::shared_ptr<Failure> outcome = std::move(outcome_);
    release_resources();
    publish(outcome);
  }

  std::shared_ptr<Failure> outcome_;
  Task* next_ = nullptr;
  Pending pending_ = Pending::no;
};

/// Tasks in the order in which they were added. It allocates nothing, and a task is in at most one queue.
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
