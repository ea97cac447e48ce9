#pragma once

#include "scheduler/scheduler.hpp"

namespace tutti::runtime {

/// The driver for `Progress::executor`: one chain of handlers on the scheduler's loop, each of which does one time
/// slice of work. Between them it waits for the scheduler's descriptor and its next deadline.
std::unique_ptr<Driver> make_loop_driver(Scheduler& scheduler);

}  // namespace tutti::runtime
