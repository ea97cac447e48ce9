#pragma once

#include <tutti/group.hpp>

#include <functional>

namespace tutti {

/// Joins the job, and gives its world. With no launcher, that is a world of one.
///
/// The world's data moves, and its handlers run, on `executor`. Pending calls keep that context's `run()` going, and
/// an idle world does not. The context may be destroyed at any time, which aborts what is pending.
/// A bad option or environment variable throws from the call.
[[nodiscard]] TUTTI_API Async<Group> init(const asio::any_io_executor& executor, const InitOptions& options = {});

/// A whole program: makes a loop, joins the job, runs `program`, and closes the world. Returns 0, or else prints the
/// exception, aborts the world and returns 1.
TUTTI_API int run(const std::function<asio::awaitable<void>(Group)>& program, const InitOptions& options = {}) noexcept;

}  // namespace tutti
