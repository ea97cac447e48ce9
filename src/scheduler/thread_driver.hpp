#pragma once

#include "scheduler/scheduler.hpp"

namespace tutti::runtime {

/// The driver for `Progress::thread`. Pending work keeps the scheduler's loop running, though none is done there.
std::unique_ptr<Driver> make_thread_driver(Scheduler& scheduler);

}  // namespace tutti::runtime
