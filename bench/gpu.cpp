// Under a launcher: times an f32 all_reduce that is ordered on a stream, beside the same through NCCL's own calls on a
// communicator that does not block. Each figure is the median of rounds that alternate between the two.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>

#include "backend/nccl/api.hpp"
#include "base/clock.hpp"
#include "cuda/gpu.hpp"

namespace {

using namespace tutti;
using nccl::api;

constexpr int rounds = 7;
constexpr double most_added_us = 5;
constexpr std::int64_t large_bytes = 4 << 20;
constexpr double least_share_of_bandwidth = 0.98;

void settle(ncclComm_t comm, ncclResult_t state) {
  while (state == ncclInProgress) nccl::check(api().ncclCommGetAsyncError(comm, &state), "be asked");
  nccl::check(state, "finish");
}

asio::awaitable<ncclComm_t> connect_raw(Group world) {
  ncclUniqueId id{};
  if (world.rank() == 0) nccl::check(api().ncclGetUniqueId(&id), "make an id");
  co_await world.broadcast(std::span(id.internal), 0);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  const ncclResult_t started = api().ncclCommInitRankConfig(&comm, world.size(), id, world.rank(), &config);
  settle(comm, started);
  co_return comm;
}

/// Returns the microseconds for each call, made on `raw`, or through Tutti if that is null.
asio::awaitable<double> time_calls(Group world, ncclComm_t raw, Tensor input, Tensor output, int calls) {
  co_await world.barrier();
  std::vector<Work> works;
  const Instant start = Clock::now();
  for (int call = 0; call < calls; ++call) {
    if (raw != nullptr) {
      void* data = output.mutable_data();
      settle(raw, api().ncclAllReduce(data, data, output.numel(), ncclFloat32, ncclAvg, raw, output.stream()));
    } else {
      works.push_back(world.all_reduce(output, {.op = ReduceOp::avg}));
      co_await cuda::order_on(works.back(), output.stream());
    }
  }
  cuda::synchronize({.device = world.device().index, .stream = output.stream()});
  const double microseconds = seconds_in(Clock::now() - start) * 1e6 / calls;
  co_await when_all(works);
  const Tensor last = co_await cuda::to_host(output.narrow(0, -1, 1));
  const float mean = static_cast<float>(world.size() - 1) / 2;
  if (std::abs(last.at<float>(0) - mean) > 0.01F) throw std::runtime_error("the average is wrong");
  output.copy_from(input);
  cuda::synchronize({.device = world.device().index, .stream = output.stream()});
  co_return microseconds;
}

asio::awaitable<void> compare(Group everyone, std::int64_t most_bytes) {
  const int device = everyone.local_rank() % cuda::device_count();
  const Group world = co_await everyone.split(0, 0, {.device = device});
  const std::shared_ptr<const cuda::Queue> queue = cuda::adopt_thread(device);
  ncclComm_t raw = co_await connect_raw(world);
  if (world.rank() == 0) fmt::print("{:>10} {:>12} {:>12}  target\n", "bytes", "NCCL us", "Tutti us");
  for (std::int64_t bytes = 16; bytes <= most_bytes; bytes *= 4) {
    const std::vector<float> values(bytes / sizeof(float), static_cast<float>(world.rank()));
    const Tensor input = co_await cuda::to_device(values, world.device(), queue->stream);
    const Tensor output = input.clone();
    std::array<std::vector<double>, 2> times;
    for (int index = 0; index < 2 * rounds; ++index) {
      const double time =
          co_await time_calls(world, index % 2 == 0 ? raw : nullptr, input, output, bytes < large_bytes ? 50 : 10);
      times[index % 2].push_back(time);
    }
    for (std::vector<double>& all : times) std::ranges::sort(all);
    const double theirs = times[0][rounds / 2];
    const double ours = times[1][rounds / 2];
    const bool is_met =
        bytes < large_bytes ? ours <= theirs + most_added_us : theirs / ours >= least_share_of_bandwidth;
    if (world.rank() == 0) {
      fmt::print("{:>10} {:>12.1f} {:>12.1f}  {}\n", bytes, theirs, ours, is_met ? "met" : "missed");
    }
  }
  settle(raw, api().ncclCommFinalize(raw));
  nccl::check(api().ncclCommDestroy(raw), "end");
  co_await world.close();
}

}  // namespace

/// The one argument is the largest size, in bytes.
int main(int argc, char** argv) {
  const std::int64_t most_bytes = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : std::int64_t{256} << 20;
  return tutti::run([&](Group world) { return compare(std::move(world), most_bytes); });
}
