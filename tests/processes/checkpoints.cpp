// Checkpoints of real processes. Their folder is in CHECKPOINT.
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

using checkpoint::State;

std::string checkpoint_path() {
  const char* path = std::getenv("CHECKPOINT");
  expect(path != nullptr, "CHECKPOINT to be set");
  return path;
}

bool is_filled_with(const DistTensor& tensor, int value) {
  const Tensor part = tensor.to_local();
  return std::ranges::count(part.span<int>(), value) == part.numel();
}

/// Checks that the last save is whole, and then saves one step after another until some rank is killed.
Task save_until_killed(Group world) {
  const DistTensor weights =
      DistTensor::zeros({300, 1000}, DType::i32, DeviceMesh(world, {world.size()}), {Shard{world.size() % 2}});
  std::array step{0};
  const State state = State().add("weights", weights).add("step", step);
  const bool is_first = checkpoint::contents(checkpoint_path()).empty();
  co_await world.barrier();
  const auto call = is_first ? checkpoint::save : checkpoint::load;
  co_await call(world, checkpoint_path(), state, CallOptions());
  expect(is_filled_with(weights, step[0]), "the weights of the saved step");
  report(fmt::format("loaded step {}", step[0]));
  co_await world.barrier();
  std::mt19937 random(number_in("SEED"));
  const std::chrono::microseconds delay(random() % 40'000);
  if (std::cmp_equal(random() % world.size(), world.rank())) {
    std::thread([delay] {
      std::this_thread::sleep_for(delay);
      std::raise(SIGKILL);
    }).detach();
  }
  try {
    while (true) {
      std::ranges::fill(weights.to_local().span<int>(), ++step[0]);
      co_await checkpoint::save(world, checkpoint_path(), state);
    }
  } catch (const Error& error) {
    expect(error.code() == errc::peer_lost || error.code() == errc::aborted, error.what());
  }
  report("done");
}

std::int64_t peak_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss << 10;
}

std::int64_t bytes_read() {
  std::string label;
  std::int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

/// A tensor of 128 MiB is saved by rows and loaded by columns.
Task load_only_the_shard(Group world) {
  const DeviceMesh mesh(world, {world.size()});
  const DistTensor rows = DistTensor::zeros({512, 65'536}, DType::i32, mesh, {Shard{0}});
  const DistTensor columns = DistTensor::zeros(rows.shape(), DType::i32, mesh, {Shard{1}});
  std::ranges::fill(rows.to_local().span<int>(), 7);
  std::ranges::fill(columns.to_local().span<int>(), 1);
  co_await world.barrier();
  const std::int64_t peak = peak_bytes();
  co_await checkpoint::save(world, checkpoint_path(), State().add("w", rows));
  const std::int64_t before = bytes_read();
  co_await checkpoint::load(world, checkpoint_path(), State().add("w", columns));
  const double share = static_cast<double>(bytes_read() - before) / static_cast<double>(columns.to_local().nbytes());
  const std::int64_t added = peak_bytes() - peak;
  expect(is_filled_with(columns, 7), "the saved values");
  expect(share < 1.1 && added < (16 << 20),
         fmt::format("to read and keep little, but read {:.2f} shards and added {} bytes", share, added));
  if (world.rank() == 0)
    report(fmt::format("# a load read {:.3f} times its shard, and with the save added {} KiB", share, added >> 10));
  report("done");
}

/// These two are the other half of safetensors_test.py.
Task save_for_python(Group world) {
  const Tensor whole = Tensor::empty({5, 3}, DType::i32);
  std::iota(whole.span<int>().begin(), whole.span<int>().end(), 1);
  const std::array step{std::int64_t{7}};
  const std::array halves{Float16(0.5F), Float16(-2.0F)};
  const DistTensor rows = DistTensor::distribute(whole, DeviceMesh(world, {world.size()}), {Shard{0}}, std::nullopt);
  const State state = State().add("w", rows).add("step", step).add("halves", halves);
  co_await checkpoint::save(world, checkpoint_path(), state);
}

Task load_from_python(Group world) {
  const DistTensor columns = DistTensor::zeros({4, 5}, DType::f32, DeviceMesh(world, {world.size()}), {Shard{1}});
  const Tensor flag = Tensor::zeros({}, DType::boolean);
  const State state = State().add("größe", columns).add("flag", flag);
  co_await checkpoint::load(world, checkpoint_path(), state);
  std::vector<float> expected(20);
  std::iota(expected.begin(), expected.end(), 0.0F);
  const Tensor whole = co_await columns.full_tensor();
  expect(whole.to_vector<float>() == expected && flag.at<bool>(), "what Python wrote");
}

}  // namespace

Scenarios checkpoints() {
  return {{"save_until_killed", save_until_killed},
          {"load_only_the_shard", load_only_the_shard},
          {"save_for_python", save_for_python},
          {"load_from_python", load_from_python}};
}

}  // namespace tutti::scenario
