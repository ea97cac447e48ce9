#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace inference {

inline constexpr int width = 64;
inline constexpr int layers = 4;
inline constexpr int hidden_units = 1000;
inline constexpr int max_value = 127;

/// An input or an output, with values from `-max_value` to `max_value`.
using Vector = std::array<std::int16_t, width>;
/// What some of a layer's hidden units add to its output. The terms of all shards are summed.
using Terms = std::array<std::int32_t, width>;

/// One rank's share of the hidden units of a residual network. The network is quantised, so its sums are exact and
/// its answers do not depend on the number of shards.
class Shard {
 public:
  /// The weights come from fixed seeds, which stand for a checkpoint that every rank can read.
  Shard(int index, int shards);

  [[nodiscard]] Terms terms(int layer, const Vector& input) const;

 private:
  struct Unit {
    Vector in;
    Vector out;
  };
  std::array<std::vector<Unit>, layers> units_;
};

/// A layer's output, from its input and the sum of every shard's terms.
Vector layer_output(const Vector& input, const Terms& sum);

/// The same vector for a seed on every host.
Vector random_vector(unsigned seed);

}  // namespace inference
