// Every library's decode step links this one object, so they all compute with the same machine code.
#include "layers.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "base/hash.hpp"

namespace bench {
namespace {

constexpr std::size_t page_floats = 4096 / sizeof(float);
constexpr std::size_t most_columns = 16;

/// A pseudo-random value, uniform between -1 and 1, so its variance is a third.
float noise(std::uint64_t stream, std::uint64_t index) {
  return static_cast<float>(static_cast<int>(tutti::mix(stream, index) >> 48) - 32'768) / 32'768;
}

/// A factor that keeps a vector's length about the same from layer to layer, clear of overflow and of slow subnormals.
float weight_scale(std::size_t columns) { return std::sqrt(3 / static_cast<float>(columns)); }

#if defined(__x86_64__)
[[gnu::target_clones("avx2", "default")]]
#endif
void add_columns(float* __restrict output, const float* weights, std::span<const float> input, std::size_t width) {
  for (const float factor : input) {
    for (std::size_t row = 0; row < width; ++row) output[row] += factor * weights[row];
    weights += width;
  }
}

}  // namespace

Layers::Layers(std::size_t width, int rank, int ranks)
    : width_(width),
      columns_(std::min(most_columns, width / ranks)),
      first_column_(columns_ * rank),
      all_columns_(columns_ * ranks),
      storage_(page_floats + (3 + columns_) * width) {
  // Alignment changes the product's speed by more than any library does, so it is not left to each program's heap.
  const std::size_t past_page = reinterpret_cast<std::uintptr_t>(storage_.data()) / sizeof(float) % page_floats;
  const std::span<float> aligned = std::span(storage_).subspan(page_floats - past_page);
  first_input_ = aligned.first(width);
  input_ = aligned.subspan(width, width);
  output_ = aligned.subspan(2 * width, width);
  weights_ = aligned.subspan(3 * width);

  const float scale = weight_scale(all_columns_);
  for (std::size_t row = 0; row < width; ++row) first_input_[row] = noise(count, row);
  for (std::size_t i = 0; i < columns_ * width; ++i) weights_[i] = scale * noise(0, first_column_ * width + i);
}

void Layers::restart() { std::ranges::copy(first_input_, output_.begin()); }

std::span<float> Layers::multiply() {
  std::swap(input_, output_);
  std::ranges::fill(output_, 0.0F);
  add_columns(output_.data(), weights_.data(), input_.subspan(first_column_, columns_), width_);
  return output_;
}

bool Layers::is_right() const {
  const float scale = weight_scale(all_columns_);
  std::vector<double> expected(first_input_.begin(), first_input_.end());
  for (int layer = 0; layer < count; ++layer) {
    const std::vector<double> input = std::exchange(expected, std::vector<double>(width_));
    for (std::size_t column = 0; column < all_columns_; ++column) {
      for (std::size_t row = 0; row < width_; ++row) {
        expected[row] += input[column] * (scale * noise(0, column * width_ + row));
      }
    }
  }
  const double tolerance = 1e-4 * std::ranges::max(expected);
  return std::ranges::equal(output_, expected,
                            [&](double got, double want) { return std::abs(got - want) < tolerance; });
}

}  // namespace bench
