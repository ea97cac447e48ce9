#pragma once

// Tests of distributed code that need no launcher: every rank is a thread of the test's own process.
// Include doctest first, if you use it. docs/testing.md is the guide.

#include <tutti/detail/rank_loop.hpp>
#include <tutti/export.hpp>
#include <tutti/group.hpp>

#ifndef TUTTI_NO_ASIO
#include <tutti/asio/rank_loop.hpp>
#endif

#include <chrono>
#include <exception>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>

namespace tutti::testing {

/// For `run`. Both limits count only the time for which the whole process sleeps and no call starts, moves or ends.
struct Options {
  /// For every rank. `rank`, `world_size`, `init_method` and `store` must be left unset.
  InitOptions init{};
  /// Applies when every rank that is left has a call pending, and no handler runs.
  std::chrono::milliseconds deadlock_after{2'000};
  /// Applies when the ranks wait for anything else, or a pending call has a timeout that is shorter than this.
  std::chrono::milliseconds hang_after{20'000};
};

/// Why `run` failed: a rank threw, or no rank could go on.
class TUTTI_API Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& report, std::exception_ptr cause = nullptr)
      // NOLINTNEXTLINE(bugprone-throw-keyword-missing): it is kept, to be thrown by whoever asks for it.
      : std::runtime_error(report), cause_(std::move(cause)) {}

  /// What the rank threw. Null for a deadlock or a hang.
  [[nodiscard]] const std::exception_ptr& cause() const noexcept { return cause_; }

 private:
  std::exception_ptr cause_;
};

}  // namespace tutti::testing

namespace tutti::detail {

/// Runs on a rank's thread, and calls `life`, which is all that the thread does and throws nothing.
using RankScope = std::function<void(int rank, const std::function<void()>& life)>;
/// Makes the loop of one rank.
using MakeRankLoop = std::function<std::unique_ptr<RankLoop>()>;

/// The compiled part of `testing::run`. An empty `make_loop` stands for an empty program.
TUTTI_API void run_ranks(int size, const MakeRankLoop& make_loop, const testing::Options& options,
                         const RankScope& scope);
/// Begins `testing::kill`, and returns what says whether it has happened.
TUTTI_API std::function<bool()> kill_rank(const Group& group, int rank);
/// Begins `testing::delay`, and returns what says whether it has begun.
TUTTI_API std::function<bool()> delay_rank(const Group& group, int rank, std::chrono::nanoseconds time);

}  // namespace tutti::detail

#ifndef TUTTI_NO_ASIO

namespace tutti::testing::inline TUTTI_BINDING {

/// What each rank runs, given its world. All ranks call the same object at once.
using Program = std::function<asio::awaitable<void>(Group)>;

/// Ends that rank of `group`, which may be this one, as if its process had died: it tells nobody, and runs no further
/// handler. Its coroutines are destroyed. A rank that has already ended is left as it is.
///
/// Completion:   once the rank is dead, and so never on that rank. It first finishes the handler that it is in.
/// Failure:      `errc::invalid_argument` if there is no such rank, or this thread is not a rank of `run`.
[[nodiscard]] inline asio::awaitable<void> kill(Group group, int rank) {
  std::function<bool()> is_dead = detail::kill_rank(group, rank);
  co_await detail::await_condition(std::move(is_dead));
}

/// Blocks the thread of that rank of `group` for `time`, as a long computation would.
///
/// Completion:   once the delay has begun, and so on that rank once it is over.
/// Failure:      as for `kill`, or if `time` is negative.
[[nodiscard]] inline asio::awaitable<void> delay(Group group, int rank, std::chrono::nanoseconds time) {
  std::function<bool()> has_begun = detail::delay_rank(group, rank, time);
  co_await detail::await_condition(std::move(has_begun));
}

}  // namespace tutti::testing::inline TUTTI_BINDING

// `run` has two bodies, which one program may hold side by side.
#if defined(DOCTEST_LIBRARY_INCLUDED) && !defined(DOCTEST_CONFIG_DISABLE)
#define TUTTI_TEST_FRAMEWORK with_doctest
#else
#define TUTTI_TEST_FRAMEWORK without_doctest
#endif

namespace tutti::testing::inline TUTTI_TEST_FRAMEWORK {

/// Runs `program` on each of `size` ranks of a new world, and then closes it. A rank has a thread and an event loop,
/// and starts once all have joined. Launchers' variables are ignored. A failed doctest check shows its rank.
///
/// Returns:  when every rank has been killed or has run out of work.
/// Failure:  the first rank to throw stops the others. Its exception is the cause of a `Failure`, or is passed on if it
///           is no `std::exception`, as from `REQUIRE`. A deadlock or a hang is a `Failure` with each rank's last call.
///           A bad argument is an `Error`.
inline void run(int size, const Program& program, const Options& options = {}) {
  detail::MakeRankLoop make_loop;
  if (program) make_loop = [&program] { return std::make_unique<detail::AsioRankLoop>(program); };
#if defined(DOCTEST_LIBRARY_INCLUDED) && !defined(DOCTEST_CONFIG_DISABLE)
  // doctest keeps the context of `INFO` and `CAPTURE` for each thread, so the caller's is carried over as text.
  std::ostringstream context;
  for (int index = 0; index < doctest::IReporter::get_num_active_contexts(); ++index) {
    doctest::IReporter::get_active_contexts()[index]->stringify(&(context << "; "));
  }
  detail::run_ranks(
      size, make_loop, options, [size, outer = context.str()](int rank, const std::function<void()>& life) {
        const std::string where = "on rank " + std::to_string(rank) + " of " + std::to_string(size) + outer;
        DOCTEST_INFO(where);
        life();
      });
#else
  detail::run_ranks(size, make_loop, options, [](int /*rank*/, const std::function<void()>& life) { life(); });
#endif
}

}  // namespace tutti::testing::inline TUTTI_TEST_FRAMEWORK

#undef TUTTI_TEST_FRAMEWORK

#endif
