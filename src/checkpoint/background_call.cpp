#include "checkpoint/background_call.hpp"

#include <numeric>

#include "backend/names.hpp"
#include "base/bytes.hpp"
#include "base/error_context.hpp"
#include "group/access.hpp"
#include "scheduler/task_thread.hpp"

namespace tutti::checkpoint {
namespace {

using runtime::Scheduler;

constexpr const char* abandoned = "the last handle of an unfinished call on borrowed memory was dropped";

/// The world counts it as pending, and so outlasts its thread.
class BackgroundTask final : public runtime::Task {
 public:
  BackgroundTask(const std::shared_ptr<Scheduler>& scheduler, Group group, const char* name, const CallOptions& options,
                 const std::vector<Input>& tensors, std::function<void(const Background&)> body)
      : Task(scheduler),
        background_(std::in_place, std::move(group), name, options, is_abandoned_),
        body_(std::move(body)) {
    for (const Input& tensor : tensors) {
      borrows_ |= tensor.unfinished().is_borrowed();
      if (tensor.producer()) depend_on(*tensor.producer());
    }
  }

  /// Needs the scheduler's lock. If it throws, the task has not begun.
  void begin(Scheduler& scheduler) {
    thread_.start(
        "tutti-files", scheduler, [this] { run(); },
        [this] { scheduler_of(*this).finish(*this, std::move(failure_)); });
    scheduler.add_pending(*this);
  }

 private:
  void run() noexcept {
    try {
      body_(*background_);
      failure_.reset();
    } catch (...) {
      failure_->error = caught_error();
      abort_peers(failure_->error.message());
    }
    body_ = nullptr;
    is_memory_free_ = true;
    is_memory_free_.notify_all();
    const std::lock_guard lock(mutex_);
    background_.reset();
  }

  /// A failure on which the ranks have agreed needs no abort, which could overtake it.
  void abort_peers(std::string_view reason) noexcept try {
    if (background_ && !background_->has_agreed_to_fail()) background_->group().abort(reason);
  } catch (const std::exception&) {  // Closing the group tells them too.
  }

  void abandon() noexcept override {
    is_abandoned_ = true;
    std::unique_lock lock(mutex_);
    abort_peers(abandoned);
    lock.unlock();
    is_memory_free_.wait(false);
  }

  std::atomic<bool> is_abandoned_ = false;
  std::atomic<bool> is_memory_free_ = false;
  std::mutex mutex_;
  std::optional<Background> background_;  // Resetting it needs `mutex_`.
  std::function<void(const Background&)> body_;
  // It is made beforehand, so that the call can end when memory is out.
  std::shared_ptr<runtime::Failure> failure_ = std::make_shared<runtime::Failure>(out_of_memory());
  runtime::TaskThread thread_;
};

}  // namespace

void Background::run_on_all(const std::function<void()>& step) const {
  ByteWriter own;
  std::array lowest{group_.size()};
  try {
    step();
  } catch (...) {
    write_error(own, in_context(fmt::format("{} on rank {}", name_, group_.rank()), caught_error(), {group_.rank()}));
    lowest[0] = group_.rank();
  }
  group_.all_reduce(lowest, {.op = ReduceOp::min, .timeout = options_.timeout, .site = options_.site}).wait();
  if (lowest[0] == group_.size()) return;
  const std::string theirs = group_.broadcast_object(own.bytes(), lowest[0], options_).wait();
  ByteReader reader(theirs);
  has_agreed_to_fail_ = true;
  throw read_error(reader);
}

void Background::check_wanted() const {
  if (is_abandoned_) raise(errc::aborted, "{}", abandoned);
}

Tensor Background::await(const Input& tensor) const {
  const Work producer({tensor.producer()});
  while (tensor.producer() && !tensor.producer()->wait_for(std::chrono::milliseconds(10))) check_wanted();
  producer.wait();
  return tensor.unfinished();
}

Work start_in_background(const Group& group, const char* name, const CallOptions& options,
                         const std::vector<Input>& tensors, std::function<void(const Background&)> body) {
  return reporting_shortage([&] {
    const detail::GroupCore& core = Access::core_of(group);
    if (!core.has_real_peers())
      raise(errc::unsupported, "{}: the fake backend has no other ranks to share files with", name);
    std::vector<int> ranks(group.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    Group own = group.new_group(ranks, {.name = name, .backend = native_backend}).wait();  // It is ready at once.
    auto task =
        std::make_unique<BackgroundTask>(core.scheduler, std::move(own), name, options, tensors, std::move(body));
    const Scheduler::Lock lock(*core.scheduler);
    if (core.scheduler->is_stopped()) reject("{}: the group is closed", name);
    task->begin(*core.scheduler);
    return Work({detail::Handle(task.release())});
  });
}

}  // namespace tutti::checkpoint
