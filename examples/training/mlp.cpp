#include "mlp.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace training {
namespace {

constexpr float momentum = 0.9F;

template <class Matrix>
auto row(Matrix& matrix, std::size_t index, std::size_t width) {
  return std::span(matrix).subspan(index * width, width);
}

/// Both matrix products are sums of scaled rows, which vectorise as they are. About half of the factors are zero.
void add_scaled(std::span<float> sum, float factor, std::span<const float> term) {
  if (factor == 0) return;
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

/// Replaces `logits` with the derivative of their cross-entropy, times `scale`. Returns the cross-entropy.
float cross_entropy(std::span<float> logits, std::size_t label, float scale) {
  const float highest = std::ranges::max(logits);
  float sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  const float log_sum = highest + std::log(sum);
  const float loss = log_sum - logits[label];
  for (float& logit : logits) logit = std::exp(logit - log_sum) * scale;
  logits[label] -= scale;
  return loss;
}

}  // namespace

Mlp::Mlp(const std::vector<std::size_t>& widths, unsigned seed) : layers_(widths.size() - 1) {
  std::mt19937 random(seed);
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    Layer& layer = layers_[i];
    layer.inputs = widths[i];
    layer.outputs = widths[i + 1];
    layer.parameters = layer.gradient = layer.velocity = std::vector<float>((layer.inputs + 1) * layer.outputs);
    std::normal_distribution<float> weight(0, std::sqrt(2 / static_cast<float>(layer.inputs)));
    std::generate_n(layer.parameters.begin(), layer.inputs * layer.outputs, [&] { return weight(random); });
  }
}

std::vector<float> Mlp::Layer::apply() const {
  const std::size_t images = input.size() / inputs;
  std::vector<float> output(images * outputs);
  for (std::size_t image = 0; image < images; ++image) {
    const std::span<float> sum = row(output, image, outputs);
    for (std::size_t i = 0; i < inputs; ++i) add_scaled(sum, input[image * inputs + i], row(parameters, i, outputs));
    add_scaled(sum, 1, row(parameters, inputs, outputs));
  }
  return output;
}

Mlp::Score Mlp::forward(const Images& images, std::span<const std::size_t> batch) {
  std::vector<float> values;
  values.reserve(batch.size() * images.pixels_each);
  for (const std::size_t index : batch) {
    for (const std::uint8_t pixel : images.image(index)) values.push_back(static_cast<float>(pixel) / 255);
  }
  for (Layer& layer : layers_) {
    layer.input = std::move(values);
    values = layer.apply();
    if (&layer == &layers_.back()) break;
    for (float& value : values) value = std::max(value, 0.0F);
  }

  Score score;
  for (std::size_t image = 0; image < batch.size(); ++image) {
    const std::span<float> logits = row(values, image, layers_.back().outputs);
    const std::uint8_t label = images.labels[batch[image]];
    if (std::ranges::max_element(logits) - logits.begin() == label) ++score.correct;
    score.loss += cross_entropy(logits, label, 1 / static_cast<float>(batch.size()));
  }
  layers_.back().error = std::move(values);
  return score;
}

void Mlp::backward(std::size_t layer) {
  auto& [inputs, outputs, weights, slope, velocity, input, error] = layers_[layer];
  std::ranges::fill(slope, 0.0F);
  if (layer > 0) layers_[layer - 1].error.assign(input.size(), 0);
  for (std::size_t image = 0; image < input.size() / inputs; ++image) {
    const std::span<const float> blame = row(error, image, outputs);
    for (std::size_t i = 0; i < inputs; ++i) {
      const std::size_t at = image * inputs + i;
      add_scaled(row(slope, i, outputs), input[at], blame);
      if (layer == 0 || input[at] == 0) continue;  // Nothing passes back through a ReLU that gave zero.
      layers_[layer - 1].error[at] = std::inner_product(blame.begin(), blame.end(), &weights[i * outputs], 0.0F);
    }
    add_scaled(row(slope, inputs, outputs), 1, blame);
  }
}

void Mlp::update(float learning_rate) {
  // Left to decay, an idle weight's velocity would become subnormal, which most processors are slow at.
  constexpr float negligible = 1e-20F;
  for (Layer& layer : layers_) {
    for (std::size_t i = 0; i < layer.parameters.size(); ++i) {
      const float velocity = momentum * layer.velocity[i] + layer.gradient[i];
      layer.velocity[i] = std::abs(velocity) < negligible ? 0 : velocity;
      layer.parameters[i] -= learning_rate * velocity;
    }
  }
}

}  // namespace training
