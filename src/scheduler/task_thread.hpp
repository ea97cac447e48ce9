#pragma once

#include "base/thread.hpp"
#include "scheduler/scheduler.hpp"

namespace tutti::runtime {

/// The thread on which a task does the part of its work that blocks.
class TaskThread {
 public:
  /// Runs `body` on a new thread, and `then` under the scheduler's lock once that thread has ended. `then` may destroy
  /// this object. It needs the lock, and if it throws, neither runs.
  template <class Body, class Then>
  void start(const char* name, Scheduler& scheduler, Body body, Then then) {
    static_assert(sizeof(Then) <= sizeof(void*), "posting it must need no memory");
    thread_ = start_thread(name, [this, body, then, queue = scheduler.queue()] {
      body();
      queue->post([this, then] {
        thread_.join();
        then();
      });
    });
  }

 private:
  std::thread thread_;
};

}  // namespace tutti::runtime
