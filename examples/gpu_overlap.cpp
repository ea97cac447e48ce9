// An all-reduce on the GPU, beside other work on the program's own stream. It needs a GPU for each rank.
//
//   tutti run -n 2 gpu_overlap
#include <cuda_runtime_api.h>
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <stdexcept>
#include <vector>

namespace {

constexpr std::int64_t count = 1 << 20;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

/// Stands for a kernel of the program's.
void fill_bytes(const tutti::Tensor& tensor, int byte) {
  check(cudaMemsetAsync(tensor.mutable_data(), byte, tensor.nbytes(), tensor.stream()));
}

asio::awaitable<void> take_step(tutti::Group world, cudaStream_t stream) {
  const auto gradients = tutti::Tensor::empty({count}, tutti::DType::u8, world.device(), stream);
  const tutti::Tensor activations = gradients.new_empty({count});

  fill_bytes(gradients, 1);
  const tutti::Work sum = world.all_reduce(gradients);  // It starts after the work above.
  fill_bytes(activations, 7);                           // This runs beside it.

  co_await tutti::cuda::order_on(sum, stream);  // The host waits for the launch, and the stream for the result.
  activations.narrow(0, 0, 1).copy_from(gradients.narrow(0, 0, 1));

  const tutti::Tensor seen = co_await tutti::cuda::to_host(activations.narrow(0, 0, 2));
  co_await sum;  // Only now is it known that the ranks agreed, and that none failed.
  const std::vector<std::uint8_t> values = seen.to_vector<std::uint8_t>();
  if (values[0] != world.size() || values[1] != 7) throw std::runtime_error("the result is wrong");
  fmt::print("rank {} on {} got the sum {}\n", world.rank(), world.device(), values[0]);
}

asio::awaitable<void> overlap(tutti::Group world) {
  co_await tutti::cuda::barrier(world);  // Connects, or says why NCCL cannot be used.
  cudaStream_t stream = nullptr;
  check(cudaSetDevice(world.device().index));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  co_await take_step(world, stream);
  check(cudaStreamDestroy(stream));  // It has outlived its tensors.
}

}  // namespace

int main() { return tutti::run(overlap); }
