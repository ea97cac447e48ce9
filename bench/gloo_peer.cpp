// Times Gloo's own in-place float sum over loopback, with nothing of Tutti's in between, and checks its results.
//
//   tutti run -n 2 gloo_peer FOLDER BYTES...
//
// The ranks meet in FOLDER, which must be empty. It prints the library's name, and then the microseconds for each
// size, one to a line.
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/config.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "method.hpp"

namespace {

using Context = std::shared_ptr<gloo::Context>;
using Combine = void (*)(void*, const void*, const void*, std::size_t);

template <class T>
void all_reduce(const Context& context, std::span<T> data, Combine combine) {
  gloo::AllreduceOptions options(context);
  options.setOutput(data.data(), data.size());
  options.setReduceFunction(combine);
  gloo::allreduce(options);
}

void barrier(const Context& context) {
  gloo::BarrierOptions options(context);
  gloo::barrier(options);
}

/// Negative if the sum is wrong.
double time_sum(const Context& context, std::size_t bytes) {
  std::vector<float> data(bytes / sizeof(float));
  const auto sum = [&] { all_reduce<float>(context, data, gloo::sum<float>); };
  if (!bench::sums_rightly(data, context->rank, context->size, sum)) return -1;
  return bench::time_one_run([&](long runs) {
    barrier(context);
    const auto start = std::chrono::steady_clock::now();
    for (long i = 0; i < runs; ++i) sum();
    std::array seconds{std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
    all_reduce<double>(context, seconds, gloo::max<double>);
    return seconds[0];
  });
}

}  // namespace

int main(int argc, char** argv) {
  const char* rank = std::getenv("RANK");
  const char* ranks = std::getenv("WORLD_SIZE");
  if (argc < 2 || rank == nullptr || ranks == nullptr) {
    std::fputs("Usage: tutti run -n N gloo_peer FOLDER BYTES...\n", stderr);
    return 2;
  }
  const auto context = std::make_shared<gloo::rendezvous::Context>(std::stoi(rank), std::stoi(ranks));
  gloo::rendezvous::FileStore store(argv[1]);
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  context->connectFullMesh(store, device);
  if (context->rank == 0) std::printf("Gloo %d.%d.%d\n", GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH);
  for (int i = 2; i < argc; ++i) {
    const double seconds = time_sum(context, std::stoul(argv[i]));
    if (seconds < 0) {
      std::fprintf(stderr, "gloo_peer: the sum of %s bytes is wrong on rank %s\n", argv[i], rank);
      return 1;
    }
    if (context->rank == 0) std::printf("%.4f\n", seconds * 1e6);
  }
  barrier(context);
}
