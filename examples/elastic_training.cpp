// Trains a linear model while ranks die. The survivors shrink the group, agree on where to resume, and finish. If the
// launcher restarts the dead, every first process dies in turn, and the survivors admit its replacement.
//
//   tutti run -n 4 --keep-going build/examples/elastic_training
//   tutti run -n 4 --max-restarts 4 build/examples/elastic_training
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace {

constexpr int features = 8;
constexpr int batch_size = 64;
constexpr int steps = 40;
constexpr double learning_rate = 0.05;
/// The key of every call but the sum of a step's gradients, so that `calls_completed` counts steps.
constexpr int other_calls = 1;

using Weights = std::array<double, features>;

/// One rank's share of a step's gradient. The batch is the same however many ranks divide it.
Weights gradient_of(const Weights& weights, int step, int rank, int ranks) {
  Weights gradient{};
  for (int row = rank; row < batch_size; row += ranks) {
    Weights input{};
    double error = 0;
    for (int i = 0; i < features; ++i) {
      input[i] = std::sin(((step * batch_size) + row) * (i + 1));
      error += (weights[i] - i) * input[i];  // The true weights are 0, 1, 2 and so on.
    }
    for (int i = 0; i < features; ++i) gradient[i] += 2 * error * input[i] / batch_size;
  }
  return gradient;
}

Weights descend(Weights weights, const Weights& gradient) {
  for (int i = 0; i < features; ++i) weights[i] -= learning_rate * gradient[i];
  return weights;
}

/// A step that was skipped, repeated or short of a rank's share would show here.
void compare_with_serial_training(const Weights& weights) {
  Weights serial{};
  for (int step = 0; step < steps; ++step) serial = descend(serial, gradient_of(serial, step, 0, 1));
  for (int i = 0; i < features; ++i) {
    if (!(std::abs(weights[i] - serial[i]) < 1e-9)) throw std::logic_error("the weights are wrong");
  }
}

/// The step at which this process dies, or -1.
int fatal_step_in(const tutti::Group& world) {
  if (world.size() == 1 || !world.newcomers().empty()) return -1;
  if (world.can_grow()) return (world.rank() + 1) * steps / (world.size() + 1);
  return world.rank() == 0 ? 25 : -1;
}

struct State {
  Weights weights{};
  int step = 0;
  int full_size = 0;  ///< The size that the job began with.
};

/// Gives every member the state of one that has it. A replacement has none at first, which a step of -1 shows.
asio::awaitable<State> share(tutti::Group group, State state) {
  std::array holder{state.step >= 0 ? group.rank() : 0};
  co_await group.all_reduce(holder, {.op = tutti::ReduceOp::max, .key = other_calls});
  co_await group.broadcast(std::as_writable_bytes(std::span(&state, 1)), holder[0], {.key = other_calls});
  if (state.step < 0) throw std::runtime_error("every process that had the weights has died");
  co_return state;
}

asio::awaitable<void> train(tutti::Group group) {
  const int fatal_step = fatal_step_in(group);
  State state{.step = group.newcomers().empty() ? 0 : -1, .full_size = group.size()};
  // A call can succeed on some ranks and fail on others. Those that got ahead go back, so they keep the old state.
  State previous;
  bool has_changed = state.step < 0;
  while (state.step < steps) {
    std::vector<int> culprits;
    try {
      if (std::exchange(has_changed, false)) state = co_await share(group, state);
      if (state.step == fatal_step) std::raise(SIGKILL);
      if (group.can_grow()) {
        const tutti::Group next = co_await group.grow({.min_size = state.full_size, .key = other_calls});
        has_changed = std::exchange(group, next) != next;
        if (has_changed) continue;
      }
      Weights gradient = gradient_of(state.weights, state.step, group.rank(), group.size());
      co_await group.all_reduce(gradient);
      previous = state;
      state.weights = descend(state.weights, gradient);
      ++state.step;
      continue;
    } catch (const tutti::Error& error) {
      if (error.code() != tutti::errc::peer_lost && error.code() != tutti::errc::timeout) throw;
      if (error.code() == tutti::errc::timeout && error.ranks().empty()) throw;  // No replacement has come.

      culprits = error.ranks();  // A handler cannot co_await.
    }

    const tutti::Group failed = group;
    group = co_await failed.shrink({.exclude = culprits});
    if (!group) co_return;  // This rank was the one that was too slow.
    // No all_reduce ends before every rank has begun it, so no rank is more than one ahead.
    if (failed.calls_completed() > group.resume_point()) state = previous;
    has_changed = group.can_grow();
    co_await failed.close();
    if (group.rank() == 0) fmt::print("{} of {} ranks resume at step {}\n", group.size(), failed.size(), state.step);
    std::fflush(stdout);
  }
  compare_with_serial_training(state.weights);
  if (group.rank() == 0) fmt::print("{} steps done, with the weights of an undisturbed run\n", steps);
  co_await group.close();
}

}  // namespace

int main() { return tutti::run(train, {.timeout = std::chrono::seconds(30)}); }
