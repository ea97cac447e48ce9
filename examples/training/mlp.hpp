#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "idx.hpp"

namespace training {

/// A multilayer perceptron that classifies images: ReLU between layers, and softmax with cross-entropy at the end.
class Mlp {
 public:
  struct Score {
    double loss = 0;  ///< Summed over the images.
    std::size_t correct = 0;
  };

  /// `widths` runs from the pixels in an image to the number of classes. The weights start random.
  Mlp(const std::vector<std::size_t>& widths, unsigned seed);

  [[nodiscard]] std::size_t layer_count() const { return layers_.size(); }
  /// A layer's weights, then its biases.
  [[nodiscard]] std::span<float> parameters(std::size_t layer) { return layers_[layer].parameters; }
  /// The gradient of the batch's mean loss, laid out as `parameters`.
  [[nodiscard]] std::span<float> gradient(std::size_t layer) { return layers_[layer].gradient; }

  /// Classifies the images whose indices are in `batch`.
  Score forward(const Images& images, std::span<const std::size_t> batch);

  /// Computes one layer's gradient, and touches no other's. Call it after `forward` on each layer, the last first.
  void backward(std::size_t layer);

  /// One step of gradient descent with momentum.
  void update(float learning_rate);

 private:
  struct Layer {
    std::size_t inputs = 0;
    std::size_t outputs = 0;
    std::vector<float> parameters;  ///< A row of `outputs` weights for each input, then a row of biases.
    std::vector<float> gradient;
    std::vector<float> velocity;
    std::vector<float> input;  ///< A row for each image of the batch.
    std::vector<float> error;  ///< The loss's derivative by each output, before ReLU. A row for each image.

    [[nodiscard]] std::vector<float> apply() const;
  };

  std::vector<Layer> layers_;
};

}  // namespace training
