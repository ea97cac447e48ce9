// Sharded tensors, held to gathering the whole and sharding it again.
#include "mesh/placements.hpp"
#include "mesh/worlds.hpp"

namespace tutti::test {
namespace {

/// This rank's shard of `whole`, by `Tensor::chunk` alone.
Tensor resharded(Tensor whole, const DeviceMesh& mesh, const Placements& placements) {
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!placements[dim].is_shard()) continue;
    const std::vector<Tensor> chunks = whole.chunk(mesh.size(dim), placements[dim].dim());
    const int own = mesh.local_rank(dim);
    whole = own < std::ssize(chunks) ? chunks[own] : whole.narrow(placements[dim].dim(), 0, 0);
  }
  return whole;
}

/// `whole` as a sharded tensor, with different terms on the ranks of each `Partial`, whose sum or maximum is the shard.
DistTensor placed(const Tensor& whole, const DeviceMesh& mesh, const Placements& placements) {
  const Tensor local = resharded(whole, mesh, placements).clone();
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!placements[dim].is_partial()) continue;
    const int count = mesh.size(dim);
    const int own = mesh.local_rank(dim);
    const bool is_sum = placements[dim].op() == ReduceOp::sum;
    int index = 0;
    for (int& value : local.span<int>()) {
      const bool holds_it = ++index % count == own;
      value = is_sum ? (holds_it ? value - ((count - 1) * index) : index) : value - (holds_it ? 0 : index);
    }
  }
  return DistTensor::from_local(local, mesh, placements, whole.shape());
}

/// Checks this rank's part, once plain collectives have reduced what is partial.
void check_holds(const DistTensor& tensor, const Tensor& whole) {
  AsyncTensor local = tensor.to_local();
  for (int dim = 0; dim < tensor.mesh().ndim(); ++dim) {
    const Placement placement = tensor.placements()[dim];
    if (placement.is_partial()) local = all_reduce(local, {tensor.mesh(), dim}, {.op = placement.op()});
  }
  const Tensor expected = resharded(whole, tensor.mesh(), tensor.placements());
  CHECK_MESSAGE((local.shape() == expected.shape() && local.to_vector<int>() == expected.to_vector<int>()),
                fmt::format("{} has {} and not {}", tensor, local, expected));
}

void try_random_redistributions(const DeviceMesh& mesh, int rounds) {
  RandomInts random(mesh.size() + mesh.ndim());
  for (int round = 0; round < rounds; ++round) {
    Shape shape;
    for (int dim = random.between(round % 10 == 0 ? 0 : 1, 3); dim > 0; --dim) {
      shape.push_back(random.between(round % 4 == 0 ? 0 : 1, 9));
    }
    const auto dims = static_cast<int>(shape.size());
    const ReduceOp op = round % 3 == 0 ? ReduceOp::max : ReduceOp::sum;
    const Tensor whole = counting(shape, 1);
    const DistTensor from = placed(whole, mesh, random_placements(random, mesh.ndim(), dims, op));
    const Placements to = random_target(random, from.placements(), dims, op);
    INFO(to_string(from), " to ", to_string(to));

    MeshTopology uneven = assumed_topology(mesh.shape());
    for (DimTopology& dim : uneven) dim = {dim.size, 1.0 * random.between(1, 100), {}, {}};
    const int source = random.between(0, mesh.size() - 1);
    const bool is_source = mesh.ranks()[source] == mesh.group(0).global_rank(mesh.local_rank(0));
    // All are started before any is waited for.
    const std::vector<DistTensor> results{
        from.redistribute(to), from.redistribute(RedistributePlan::greedy(from.spec(), to, uneven)),
        from.redistribute(RedistributePlan::cheapest(from.spec(), to, uneven)),
        DistTensor::distribute(counting(shape, is_source ? 1 : -1000), mesh, to, source)};
    for (const DistTensor& result : results) check_holds(result, whole);
    check_holds(from, whole);
  }
}

TEST_CASE("every redistribution gives what gathering and sharding again would") {
  on_backend(8, [](Group world) -> Task {
    for (const DeviceMesh& mesh :
         {DeviceMesh(world, {2, 2, 2}), DeviceMesh::from_ranks(world, {2, 1, 3}, {5, 0, 3, 7, 1, 2})}) {
      if (mesh.coordinate()) try_random_redistributions(mesh, 40);
    }
    co_await world.barrier();
  });
}

TEST_CASE("0, 1 and 5 rows on 4 ranks make a round trip through every pair of placements") {
  on_backend(4, [](Group world) -> Task {
    const DeviceMesh mesh(world, {4});
    const std::vector<Placement> all{Shard{0}, Shard{1}, Replicate{}, Partial{}};
    for (const int rows : Ints{0, 1, 5}) {
      const Tensor whole = counting({rows, 3}, 1);
      for (std::size_t pair = 0; pair < 16; ++pair) {
        const Placement first = all[pair / 4];
        const Placement second = all[pair % 4];
        DistTensor tensor = co_await DistTensor::distribute(whole, mesh, {first});
        for (const Placement next : std::array{second, first}) {
          if (next.is_partial()) tensor = tensor.redistribute({Replicate{}});
          tensor = co_await tensor.redistribute({next});
          check_holds(tensor, whole);
        }
        const Tensor back = co_await tensor.full_tensor();
        CHECK(back.shape() == whole.shape());
        CHECK(back.to_vector<int>() == whole.to_vector<int>());
      }
    }
  });
}

/// Both zeros, both infinities, a NaN, subnormals and ordinary values, repeated until there are `count`.
Tensor awkward_values(DType dtype, std::int64_t count) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr std::array values{-0.0F,  0.0F,   infinity, -infinity, std::numeric_limits<float>::quiet_NaN(),
                              1e-40F, -1e-7F, 1.5F,     -0.0F};
  Tensor tensor = Tensor::empty({count}, dtype);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    std::size_t next = 0;
    const auto value = [&] { return values[next++ % values.size()]; };
    for (T& element : tensor.span<T>()) {
      if constexpr (requires { typename T::value_type; }) {
        element = T{value(), value()};
      } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
        element = static_cast<T>(next++ % 3);
      } else {
        element = T(value());
      }
    }
  });
  return tensor;
}

void check_partial_round_trip(const DeviceMesh& mesh, const Tensor& whole, ReduceOp op) {
  INFO(fmt::format("{} of {} {} on {}", op, whole.numel(), whole.dtype(), mesh));
  const Placements partials = std::vector<Placement>(mesh.ndim(), Partial{op});
  const Placements shards = std::vector<Placement>(mesh.ndim(), Shard{0});
  const DistTensor sharded = DistTensor::distribute(whole, mesh, shards);
  const DistTensor partial = sharded.redistribute(std::vector<Placement>(mesh.ndim())).redistribute(partials);
  const std::array<DistTensor, 3> ways{partial, partial.redistribute(shards),
                                       DistTensor::distribute(whole, mesh, partials)};
  for (const DistTensor& tensor : ways) {
    const Tensor back = tensor.full_tensor();
    CHECK(std::memcmp(back.data(), whole.data(), whole.nbytes()) == 0);
  }
  CHECK(partial.to_local().is_contiguous());
}

TEST_CASE("becoming partial and back keeps every bit, even of -0.0") {
  on_backend(4, [](Group world) -> Task {
    for (const DeviceMesh& mesh : {DeviceMesh(world, {4}), DeviceMesh(world, {2, 2})}) {
      for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
        for (const ReduceOp op : {ReduceOp::sum, ReduceOp::avg, ReduceOp::product, ReduceOp::min, ReduceOp::max}) {
          check_partial_round_trip(mesh, awkward_values(dtype, 19), op);
        }
      }
      for (const DType dtype : {DType::boolean, DType::i8, DType::u64}) {
        for (const ReduceOp op : {ReduceOp::sum, ReduceOp::product, ReduceOp::band, ReduceOp::bor, ReduceOp::bxor}) {
          check_partial_round_trip(mesh, awkward_values(dtype, 19), op);
        }
      }
      for (const std::int64_t count : {19, 40'009}) {
        for (const DType dtype : {DType::bf16, DType::complex64, DType::complex128}) {
          check_partial_round_trip(mesh, awkward_values(dtype, count), ReduceOp::sum);
        }
        check_partial_round_trip(mesh, awkward_values(DType::f32, count), ReduceOp::product);
      }
    }
    co_await world.barrier();
  });
}

TEST_CASE("every rank holds the producer of its input, whether or not it reads that input or is in the mesh") {
  on_backend(3, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2});
    const Ints ones(1000, 1);
    const std::vector<std::function<Work(const AsyncTensor&)>> calls{
        [&](const AsyncTensor& sum) { return DistTensor::distribute(sum, mesh, {Shard{0}}).work(); },
        [&](const AsyncTensor& sum) { return check_tensor_meta(sum, mesh); },
        [&](const AsyncTensor& sum) {
          return DistTensor::from_local(sum, mesh, {Replicate{}}, sum.shape()).redistribute({Partial{}}).work();
        }};
    for (const auto& call : calls) {
      // Rank 0 comes last, so the others drop their handles of a sum that is unfinished.
      if (world.rank() == 0) co_await world.barrier({.key = 1});
      const Work work = call(all_reduce(ones, world));
      if (world.rank() != 0) co_await world.barrier({.key = 1});
      co_await work;
      co_await world.barrier();
    }
  });
}

TEST_CASE("local shards 2, 3, 4 and 5 wide are refused") {
  on_backend(4, [](Group world) -> Task {
    const DeviceMesh mesh = DeviceMesh::from_ranks(world, {4}, {0, 1, 2, 3}, "tp", {{.name = "tp"}});
    const DistTensor even = co_await DistTensor::from_local(counting({2}, 2 * world.rank()), mesh, {Shard{0}});
    CHECK(even.full_tensor().to_vector<int>() == counting({8}).to_vector<int>());

    const Tensor local = counting({2, 2 + world.rank()});
    if (world.rank() != 2) CHECK_REJECTED("has the shape", DistTensor::from_local(local, mesh, {Shard{1}}, {2, 14}));
    co_await world.barrier();
    const std::optional<Error> error = co_await failure_of(DistTensor::from_local(local, mesh, {Shard{1}}).work());
    check_error(error, errc::mismatch, "rank 0 has i32 [2, 2] but rank 1 has i32 [2, 3]");
    co_await world.barrier();
  });
}

TEST_CASE("replicated values become partial under every reduction, exactly") {
  on_backend(3, [](Group world) -> Task {
    const DeviceMesh mesh(world, {3});
    const Tensor whole = counting({7}, -3);
    for (int op = 0; op <= static_cast<int>(ReduceOp::bxor); ++op) {
      check_holds(DistTensor::distribute(whole, mesh, {Partial{static_cast<ReduceOp>(op)}}, std::nullopt), whole);
    }
    const auto bits_of_floats = [&] { DistTensor::distribute(Tensor(), mesh, {Partial{ReduceOp::bor}}); };
    check_error(error_of(bits_of_floats), errc::unsupported, "Partial(bor) is not defined for f32, which has sum");
    co_await world.barrier();
  });
}

TEST_CASE("a chain of redistributions starts at once, and later calls keep their places") {
  on_backend(4, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2, 2});
    const Ints values = counting({15}).to_vector<int>();
    const Tensor whole = Tensor::borrow(values, {5, 3});  // The last handle must stand for those that are dropped.
    // Rank 3 starts only once the others have made every call.
    if (world.rank() == 3) co_await world.barrier();
    const AsyncDistTensor last = DistTensor::distribute(whole, mesh, {Shard{0}, Shard{0}})
                                     .redistribute({Shard{1}, Replicate{}})
                                     .redistribute({Shard{1}, Shard{0}});
    const AsyncTensor count = all_reduce(counting({1}, 1), {mesh, 0});
    if (world.rank() != 3) co_await world.barrier();
    const DistTensor done = co_await last;
    CHECK(done.to_local().is_contiguous());
    check_holds(done, whole);
    CHECK(count.at<int>(0) == 2);
    co_await world.barrier();
  });
}

TEST_CASE("Shard(0) to Shard(1) is one all-to-all, and sends a quarter of what a gather does") {
  on_backend(4, [](Group world) -> Task {
    const DistTensor rows = placed(counting({512, 512}), DeviceMesh(world, {4}), {Shard{0}});
    const Counters before = world.counters();
    co_await rows.redistribute({Shard{1}});
    const Counters between = world.counters();
    CHECK(between.calls == before.calls + 1);
    co_await rows.full_tensor();
    if (world.backend() == "native") {
      CHECK(3 * (between.bytes_sent - before.bytes_sent) < world.counters().bytes_sent - between.bytes_sent);
    }
  });
}

TEST_CASE("ranks that ask for different redistributions get a mismatch") {
  for (const int other_dim : {2, 3}) {  // The second is refused.
    on_backend(2, [other_dim](Group world) -> Task {
      const DistTensor cube = placed(counting({2, 2, 2}), DeviceMesh(world, {2}, "tp", {{.name = "tp"}}), {Shard{0}});
      if (world.rank() == 1 && other_dim == 3) {
        CHECK_REJECTED("redistribute: Shard(3) is of no dimension", cube.redistribute({Shard{3}}));
      } else {
        const Placements to{Shard{world.rank() == 0 ? 1 : other_dim}};
        const std::optional<Error> error = co_await failure_of(cube.redistribute(to).work());
        check_error(error, errc::mismatch, "all_to_all");
      }
      co_await world.barrier();
    });
  }
}

TEST_CASE("a call that every rank has refused leaves the mesh usable") {
  on_backend(2, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2, 1});
    const Tensor whole = counting({3});
    const DistTensor tensor = placed(whole, mesh, {Shard{0}, Replicate{}});
    const DistSpec other({4}, DType::i32, tensor.placements());
    CHECK_REJECTED("[Replicate] must have one placement for each of the 2", tensor.redistribute({Replicate{}}));
    CHECK_REJECTED("only Replicate can become a Partial", tensor.redistribute({Partial{}, Replicate{}}));
    CHECK_REJECTED("the plan is for i32 [4]",
                   tensor.redistribute(RedistributePlan::greedy(other, tensor.placements(), assumed_topology({2, 1}))));
    CHECK_REJECTED("source=2 must be from 0 to 1", DistTensor::distribute(whole, mesh, tensor.placements(), 2));
    CHECK_REJECTED("is empty", DistTensor().full_tensor());
    CHECK(tensor.full_tensor().to_vector<int>() == whole.to_vector<int>());
    co_return;
  });
}

}  // namespace
}  // namespace tutti::test
