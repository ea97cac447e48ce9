#pragma once

#include <tutti/group.hpp>
#include <tutti/loop_ref.hpp>

#include <unistd.h>

#include <functional>

namespace tutti {

/// Joins the job, and gives its world. With no launcher, that is a world of one. If the job is elastic and is
/// running already, it waits for the members' `Group::grow`, and gives the grown world.
///
/// The world's data moves, and its handlers run, on the executor `loop`. Pending calls keep that context's `run()`
/// going, and an idle world does not. The context may be destroyed at any time, which aborts what is pending.
/// With `no_loop`, a thread of the world's own does the executor's part.
/// A bad option or environment variable throws from the call.
[[nodiscard]] TUTTI_API Async<Group> init(LoopRef loop, const InitOptions& options = {});

namespace detail {

/// The compiled part of `mpi::init`. `communicator` is a Fortran handle, which is an integer in every MPI.
[[nodiscard]] TUTTI_API Async<Group> init_from_mpi(LoopRef loop, std::int64_t communicator, const InitOptions& options);

/// Prints why a program has failed, and aborts its world if it has one. It needs no memory.
TUTTI_API void report_program_failure(const Group& world, const char* message) noexcept;

}  // namespace detail

#ifndef TUTTI_NO_ASIO

namespace detail::inline TUTTI_BINDING {

inline asio::awaitable<void> run_in_world(const std::function<asio::awaitable<void>(Group)>* program,
                                          Async<Group> joining, Group* world, asio::io_context* loop) {
  *world = co_await joining;
  const ::pid_t process = ::getpid();
  co_await (*program)(*world);
  // A forked child shares the loop's descriptors, and would take its parent's wake-ups if it went on running it.
  if (::getpid() != process) loop->stop();
  co_await world->close();
}

}  // namespace detail::inline TUTTI_BINDING

/// A whole program: makes a loop, joins the job, runs `program`, and closes the world. Returns 0, or else prints the
/// exception, aborts the world and returns 1.
inline int run(const std::function<asio::awaitable<void>(Group)>& program, const InitOptions& options = {}) noexcept {
  std::optional<asio::io_context> loop;
  Group world;
  try {
    loop.emplace();
    asio::co_spawn(*loop, detail::run_in_world(&program, init(loop->get_executor(), options), &world, &*loop),
                   [](const std::exception_ptr& error) {
                     if (error) std::rethrow_exception(error);
                   });
    loop->run();
    return 0;
  } catch (const std::exception& error) {
    detail::report_program_failure(world, error.what());
  } catch (...) {
    detail::report_program_failure(world, "an exception that is not a std::exception");
  }
  return 1;
}

#endif

}  // namespace tutti
