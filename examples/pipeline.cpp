// Pipeline parallelism with a one-forward-one-backward schedule. Each rank holds one layer. Activations go up the ranks
// and gradients come down, in batches of a send and a receive.
//
//   tutti run -n 2 build/examples/pipeline
//
// It checks the gradients against one rank's, and measures the bubble: the share of a step in which a rank does not
// compute.
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "training/layer.hpp"

namespace {

using training::Layer;
using tutti::Tensor;
using Seconds = std::chrono::duration<double>;

constexpr int microbatches = 8;
constexpr int rows = 128;  // Of a microbatch.
constexpr int rounds = 5;

enum class Pass { forward, backward };
enum class Overlap { off, on };

/// Forward passes until the pipeline is full, then one of each in turn, then the backward passes that are left.
/// In the plain schedule each input is needed the moment that it is sent, so its journey cannot be hidden. Overlap gets
/// its slack from twice the warm-up, and pays by keeping more activations.
std::vector<Pass> schedule_of(int stage, int stages, Overlap overlap) {
  const int warm_up = std::min((overlap == Overlap::on ? 2 : 1) * (stages - 1 - stage), microbatches);
  std::vector<Pass> passes(warm_up, Pass::forward);
  for (int i = warm_up; i < microbatches; ++i) passes.insert(passes.end(), {Pass::forward, Pass::backward});
  passes.insert(passes.end(), warm_up, Pass::backward);
  return passes;
}

/// The CPU time of this thread, which leaves out the time that it loses to other threads.
Seconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// Takes every microbatch of `data` forward and back, and returns the time spent computing.
asio::awaitable<Seconds> run_step(tutti::Group world, Layer& layer, const std::vector<Tensor>& data, Overlap overlap) {
  const std::vector<Pass> passes = schedule_of(world.rank(), world.size(), overlap);
  const auto direction = [](Pass pass) { return pass == Pass::forward ? 1 : -1; };
  const auto exists = [&world](int rank) { return rank >= 0 && rank < world.size(); };
  const std::size_t lookahead = overlap == Overlap::on ? 1 : 0;

  std::vector<Tensor> inputs(passes.size());
  std::vector<tutti::Work> arrivals(passes.size());
  std::vector<tutti::Work> exchanges;
  tutti::Batch batch = world.batch();
  auto next_microbatch = data.begin();
  Tensor output;
  Seconds computing{};
  for (std::size_t i = 0, posted = 0; i < passes.size(); ++i) {
    // The batch has the last pass's send already. Alone, that could wait for a neighbour that is sending too.
    for (; posted <= i + lookahead && posted < passes.size(); ++posted) {
      const int source = world.rank() - direction(passes[posted]);
      if (!exists(source)) continue;
      inputs[posted] = Tensor::empty({rows, Layer::width}, tutti::DType::f32);
      arrivals[posted] = batch.recv(inputs[posted], source).work();
    }
    exchanges.push_back(batch.submit());
    // With overlap, the last output and the next input travel while this pass computes.
    const tutti::Work needed = overlap == Overlap::on ? arrivals[i] : exchanges.back();
    co_await needed;
    std::ignore = exchanges.back().ready();  // Starts the send now, in case the progress thread has no core to run on.

    // The first stage reads the data. The last starts from its own output, the gradient of half its squared length.
    Tensor input = std::move(inputs[i]);
    if (!exists(world.rank() - direction(passes[i]))) input = passes[i] == Pass::forward ? *next_microbatch++ : output;
    const Seconds start = thread_time();
    output = passes[i] == Pass::forward ? layer.forward(input) : layer.backward(input);
    computing += thread_time() - start;

    const int destination = world.rank() + direction(passes[i]);
    if (exists(destination)) batch.send(output, destination);
  }
  exchanges.push_back(batch.submit());
  co_await tutti::when_all(exchanges);
  co_return computing;
}

/// The gradient of one layer, when a single rank runs them all.
Layer::Matrix gradient_alone(int stage, int stages, const std::vector<Tensor>& data) {
  std::vector<Layer> layers;
  layers.reserve(stages);
  for (int i = 0; i < stages; ++i) layers.emplace_back(/*seed=*/i);
  for (Tensor values : data) {
    for (Layer& layer : layers) values = layer.forward(values);
    for (int i = stages - 1; i >= stage; --i) values = layers[i].backward(values);
  }
  return layers[stage].gradient();
}

struct Timing {
  double seconds;
  double bubble;
};

asio::awaitable<Timing> checked_step(tutti::Group world, const std::vector<Tensor>& data, const Layer::Matrix& expected,
                                     Overlap overlap) {
  Layer layer(/*seed=*/world.rank());
  co_await world.barrier();
  const auto start = std::chrono::steady_clock::now();
  const Seconds own = co_await run_step(world, layer, data, overlap);
  std::array elapsed{Seconds(std::chrono::steady_clock::now() - start).count()};
  if (layer.gradient() != expected) throw std::logic_error("the gradient differs from that of a single rank");

  std::array computing{own.count()};
  co_await world.all_reduce(elapsed, {.op = tutti::ReduceOp::max});
  co_await world.all_reduce(computing, {.op = tutti::ReduceOp::avg});
  co_return Timing{.seconds = elapsed[0], .bubble = 1 - computing[0] / elapsed[0]};
}

void print_median(const char* title, std::vector<Timing> timings) {
  std::ranges::sort(timings, {}, &Timing::seconds);
  const Timing median = timings[timings.size() / 2];
  fmt::print("{:16} bubble {:4.1f}%, {:.2f} ms a step\n", title, 100 * median.bubble, 1e3 * median.seconds);
}

asio::awaitable<void> pipeline(tutti::Group world) {
  const int stages = world.size();
  const std::vector<Tensor> data = training::random_rows(microbatches * rows, /*seed=*/stages).chunk(microbatches);
  const Layer::Matrix expected = gradient_alone(world.rank(), stages, data);

  std::vector<Timing> without;
  std::vector<Timing> with;
  for (int round = 0; round < rounds; ++round) {
    without.push_back(co_await checked_step(world, data, expected, Overlap::off));
    with.push_back(co_await checked_step(world, data, expected, Overlap::on));
  }
  if (world.rank() != 0) co_return;
  fmt::print("{} stages and {} microbatches gave the gradients of a single rank\n", stages, microbatches);
  print_median("without overlap", without);
  print_median("with overlap", with);
  fmt::print("{:16} bubble {:4.1f}%\n", "schedule alone", 100.0 * (stages - 1) / (microbatches + stages - 1));
}

}  // namespace

// A pass never returns to the loop, so a thread moves the data meanwhile.
int main() { return tutti::run(pipeline, {.progress = tutti::Progress::thread}); }
