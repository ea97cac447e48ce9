// Under a launcher: times a call that is ordered on a stream, beside the same through NCCL's own functions on a
// communicator that blocks and on one that does not. Each figure is the median of rounds that take the three in turn.
//
// On several GPUs the call is an f32 all_reduce. NCCL does nothing for that on one rank, which therefore sends to
// itself: small sizes then show the host's cost of a call.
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
constexpr std::int64_t large_bytes = 4 << 20;

void check(ncclResult_t result, std::string_view action) { nccl::check(result, action, /*rank=*/0); }

void settle(ncclComm_t comm, ncclResult_t state) {
  while (state == ncclInProgress) check(api().ncclCommGetAsyncError(comm, &state), "be asked");
  check(state, "finish");
}

asio::awaitable<ncclComm_t> connect_raw(Group world, bool blocks) {
  ncclUniqueId id{};
  if (world.rank() == 0) check(api().ncclGetUniqueId(&id), "make an id");
  co_await world.broadcast(std::span(id.internal), 0);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocks ? 1 : 0;
  ncclComm_t comm = nullptr;
  const ncclResult_t started = api().ncclCommInitRankConfig(&comm, world.size(), id, world.rank(), &config);
  settle(comm, started);
  co_return comm;
}

void call_raw(const Group& world, ncclComm_t comm, const Tensor& input, const Tensor& output) {
  void* data = output.mutable_data();
  Stream stream = output.stream();
  if (world.size() > 1)
    return settle(comm, api().ncclAllReduce(data, data, output.numel(), ncclFloat32, ncclAvg, comm, stream));
  api().ncclGroupStart();
  api().ncclSend(input.data(), input.nbytes(), ncclUint8, 0, comm, stream);
  api().ncclRecv(data, output.nbytes(), ncclUint8, 0, comm, stream);
  settle(comm, api().ncclGroupEnd());
}

Work call_tutti(const Group& world, const Tensor& input, const Tensor& output) {
  if (world.size() > 1) return world.all_reduce(output, {.op = ReduceOp::avg});
  Batch batch = world.batch();
  batch.send(input, 0);
  batch.recv(output, 0);
  return batch.submit();
}

void synchronize(const Tensor& tensor) {
  cuda::synchronize({.device = tensor.device().index, .stream = tensor.stream()});
}

/// Returns the microseconds for each call, made on `raw`, or through Tutti if that is null.
asio::awaitable<double> time_calls(Group world, ncclComm_t raw, Tensor input) {
  const int calls = input.nbytes() < large_bytes ? 200 : 20;
  const Tensor output = world.size() > 1 ? input.clone() : input.new_zeros(input.shape());
  synchronize(output);
  co_await world.barrier();
  std::vector<Work> works;
  const Instant start = Clock::now();
  for (int call = 0; call < calls; ++call) {
    if (raw != nullptr) {
      call_raw(world, raw, input, output);
    } else {
      works.push_back(call_tutti(world, input, output));
      co_await cuda::order_on(works.back(), output.stream());
    }
  }
  synchronize(output);
  const double microseconds = seconds_in(Clock::now() - start) * 1e6 / calls;
  co_await when_all(works);
  const Tensor last = co_await cuda::to_host(output.narrow(0, -1, 1));
  const float mean = static_cast<float>(world.size() + 1) / 2;
  if (std::abs(last.at<float>(0) - mean) > 0.01F) throw std::runtime_error("the result is wrong");
  co_return microseconds;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

asio::awaitable<void> compare_calls(Group world, Stream stream, std::int64_t most_bytes) {
  std::array<ncclComm_t, 3> comms{};
  comms[0] = co_await connect_raw(world, /*blocks=*/true);
  comms[1] = co_await connect_raw(world, /*blocks=*/false);
  if (world.rank() == 0) {
    fmt::print("{}, in us\n", world.size() > 1 ? "all_reduce" : "A send to this rank, with its receive");
    fmt::print("{:>10} {:>14} {:>18} {:>10}\n", "bytes", "NCCL blocking", "NCCL non-blocking", "Tutti");
  }
  for (std::int64_t bytes = 16; bytes <= most_bytes; bytes *= 16) {
    const std::vector<float> values(bytes / sizeof(float), static_cast<float>(world.rank() + 1));
    const Tensor input = co_await cuda::to_device(values, world.device(), stream);
    std::array<std::vector<double>, 3> times;
    for (std::size_t turn = 0; turn < rounds * comms.size(); ++turn) {
      const double time = co_await time_calls(world, comms[turn % comms.size()], input);
      times[turn % comms.size()].push_back(time);
    }
    if (world.rank() > 0) continue;
    fmt::print("{:>10} {:>14.1f} {:>18.1f} {:>10.1f}\n", bytes, median(times[0]), median(times[1]), median(times[2]));
  }
  for (ncclComm_t comm : std::span(comms).first(2)) {
    settle(comm, api().ncclCommFinalize(comm));
    check(api().ncclCommDestroy(comm), "end");
  }
}

/// Returns the microseconds for a copy through Tutti, or else through cudaMemcpyAsync and a wait for the stream.
double time_copy(const Tensor& to, const Tensor& from, cuda::Queue queue, bool is_tutti) {
  const Instant start = Clock::now();
  if (is_tutti) {
    cuda::copy(to, from).wait();
  } else {
    cuda::copy_rows({.to = static_cast<std::byte*>(to.mutable_data()),
                     .from = static_cast<const std::byte*>(from.data()),
                     .width = static_cast<std::size_t>(to.nbytes())},
                    queue);
    cuda::synchronize(queue);
  }
  return seconds_in(Clock::now() - start) * 1e6;
}

void compare_copies(cuda::Queue queue, std::int64_t most_bytes) {
  fmt::print("Copies of ordinary host memory, in us\n");
  fmt::print("{:>10} {:>14} {:>14} {:>14} {:>14}\n", "bytes", "CUDA to GPU", "Tutti to GPU", "CUDA to host",
             "Tutti to host");
  for (std::int64_t bytes = 4096; bytes <= most_bytes; bytes *= 16) {
    const Tensor host = Tensor::zeros({bytes}, DType::u8);
    const Tensor device = Tensor::zeros({bytes}, DType::u8, gpu(queue.device), queue.stream);
    std::array<std::vector<double>, 4> times;
    for (int round = 0; round < rounds; ++round) {
      for (const int way : {0, 1}) times[way].push_back(time_copy(device, host, queue, way == 1));
      for (const int way : {2, 3}) times[way].push_back(time_copy(host, device, queue, way == 3));
    }
    fmt::print("{:>10} {:>14.1f} {:>14.1f} {:>14.1f} {:>14.1f}\n", bytes, median(times[0]), median(times[1]),
               median(times[2]), median(times[3]));
  }
}

asio::awaitable<void> compare(Group everyone, std::int64_t most_bytes) {
  const int device = everyone.local_rank() % cuda::device_count();
  const Group world = co_await everyone.split(0, 0, {.device = device});
  cuda::adopt_thread(device);
  const std::shared_ptr<const cuda::Queue> queue = cuda::create_queue(device);
  co_await compare_calls(world, queue->stream, most_bytes);
  co_await world.close();
  if (everyone.rank() == 0) compare_copies(*queue, most_bytes);
}

}  // namespace

/// The one argument is the largest size, in bytes.
int main(int argc, char** argv) {
  const std::int64_t most_bytes = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : std::int64_t{256} << 20;
  return tutti::run([&](Group world) { return compare(std::move(world), most_bytes); });
}
