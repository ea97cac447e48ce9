// Times Gloo's own sum over loopback, with nothing of Tutti's in between. The ranks meet in FOLDER, which must be
// empty. `calls.hpp` describes the other arguments.
//
//   tutti run -n 2 gloo_peer FOLDER - 0.1 all_reduce 1024 0 unchanged vector
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/config.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>

#include "peer.hpp"

namespace {

class Gloo {
 public:
  Gloo(int rank, int ranks, const std::string& folder) {
    const auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
    gloo::rendezvous::FileStore store(folder);
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    context->connectFullMesh(store, device);
    context_ = context;
  }

  static std::string name() {
    return "Gloo " + std::to_string(GLOO_VERSION_MAJOR) + "." + std::to_string(GLOO_VERSION_MINOR) + "." +
           std::to_string(GLOO_VERSION_PATCH);
  }

  [[nodiscard]] int rank() const { return context_->rank; }
  [[nodiscard]] int ranks() const { return context_->size; }

  void barrier() const {
    gloo::BarrierOptions options(context_);
    gloo::barrier(options);
  }

  [[nodiscard]] double largest(double value) const {
    all_reduce<double>({&value, 1}, gloo::max<double>);
    return value;
  }

  static double with_receive_posted(const auto& /*time*/) { refuse(); }

  void run(const bench::Work& work, std::int64_t /*turn*/) const {
    if (work.call.kind != bench::Kind::all_reduce || work.call.nonblocking > 0) refuse();
    all_reduce<float>(work.output, gloo::sum<float>);
  }

 private:
  using Combine = void (*)(void*, const void*, const void*, std::size_t);

  [[noreturn]] static void refuse() { throw std::invalid_argument("only a blocking all_reduce is timed"); }

  template <class T>
  void all_reduce(std::span<T> data, Combine combine) const {
    gloo::AllreduceOptions options(context_);
    options.setOutput(data.data(), data.size());
    options.setReduceFunction(combine);
    gloo::allreduce(options);
  }

  std::shared_ptr<gloo::Context> context_;
};

}  // namespace

int main(int argc, char** argv) {
  const char* rank = std::getenv("RANK");
  const char* ranks = std::getenv("WORLD_SIZE");
  if (argc < 2 || rank == nullptr || ranks == nullptr) {
    std::fputs("Usage: tutti run -n N gloo_peer FOLDER PROBE SECONDS [NAME BYTES NONBLOCKING INPUT MEMORY]...\n",
               stderr);
    return 2;
  }
  try {
    Gloo library(std::stoi(rank), std::stoi(ranks), argv[1]);
    bench::time_calls(library, {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gloo_peer: %s\n", error.what());
    return 1;
  }
}
