#pragma once

#include <doctest/doctest.h>

#include "suite/model.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

using namespace std::chrono_literals;

using Task = asio::awaitable<void>;
using Program = std::function<Task(Group)>;

/// TUTTI_BACKEND, or else "native".
const std::string& backend_under_test();

/// `on_ranks`, on the backend under test unless `options` names one.
void in_world(int size, const Program& program, InitOptions options = {});

/// The same with 1, 2, 3 and 7 ranks.
void in_each_world(const Program& program, const InitOptions& options = {});

/// How something ended, as in "mismatch {0, 2}: the ranks disagree...", or "success".
std::string outcome_of(const std::optional<Error>& error);
std::string outcome_of(const std::function<void()>& call);
asio::awaitable<std::string> ending_of(Work work);

/// Whether `text` starts with `start` and has the other parts somewhere.
bool says(std::string_view text, std::string_view start, std::string_view part = {}, std::string_view other = {});

/// Lets the loop run until `condition` holds, for half a minute at most. Returns whether it does.
asio::awaitable<bool> comes_true(std::function<bool()> condition);

/// A trial that has been started on one rank.
class Attempt {
 public:
  /// The in-place forms go through `calls`, which is the group or a batch of it.
  Attempt(const Trial& trial, const Group& group, const Calls& calls);
  Attempt(const Trial& trial, const Group& group) : Attempt(trial, group, group) {}

  [[nodiscard]] const Work& work() const noexcept { return work_; }

  /// Waits, then checks the outputs, and that nothing else has changed.
  [[nodiscard]] Task verify() const;

 private:
  /// The inputs or the outputs.
  struct Side {
    Tensors values;
    Sizes splits;
    std::vector<Buffer> buffers;
    Tensors tensors;
  };

  [[nodiscard]] Side side_for(const Tensors& parts, Memory memory) const;
  Work start_in_place(const Calls& calls);
  AsyncTensor start_functional();

  Trial trial_;
  Group group_;
  Side input_;
  Side output_;
  AsyncTensor made_;
  Async<Concatenation> learned_;
  Work work_;
};

/// Starts a trial and verifies it. By default, it shows that the group works and that its ranks are in step.
Task try_out(Group group, Trial trial = {});

}  // namespace tutti::test

/// Checks that two tensors have the same dtype, shape and bits.
#define CHECK_SAME(...)                                             \
  do {                                                              \
    const std::string wrong = tutti::test::difference(__VA_ARGS__); \
    CHECK_MESSAGE(wrong.empty(), wrong);                            \
  } while (false)

/// Checks an outcome against the arguments of `says`. It may hold a `co_await`.
#define CHECK_SAYS(outcome, ...)                               \
  do {                                                         \
    const std::string said = (outcome);                        \
    CHECK_MESSAGE(tutti::test::says(said, __VA_ARGS__), said); \
  } while (false)

/// Checks that an expression throws an `Error` with this code, and with `text` in its message.
#define CHECK_REFUSED(code, text, ...) \
  CHECK_SAYS(tutti::test::outcome_of([&] { static_cast<void>(__VA_ARGS__); }), #code, text)
