#include "model.hpp"

#include <algorithm>
#include <random>

namespace inference {
namespace {

// They bring typical sums back into the range of a value.
constexpr int hidden_scale = 512;
constexpr int output_scale = 4096;

/// Multiplies `Rows` rows of `values` by `weights`, whose rows are as long. Each weight that is loaded serves them all.
template <std::size_t Rows>
void multiply_rows(std::span<const std::int16_t> weights, const std::int16_t* values, std::size_t length,
                   std::int32_t* products) {
  const std::size_t columns = weights.size() / length;
  for (std::size_t column = 0; column < columns; ++column) {
    std::array<std::int32_t, Rows> sums{};
    for (std::size_t i = 0; i < length; ++i) {
      for (std::size_t row = 0; row < Rows; ++row) sums[row] += weights[column * length + i] * values[row * length + i];
    }
    for (std::size_t row = 0; row < Rows; ++row) products[row * columns + column] = sums[row];
  }
}

/// The product of `values` and the transpose of `weights`. The rows of both have `length` elements.
std::vector<std::int32_t> multiply(std::span<const std::int16_t> values, std::span<const std::int16_t> weights,
                                   std::size_t length) {
  constexpr std::size_t block_rows = 4;
  const std::size_t rows = values.size() / length, columns = weights.size() / length;
  std::vector<std::int32_t> products(rows * columns);
  std::size_t row = 0;
  for (; row + block_rows <= rows; row += block_rows) {
    multiply_rows<block_rows>(weights, &values[row * length], length, &products[row * columns]);
  }
  for (; row < rows; ++row) multiply_rows<1>(weights, &values[row * length], length, &products[row * columns]);
  return products;
}

}  // namespace

Shard::Shard(int index, int shards) : units_((hidden_units - index + shards - 1) / shards) {
  for (int layer = 0; layer < layers; ++layer) {
    auto& [in, out] = weights_[layer];
    out.resize(width * units_);
    for (std::size_t unit = 0; unit < units_; ++unit) {
      const auto seed = static_cast<unsigned>(2 * (layer * hidden_units + index + unit * shards));
      const Vector row = random_vector(seed), column = random_vector(seed + 1);
      in.insert(in.end(), row.begin(), row.end());
      for (int i = 0; i < width; ++i) out[i * units_ + unit] = column[i];
    }
  }
}

Terms Shard::terms(int layer, std::span<const Vector> inputs) const {
  if (units_ == 0) return Terms(inputs.size() * width);
  std::vector<std::int16_t> values;
  for (const Vector& input : inputs) values.insert(values.end(), input.begin(), input.end());
  const std::vector<std::int32_t> sums = multiply(values, weights_[layer].in, width);
  std::vector<std::int16_t> activations(sums.size());
  std::ranges::transform(sums, activations.begin(), [](std::int32_t sum) {
    return static_cast<std::int16_t>(std::clamp(sum / hidden_scale, 0, max_value));
  });
  return multiply(activations, weights_[layer].out, units_);
}

void finish_layer(std::span<Vector> values, const Terms& sum) {
  auto term = sum.begin();
  for (Vector& row : values) {
    for (std::int16_t& value : row) {
      value = static_cast<std::int16_t>(std::clamp(value + *term++ / output_scale, -max_value, max_value));
    }
  }
}

Vector random_vector(unsigned seed) {
  std::mt19937 random(seed);
  Vector values{};
  for (std::int16_t& value : values) {
    value = static_cast<std::int16_t>(static_cast<int>(random() % (2 * max_value + 1)) - max_value);
  }
  return values;
}

}  // namespace inference
