// Times what meshes add: a change of shard dimension beside gather-then-chunk, and the making of a very large mesh.
//
//   tutti run -n 4 build/bench/mesh
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace {

using Clock = std::chrono::steady_clock;
using tutti::Tensor;

constexpr int rounds = 9;
constexpr int side = 4096;  // Of a square of 64 MiB.

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

using Reshard = asio::awaitable<Tensor> (*)(tutti::DistTensor rows);

asio::awaitable<Tensor> redistribute(tutti::DistTensor rows) {
  co_return co_await rows.redistribute({tutti::Shard{1}}).to_local();
}

asio::awaitable<Tensor> gather_then_chunk(tutti::DistTensor rows) {
  const Tensor whole = co_await rows.full_tensor();
  co_return tutti::split_into_shards(whole, 1, rows.mesh().size())[rows.mesh().local_rank()].contiguous();
}

/// One way's figures for each round.
struct Way {
  const char* name;
  Reshard reshard;
  std::vector<double> slowest_ms{};
  std::vector<double> sent_mib{};
};

asio::awaitable<Tensor> time_round(Way& way, tutti::DistTensor rows) {
  const tutti::Group& group = rows.mesh().group();
  co_await group.barrier();
  const std::uint64_t sent_before = group.counters().bytes_sent;
  const Clock::time_point start = Clock::now();
  const Tensor columns = co_await way.reshard(rows);
  way.slowest_ms.push_back(milliseconds_since(start));
  way.sent_mib.push_back(static_cast<double>(group.counters().bytes_sent - sent_before) / (1 << 20));
  co_await group.barrier();
  co_return columns;
}

asio::awaitable<void> compare_resharding(tutti::Group world) {
  const Tensor whole = Tensor::empty({side, side}, tutti::DType::i32);
  std::iota(whole.span<int>().begin(), whole.span<int>().end(), 0);
  const Tensor expected = tutti::split_into_shards(whole, 1, world.size())[world.rank()].contiguous();
  const tutti::DeviceMesh mesh(world, {world.size()});
  const tutti::DistTensor rows = co_await tutti::DistTensor::distribute(whole, mesh, {tutti::Shard{0}}, std::nullopt);

  std::vector<Way> ways{{.name = "redistribute", .reshard = redistribute},
                        {.name = "gather, then chunk", .reshard = gather_then_chunk}};
  for (int round = 0; round < rounds; ++round) {
    for (Way& way : ways) {
      const Tensor columns = co_await time_round(way, rows);
      if (!std::ranges::equal(columns.span<int>(), expected.span<int>())) throw std::logic_error("a shard is wrong");
    }
  }
  for (Way& way : ways) {
    co_await world.all_reduce(way.slowest_ms, {.op = tutti::ReduceOp::max});
    co_await world.all_reduce(way.sent_mib);
  }
  if (world.rank() != 0) co_return;
  fmt::print("\nShard(0) to Shard(1) of 64 MiB on {} ranks: medians of {} rounds\n\n", world.size(), rounds);
  fmt::print("{:20} {:>8} {:>22}\n", "", "ms", "MiB sent by all ranks");
  for (const Way& way : ways) {
    fmt::print("{:20} {:8.1f} {:22.1f}\n", way.name, median(way.slowest_ms), median(way.sent_mib));
  }
}

/// Everything from `init` on, for one rank of a fake world.
double time_large_mesh(const asio::any_io_executor& executor) {
  const Clock::time_point start = Clock::now();
  const tutti::Group world = tutti::init(executor, {.rank = 40'000, .world_size = 65'536, .backend = "fake"}).wait();
  const tutti::DeviceMesh mesh(world, {16, 64, 8, 8}, {"pp", "dp", "cp", "tp"});
  std::vector<tutti::DeviceMesh> slices;
  for (int subset = 1; subset < 1 << mesh.ndim(); ++subset) {
    tutti::DimNames names;
    for (int dim = 0; dim < mesh.ndim(); ++dim) {
      if ((subset >> dim) % 2 == 1) names.push_back(mesh.names()[dim]);
    }
    slices.push_back(mesh[names]);
  }
  return milliseconds_since(start);
}

asio::awaitable<void> time_meshes(tutti::Group world) {
  co_await compare_resharding(world);
  if (world.rank() != 0) co_return;
  std::vector<double> times(rounds);
  for (double& time : times) time = time_large_mesh(world.executor());
  fmt::print(
      "\nA fake mesh of 16 x 64 x 8 x 8 ranks, built and sliced in all 15 ways: {:.1f} ms, and at worst {:.1f}\n",
      median(times), std::ranges::max(times));
}

}  // namespace

// Only the native backend's bytes are counted.
int main() { return tutti::run(time_meshes, {.backend = "native"}); }
