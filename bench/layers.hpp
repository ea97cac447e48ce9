#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace bench {

/// One rank's share of a tensor-parallel stack of layers. A decode step is `restart`, and then for each layer
/// `multiply` and a sum of its result over the ranks, in place.
///
/// All layers share one narrow matrix, split by columns. It stays in the core's own cache, so that computing takes a
/// steady time, whatever other machines do with a cache that they share.
class Layers {
 public:
  static constexpr int count = 64;

  Layers(std::size_t width, int rank, int ranks);
  Layers(const Layers&) = delete;
  Layers& operator=(const Layers&) = delete;

  void restart();
  /// This rank's columns, times its part of the last result.
  std::span<float> multiply();
  /// Whether a step gave what one process computes in double precision.
  [[nodiscard]] bool is_right() const;

 private:
  std::size_t width_;
  std::size_t columns_;
  std::size_t first_column_;
  std::size_t all_columns_;
  std::vector<float> storage_;
  std::span<float> weights_;
  std::span<float> first_input_;
  std::span<float> input_;
  std::span<float> output_;
};

}  // namespace bench
