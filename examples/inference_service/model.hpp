#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace inference {

inline constexpr int width = 64;
inline constexpr int layers = 4;
inline constexpr int hidden_units = 1000;
inline constexpr int max_value = 127;

/// An input or an output, with values from `-max_value` to `max_value`.
using Vector = std::array<std::int16_t, width>;
/// What some of a layer's hidden units add to its outputs: `width` for each input. The terms of all shards are summed.
using Terms = std::vector<std::int32_t>;

/// One rank's share of the hidden units of a residual network. The network is quantised, so its sums are exact and
/// its answers do not depend on the number of shards.
class Shard {
 public:
  /// The weights come from fixed seeds, which stand for a checkpoint that every rank can read.
  Shard(int index, int shards);

  /// Two matrix products, which cost less for each input when there are several.
  [[nodiscard]] Terms terms(int layer, std::span<const Vector> inputs) const;

 private:
  struct Weights {
    std::vector<std::int16_t> in;   ///< A row for each hidden unit.
    std::vector<std::int16_t> out;  ///< A column for each hidden unit.
  };
  std::size_t units_;
  std::array<Weights, layers> weights_;
};

/// Turns a layer's inputs into its outputs, given the sum of every shard's terms.
void finish_layer(std::span<Vector> values, const Terms& sum);

/// The same vector for a seed on every host.
Vector random_vector(unsigned seed);

}  // namespace inference
