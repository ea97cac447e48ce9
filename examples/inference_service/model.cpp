#include "model.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace inference {
namespace {

// They bring typical sums back into the range of a value.
constexpr int hidden_scale = 512;
constexpr int output_scale = 4096;

int dot(std::span<const std::int16_t> weights, const std::int16_t* values) {
  return std::inner_product(weights.begin(), weights.end(), values, 0);
}

}  // namespace

Shard::Shard(int index, int shards) {
  for (int layer = 0; layer < layers; ++layer) {
    for (int unit = index; unit < hidden_units; unit += shards) {
      const unsigned seed = 2 * (layer * hidden_units + unit);
      weights_[layer].in.push_back(random_vector(seed));
      const Vector column = random_vector(seed + 1);
      for (int i = 0; i < width; ++i) weights_[layer].out[i].push_back(column[i]);
    }
  }
}

Terms Shard::terms(int layer, std::span<const Vector> inputs) const {
  const auto& [in, out] = weights_[layer];
  const std::size_t units = in.size();
  std::vector<std::int16_t> activations(inputs.size() * units);
  for (std::size_t unit = 0; unit < units; ++unit) {
    for (std::size_t row = 0; row < inputs.size(); ++row) {
      const int sum = dot(in[unit], inputs[row].data());
      activations[row * units + unit] = static_cast<std::int16_t>(std::clamp(sum / hidden_scale, 0, max_value));
    }
  }

  Terms terms(inputs.size() * width);
  for (int i = 0; i < width; ++i) {
    for (std::size_t row = 0; row < inputs.size(); ++row) {
      terms[row * width + i] = dot(out[i], activations.data() + row * units);
    }
  }
  return terms;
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
