#pragma once

#include <tutti/tensor.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <random>

namespace training {

/// A dense layer with a leaky ReLU, which may have several microbatches between their two passes.
class Layer {
 public:
  static constexpr int width = 128;
  using Matrix = std::array<std::array<float, width>, width>;

  explicit Layer(unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal(0, 0.125F);
    for (int i = 0; i < width; ++i) {
      for (int j = 0; j < width; ++j) weights_[i][j] = transposed_[j][i] = normal(random);
    }
  }

  /// Takes and returns rows of `width`. Both are kept, and must stay as they are, until their backward pass.
  tutti::Tensor forward(const tutti::Tensor& input) {
    tutti::Tensor output = product(input, weights_);
    for (float& value : output.span<float>()) value = std::max(value, leak * value);
    saved_.push_back({input, output});
    return output;
  }

  /// For the oldest microbatch: takes the gradient of the output, adds to `gradient`, and returns that of the input.
  tutti::Tensor backward(const tutti::Tensor& output_gradient) {
    const Saved saved = std::move(saved_.front());
    saved_.pop_front();
    const tutti::Tensor slopes = output_gradient.clone();
    const std::span<float> slope = slopes.span<float>();
    const std::span<const float> input = saved.input.span<const float>();
    const std::span<const float> output = saved.output.span<const float>();
    for (std::size_t i = 0; i < slope.size(); ++i) slope[i] *= output[i] < 0 ? leak : 1;
    for (std::size_t row = 0; row < slope.size(); row += width) {
      for (int i = 0; i < width; ++i) add_multiple(gradient_[i].data(), input[row + i], &slope[row]);
    }
    return product(slopes, transposed_);
  }

  /// Of the weights, summed over the backward passes so far.
  [[nodiscard]] const Matrix& gradient() const noexcept { return gradient_; }

 private:
  static constexpr float leak = 0.1F;

  struct Saved {
    tutti::Tensor input;
    tutti::Tensor output;
  };

  static void add_multiple(float* sum, float factor, const float* row) {
    for (int j = 0; j < width; ++j) sum[j] += factor * row[j];
  }

  static tutti::Tensor product(const tutti::Tensor& rows, const Matrix& matrix) {
    tutti::Tensor result = rows.new_zeros(rows.shape());
    const std::span<const float> in = rows.span<const float>();
    const std::span<float> out = result.span<float>();
    for (std::size_t row = 0; row < in.size(); row += width) {
      for (int i = 0; i < width; ++i) add_multiple(&out[row], in[row + i], matrix[i].data());
    }
    return result;
  }

  Matrix weights_{};
  Matrix transposed_{};
  Matrix gradient_{};
  std::deque<Saved> saved_;
};

/// Input for a `Layer`.
inline tutti::Tensor random_rows(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  tutti::Tensor rows = tutti::Tensor::empty({count, Layer::width}, tutti::DType::f32);
  for (float& value : rows.span<float>()) value = uniform(random);
  return rows;
}

}  // namespace training
