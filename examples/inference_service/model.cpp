#include "model.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace inference {
namespace {

// They bring typical sums back into the range of a value.
constexpr int hidden_scale = 512;
constexpr int output_scale = 4096;

}  // namespace

Shard::Shard(int index, int shards) {
  for (int layer = 0; layer < layers; ++layer) {
    for (int unit = index; unit < hidden_units; unit += shards) {
      const unsigned seed = 2 * (layer * hidden_units + unit);
      units_[layer].push_back({.in = random_vector(seed), .out = random_vector(seed + 1)});
    }
  }
}

Terms Shard::terms(int layer, const Vector& input) const {
  Terms terms{};
  for (const Unit& unit : units_[layer]) {
    const int sum = std::inner_product(input.begin(), input.end(), unit.in.begin(), 0);
    const auto activation = static_cast<std::int16_t>(std::clamp(sum / hidden_scale, 0, max_value));
    for (int i = 0; i < width; ++i) terms[i] += activation * unit.out[i];
  }
  return terms;
}

Vector layer_output(const Vector& input, const Terms& sum) {
  Vector output{};
  for (int i = 0; i < width; ++i) {
    output[i] = static_cast<std::int16_t>(std::clamp(input[i] + sum[i] / output_scale, -max_value, max_value));
  }
  return output;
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
