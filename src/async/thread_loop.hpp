#pragma once

#include <tutti/detail/loop.hpp>

namespace tutti::runtime {

/// A loop on a thread of its own, for a program that has none. The thread ends with the loop, once it has run the
/// handlers that were posted.
///
/// A thread that is woken from idleness first pauses for a millisecond, unless `begin_work` says that a callback is
/// waiting. So a caller that starts a call and at once waits for it does the work itself, and seldom pays for a
/// wake-up.
std::shared_ptr<detail::Loop> make_thread_loop();

/// A thread loop that starts its thread at its first use, which may then throw `Error`.
std::shared_ptr<detail::Loop> make_lazy_thread_loop();

}  // namespace tutti::runtime
