#pragma once

#include <doctest/doctest.h>

#include "suite/model.hpp"
#include "support/outcome.hpp"
#include "support/placement.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

using namespace std::chrono_literals;

using Task = asio::awaitable<void>;
using Program = std::function<Task(Group)>;

/// TUTTI_BACKEND, or else "native".
const std::string& backend_under_test();

/// `on_ranks`, on the backend under test unless `options` names one. With a process for each rank, the world is no
/// larger than they can fill.
void in_world(int size, const Program& program, InitOptions options = {});

/// Calls `in_world` with 1, 2, 3 and 7 ranks. On hosts the last is 6, so that they have 1, 2 and 3.
void in_each_world(const Program& program, const InitOptions& options = {});

/// `outcome_of` the work.
asio::awaitable<std::string> ending_of(Work work);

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
  struct Operands {
    Tensors values;
    Sizes splits;
    std::vector<Buffer> buffers;
    Tensors storages;  ///< Those of the buffers, or their copies on the GPU.
    Tensors tensors;
  };

  [[nodiscard]] Operands side_for(const Tensors& parts, Memory memory) const;
  void place(Operands& side) const;
  Work start_in_place(const Calls& calls);
  AsyncTensor start_functional();

  Trial trial_;
  Group group_;
  Operands input_;
  Operands output_;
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
