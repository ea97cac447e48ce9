// Trains a two-layer network with data by tensor parallelism, and checks it against one rank that trains alone.
//
//   tutti run -n 4 build/examples/mesh_2d
//
// The batch is split along "dp". The hidden units are split along "tp": the first layer's columns, and the second's
// rows.
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cmath>
#include <random>
#include <stdexcept>

namespace {

using tutti::DistTensor;
using tutti::Partial;
using tutti::Replicate;
using tutti::Shard;
using tutti::Tensor;

// Neither the batch nor the hidden units need divide evenly among the ranks.
constexpr int batch = 15;
constexpr int features = 6;
constexpr int hidden = 11;
constexpr int outputs = 3;
constexpr int steps = 20;
constexpr double learning_rate = 0.2 / batch;

Tensor random_matrix(int rows, int columns, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
  Tensor matrix = Tensor::empty({rows, columns}, tutti::DType::f64);
  for (double& value : matrix.span<double>()) value = uniform(random);
  return matrix;
}

Tensor product(const Tensor& a, const Tensor& b) {
  Tensor result = Tensor::zeros({a.size(0), b.size(1)}, tutti::DType::f64);
  for (int i = 0; i < a.size(0); ++i) {
    for (int j = 0; j < b.size(1); ++j) {
      for (int k = 0; k < a.size(1); ++k) result.at<double>(i, j) += a.at<double>(i, k) * b.at<double>(k, j);
    }
  }
  return result;
}

/// Adds `factor` times `term` to `sum`.
void add(const Tensor& sum, double factor, const Tensor& term) {
  const std::span<double> values = sum.span<double>();
  std::ranges::transform(values, term.span<double>(), values.begin(),
                         [&](double a, double b) { return a + (factor * b); });
}

/// The whole network, or some of its hidden units.
struct Network {
  /// The outputs, or these units' term of them.
  Tensor forward(const Tensor& x) {
    activations = product(x, first);
    for (double& value : activations.span<double>()) value = std::tanh(value);
    return product(activations, second);
  }

  /// The gradients of the two layers, from the error of the outputs.
  [[nodiscard]] std::pair<Tensor, Tensor> backward(const Tensor& x, const Tensor& error) const {
    const Tensor slopes = product(error, second.transpose(0, 1));
    const std::span<double> values = slopes.span<double>();
    std::ranges::transform(values, activations.span<double>(), values.begin(),
                           [](double slope, double activation) { return slope * (1 - (activation * activation)); });
    return {product(x.transpose(0, 1), slopes), product(activations.transpose(0, 1), error)};
  }

  Tensor first;
  Tensor second;
  Tensor activations{};
};

void train_alone(Network& network, const Tensor& x, const Tensor& y) {
  for (int step = 0; step < steps; ++step) {
    const Tensor error = network.forward(x);
    add(error, -1, y);
    const auto [first, second] = network.backward(x, error);
    add(network.first, -learning_rate, first);
    add(network.second, -learning_rate, second);
  }
}

/// Changes the parts of `w1` and `w2` where they lie.
asio::awaitable<void> train_together(DistTensor w1, DistTensor w2, DistTensor x, DistTensor y) {
  const tutti::DeviceMesh& mesh = x.mesh();
  co_await tutti::when_all(w1.to_local(), w2.to_local(), x.to_local(), y.to_local());
  Network own{.first = w1.to_local(), .second = w2.to_local()};
  const Tensor inputs = x.to_local();
  const Tensor targets = y.to_local();
  for (int step = 0; step < steps; ++step) {
    // Tensor parallelism: each rank along "tp" has a term of the outputs, for its own rows of the batch.
    const DistTensor terms = DistTensor::from_local(own.forward(inputs), mesh, {Shard{0}, Partial{}}, y.shape());
    const Tensor error = co_await terms.redistribute({Shard{0}, Replicate{}}).to_local();
    add(error, -1, targets);

    // Data parallelism: the gradients are summed along "dp". Both calls start before either is awaited.
    const std::pair<Tensor, Tensor> gradients = own.backward(inputs, error);
    const tutti::AsyncTensor first = tutti::all_reduce(gradients.first, {mesh, "dp"});
    const tutti::AsyncTensor second = tutti::all_reduce(gradients.second, {mesh, "dp"});
    co_await tutti::when_all(first, second);
    add(own.first, -learning_rate, first);
    add(own.second, -learning_rate, second);
  }
}

void expect_close(const Tensor& got, const Tensor& expected) {
  const auto is_close = [](double a, double b) { return std::abs(a - b) < 1e-12; };
  if (std::ranges::equal(got.span<double>(), expected.span<double>(), is_close)) return;
  throw std::logic_error(fmt::format("the mesh learned {}, but one rank learns {}", got, expected));
}

asio::awaitable<void> mesh_2d(tutti::Group world) {
  const int tp = world.size() % 2 == 0 ? 2 : 1;
  const tutti::DeviceMesh mesh(world, {world.size() / tp, tp}, {"dp", "tp"});

  const Tensor x = random_matrix(batch, features, 1);
  const Tensor y = random_matrix(batch, outputs, 2);
  Network alone{.first = random_matrix(features, hidden, 3), .second = random_matrix(hidden, outputs, 4)};

  const DistTensor w1 = DistTensor::distribute(alone.first, mesh, {Replicate{}, Shard{1}});
  const DistTensor w2 = DistTensor::distribute(alone.second, mesh, {Replicate{}, Shard{0}});
  const DistTensor inputs = DistTensor::distribute(x, mesh, {Shard{0}, Replicate{}});
  const DistTensor targets = DistTensor::distribute(y, mesh, {Shard{0}, Replicate{}});
  co_await train_together(w1, w2, inputs, targets);

  train_alone(alone, x, y);
  expect_close(co_await w1.full_tensor(), alone.first);
  expect_close(co_await w2.full_tensor(), alone.second);
  if (world.rank() == 0) fmt::print("After {} steps, the weights on {} match those of one rank\n", steps, mesh);
}

}  // namespace

int main() { return tutti::run(mesh_2d); }
