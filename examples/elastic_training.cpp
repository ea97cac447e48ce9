// Trains a linear model while a rank dies. The survivors shrink the group, agree on where to resume, and finish.
//
//   tutti run -n 4 --keep-going build/examples/elastic_training
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <array>
#include <cmath>
#include <csignal>
#include <stdexcept>
#include <utility>
#include <vector>

namespace {

constexpr int features = 8;
constexpr int batch_size = 64;
constexpr int steps = 40;
constexpr int fatal_step = 25;
constexpr double learning_rate = 0.05;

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

asio::awaitable<void> train(tutti::Group group) {
  const bool is_doomed = group.size() > 1 && group.rank() == 0;
  // A call can succeed on some ranks and fail on others. Those that got ahead go back, so they keep the old weights.
  Weights weights{};
  Weights previous{};
  int step = 0;
  while (step < steps) {
    if (is_doomed && step == fatal_step) std::raise(SIGKILL);
    std::vector<int> culprits;
    try {
      Weights gradient = gradient_of(weights, step, group.rank(), group.size());
      co_await group.all_reduce(gradient);
      previous = std::exchange(weights, descend(weights, gradient));
      ++step;
      continue;
    } catch (const tutti::Error& error) {
      if (error.code() != tutti::errc::peer_lost && error.code() != tutti::errc::timeout) throw;
      culprits = error.ranks();  // A handler cannot co_await.
    }

    const tutti::Group failed = group;
    group = co_await failed.shrink({.exclude = culprits});
    if (!group) co_return;  // This rank was the one that was too slow.
    // No all_reduce ends before every rank has begun it, so no rank is more than one ahead.
    if (failed.calls_completed() > group.resume_point()) {
      weights = previous;
      --step;
    }
    co_await failed.close();
    if (group.rank() == 0) fmt::print("{} of {} ranks resume at step {}\n", group.size(), failed.size(), step);
  }
  compare_with_serial_training(weights);
  if (group.rank() == 0) fmt::print("{} steps done, with the weights of an undisturbed run\n", steps);
  co_await group.close();
}

}  // namespace

int main() { return tutti::run(train, {.timeout = std::chrono::seconds(30)}); }
