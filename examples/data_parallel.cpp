// Data-parallel training. Every rank holds the same model and works on its own part of each batch. Averaging the
// gradients makes all ranks take the same step.
//
//   tutti run -n 2 data_parallel /usr/share/datasets/fashion-mnist
#include <fmt/core.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "training/idx.hpp"
#include "training/mlp.hpp"

namespace {

using training::DataSet;
using training::Images;
using training::Mlp;

constexpr std::size_t batch_per_rank = 64;
constexpr std::int64_t bucket_bytes = 32 << 10;  // The last two layers share a bucket.
constexpr int default_epochs = 3;
constexpr float first_learning_rate = 0.05F;

/// Averages the model's gradients over the ranks. It lists them as the backward pass finishes them: last layer first.
tutti::GradientBucketer make_bucketer(tutti::Group world, Mlp& model) {
  std::vector<std::span<float>> gradients;
  for (std::size_t layer = model.layer_count(); layer-- > 0;) gradients.push_back(model.gradient(layer));
  return {std::move(world), gradients, {.op = tutti::ReduceOp::avg, .bucket_bytes = bucket_bytes}};
}

asio::awaitable<void> take_step(Mlp& model, tutti::GradientBucketer& bucketer, float learning_rate) {
  for (std::size_t done = 0; done < model.layer_count(); ++done) {
    model.backward(model.layer_count() - 1 - done);
    bucketer.mark_ready(done);  // A full bucket's all_reduce starts here, ahead of the earlier layers' work.
  }
  co_await bucketer.finish();
  model.update(learning_rate);
}

/// Returns the mean loss.
asio::awaitable<double> train_epoch(tutti::Group world, Mlp& model, const Images& images, int epoch, int epochs) {
  // The ranks shuffle alike, and so take different images. The last batch wraps round to be full.
  std::vector<std::size_t> order(images.count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(epoch));
  const std::size_t batch_size = batch_per_rank * world.size();
  const std::size_t steps = (order.size() + batch_size - 1) / batch_size;
  const bool show_progress = world.rank() == 0 && isatty(STDOUT_FILENO) != 0;

  tutti::GradientBucketer bucketer = make_bucketer(world, model);
  std::vector<std::size_t> batch(batch_per_rank);
  std::array<double, 1> loss{};
  for (std::size_t step = 0; step < steps; ++step) {
    const std::size_t first = step * batch_size + world.rank() * batch_per_rank;
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i] = order[(first + i) % order.size()];
    loss[0] += model.forward(images, batch).loss;

    const float done = static_cast<float>(epoch * steps + step) / static_cast<float>(epochs * steps);
    co_await take_step(model, bucketer, first_learning_rate * (1 - done));
    if (show_progress) {
      fmt::print("epoch {}/{}  step {}/{}\r", epoch + 1, epochs, step + 1, steps);
      std::fflush(stdout);
    }
  }
  co_await world.all_reduce(loss);
  co_return loss[0] / static_cast<double>(steps * batch_size);
}

asio::awaitable<double> percent_correct(tutti::Group world, Mlp& model, const Images& images) {
  std::vector<std::size_t> mine;
  for (std::size_t index = world.rank(); index < images.count(); index += world.size()) mine.push_back(index);
  std::array<std::size_t, 1> correct{model.forward(images, mine).correct};
  co_await world.all_reduce(correct);
  co_return 100.0 * static_cast<double>(correct[0]) / static_cast<double>(images.count());
}

/// Compares every rank's weights with rank 0's, bit for bit.
asio::awaitable<void> check_weights_agree(tutti::Group world, Mlp& model) {
  std::array<int, 1> differences{};
  for (std::size_t layer = 0; layer < model.layer_count(); ++layer) {
    const std::span<const std::byte> mine = std::as_bytes(model.parameters(layer));
    std::vector<std::byte> reference(mine.begin(), mine.end());
    co_await world.broadcast(reference, /*root=*/0);
    if (!std::ranges::equal(mine, reference)) ++differences[0];
  }
  co_await world.all_reduce(differences);
  if (differences[0] != 0) throw std::runtime_error("the ranks' weights differ");
  if (world.rank() == 0) fmt::print("the weights are bit-identical on all {} ranks\n", world.size());
}

asio::awaitable<void> train(tutti::Group world, const DataSet& data, int epochs) {
  Mlp model({data.train.pixels_each, 128, 64, data.classes}, /*seed=*/world.rank());
  for (std::size_t layer = 0; layer < model.layer_count(); ++layer) {
    co_await world.broadcast(model.parameters(layer), /*root=*/0);
  }
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const double loss = co_await train_epoch(world, model, data.train, epoch, epochs);
    const double accuracy = co_await percent_correct(world, model, data.test);
    if (world.rank() != 0) continue;
    fmt::print("epoch {}/{}  loss {:.4f}  test accuracy {:.2f}%\n", epoch + 1, epochs, loss, accuracy);
    std::fflush(stdout);
  }
  co_await check_weights_agree(world, model);
}

int parse_epochs(const std::string& text) {
  int epochs = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, epochs).ptr != end || epochs < 1) {
    throw std::runtime_error(fmt::format("EPOCHS is '{}', not a positive integer", text));
  }
  return epochs;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw std::runtime_error("usage: data_parallel FOLDER_OF_IDX_FILES [EPOCHS]");
  const int epochs = argc == 3 ? parse_epochs(argv[2]) : default_epochs;
  const DataSet data = training::read_data_set(argv[1]);
  // The backward pass never returns to the loop, so a thread moves the gradients meanwhile.
  return tutti::run([&](tutti::Group world) { return train(std::move(world), data, epochs); },
                    {.progress = tutti::Progress::thread});
} catch (const std::exception& error) {
  fmt::print(stderr, "data_parallel: {}\n", error.what());
  return 1;
}
