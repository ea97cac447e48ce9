// What the functional collectives add: dimensions, chains and backward forms.
#include <numeric>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

using Results = std::vector<AsyncTensor>;

Tensor all_samples(int ranks, const Shape& shape, int dim) {
  Tensors parts;
  for (int rank = 0; rank < ranks; ++rank) parts.push_back(sample(rank, shape));
  return concatenated(parts, dim);
}

std::vector<int> rotation(int size) {
  std::vector<int> destinations(size);
  for (int rank = 0; rank < size; ++rank) destinations[rank] = (rank + 1) % size;
  return destinations;
}

TEST_CASE("all_gather and reduce_scatter along any dimension") {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    for (int dim = -3; dim < 3; ++dim) {
      const int wrapped = (dim + 3) % 3;
      const Shape shape{dim == -2 ? 1 : 2, 3, dim > 0 ? 1'501 : 4};
      const Tensor gathered = co_await all_gather(sample(world.rank(), shape), world, {.dim = dim});
      CHECK_SAME(gathered, all_samples(size, shape, wrapped));
      const Tensor part = co_await reduce_scatter(sample(world.rank(), gathered.shape()), world, {.dim = dim});
      CHECK_SAME(part, sum_of_samples(0, size, gathered.shape()).chunk(size, dim)[world.rank()]);
    }
    const Tensor scalars = co_await all_gather(sample(world.rank(), {}), world);
    CHECK_SAME(scalars, all_samples(size, {1}, 0));
  });
}

TEST_CASE("permute sends to each rank's destination") {
  in_each_world([](Group world) -> Task {
    const Tensor input = sample(world.rank(), {3, 5}).transpose(0, 1);
    const Tensor output = co_await permute(input, rotation(world.size()), world);
    CHECK_SAME(output, sample((world.rank() + world.size() - 1) % world.size(), {3, 5}).transpose(0, 1));
  });
}

TEST_CASE("the coalesced forms give one result for each input") {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    const Shape wide{2, 3 * size};
    const Shape tall{size, 5};
    const Tensors inputs{sample(world.rank(), wide), sample(world.rank(), tall)};
    const Results sums = all_reduce_coalesced(inputs, world);
    const Results wholes = all_gather_coalesced(inputs, world, {.dim = 1});
    const Results parts = reduce_scatter_coalesced(inputs, Sizes{-1, 0}, world);
    co_await when_all(when_all(sums), when_all(wholes), when_all(parts));
    for (int i = 0; i < 2; ++i) {
      const Tensor sum = sum_of_samples(0, size, inputs[i].shape());
      CHECK_SAME(sums.at(i), sum);
      CHECK_SAME(wholes.at(i), all_samples(size, inputs[i].shape(), 1));
      CHECK_SAME(parts.at(i), sum.chunk(size, 1 - i)[world.rank()]);
    }
    CHECK(all_reduce_coalesced({}, world).empty());
  });
}

TEST_CASE("a pending result takes views and feeds other calls, which keep their place") {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    if (world.rank() == 0) co_await pause_for(5ms);
    const Shape shape{2, 3'001};
    const AsyncTensor sum = all_reduce(sample(world.rank(), shape), world);
    const AsyncTensor wide = all_gather(sum.transpose(0, 1), world, {.dim = 1});
    const AsyncTensor unrelated = broadcast(sample(world.rank(), {4}), size - 1, world);
    const AsyncTensor largest = reduce_scatter(wide, world, {.op = ReduceOp::max, .dim = 1});
    const Async<Concatenation> rows = world.all_gather_uneven(largest.narrow(0, 0, world.rank()));
    const Work sent = world.send(largest, (world.rank() + 1) % size);
    CHECK(wide.shape() == Shape{3'001, 2 * size});

    const Message<Tensor> message = co_await world.recv_tensor(any_source);
    co_await when_all(sent, rows, unrelated);
    const Tensor expected = sum_of_samples(0, size, shape).transpose(0, 1);
    Tensors heads;
    for (int rank = 0; rank < size; ++rank) heads.push_back(expected.narrow(0, 0, rank));
    CHECK_SAME(wait_tensor(largest), expected);
    CHECK_SAME(message.value, expected);
    CHECK_SAME(rows.wait().tensor, concatenated(heads));
    CHECK_SAME(unrelated, sample(size - 1, {4}));
  });
}

std::uint64_t dot(const Tensor& a, const Tensor& b) {
  CHECK(a.shape() == b.shape());
  const std::vector<std::uint64_t> left = a.to_vector<std::uint64_t>();
  const std::vector<std::uint64_t> right = b.to_vector<std::uint64_t>();
  return left.size() == right.size() ? std::inner_product(left.begin(), left.end(), right.begin(), std::uint64_t{}) : 0;
}

/// A backward form is the transpose of its call: over all ranks, forward(x) . g equals x . backward(g).
/// The arithmetic wraps, so it is exact.
void check_transpose(const Group& world, const Tensors& inputs, const Results& outputs,
                     const std::function<Results(const Tensors&)>& backward) {
  Tensors weights;
  for (const AsyncTensor& output : outputs) {
    weights.push_back(sample(500 + (10 * weights.size()) + world.rank(), output.shape(), DType::u64));
  }
  const Results gradients = backward(weights);
  std::array<std::uint64_t, 2> products{};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    products[0] += dot(outputs.at(i), weights[i]);
    products[1] += dot(inputs[i], gradients.at(i));
  }
  world.all_reduce(products).wait();
  CHECK(products[0] == products[1]);
  CHECK(products[0] != 0);
}

TEST_CASE("each backward form is the transpose of its call") {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    const Tensor x = sample(world.rank(), {2 * size, 3 * size}, DType::u64);
    const auto check = [&](const Tensor& input, const AsyncTensor& output,
                           const std::function<AsyncTensor(const Tensor&)>& backward) {
      check_transpose(world, {input}, {output}, [&](const Tensors& g) { return Results{backward(g[0])}; });
    };
    check(x, broadcast(x, size / 2, world), [&](const Tensor& g) { return broadcast_backward(g, size / 2, world); });
    check(x, all_reduce(x, world), [&](const Tensor& g) { return all_reduce_backward(g, world); });
    for (int dim = -1; dim < 2; ++dim) {
      check(x, all_gather(x, world, {.dim = dim}),
            [&](const Tensor& g) { return all_gather_backward(g, world, {.dim = dim}); });
      check(x, reduce_scatter(x, world, {.dim = dim}),
            [&](const Tensor& g) { return reduce_scatter_backward(g, world, {.dim = dim}); });
    }
    check(x, all_to_all(x, world), [&](const Tensor& g) { return all_to_all_backward(g, world); });
    check(x, permute(x, rotation(size), world),
          [&](const Tensor& g) { return permute_backward(g, rotation(size), world); });

    // Each rank sends r + 1 rows to rank r.
    Sizes sent(size);
    std::iota(sent.begin(), sent.end(), 1);
    const Sizes received(size, world.rank() + 1);
    const Tensor rows = sample(world.rank(), {size * (size + 1) / 2, 2}, DType::u64);
    const AllToAllOptions uneven{.output_splits = received, .input_splits = sent};
    check(rows, all_to_all(rows, world, uneven),
          [&](const Tensor& g) { return all_to_all_backward(g, world, uneven); });

    const Tensors xs{x, sample(50 + world.rank(), {size, 2}, DType::u64)};
    const Sizes dims{1, 0};
    check_transpose(world, xs, all_reduce_coalesced(xs, world),
                    [&](const Tensors& g) { return all_reduce_coalesced_backward(g, world); });
    check_transpose(world, xs, all_gather_coalesced(xs, world, {.dim = 1}),
                    [&](const Tensors& g) { return all_gather_coalesced_backward(g, world, {.dim = 1}); });
    check_transpose(world, xs, reduce_scatter_coalesced(xs, dims, world),
                    [&](const Tensors& g) { return reduce_scatter_coalesced_backward(g, dims, world); });

    CHECK_REFUSED(unsupported, "max", all_reduce_backward(x, world, {.op = ReduceOp::max}));
    CHECK_REFUSED(unsupported, "avg", reduce_scatter_backward(x, world, {.op = ReduceOp::avg}));
    CHECK_REFUSED(unsupported, "min", all_reduce_coalesced_backward(xs, world, {.op = ReduceOp::min}));
    CHECK_REFUSED(unsupported, "min", reduce_scatter_coalesced_backward(xs, dims, world, {.op = ReduceOp::min}));
    co_await try_out(world);
  });
}

TEST_CASE("a call holds its input's producer even on a rank that does not use the input") {
  in_world(3, [](Group world) -> Task {
    std::vector<int> ones(1000, 1);
    const Tensor part = Tensor::zeros({1000}, DType::i32);
    for (int root = 0; root < 3; ++root) {
      const AsyncTensor sum = broadcast(all_reduce(ones, world), root, world);
      const Work scattered = world.scatter(part, all_gather(ones, world), root);
      const Work gathered = world.gather(all_gather(ones, world), ones, root);
      co_await when_all(sum.work(), scattered, gathered);
      CHECK(sum.wait().to_vector<int>() == std::vector(1000, 3));
      CHECK(part.to_vector<int>() == ones);
    }
  });
}

}  // namespace
}  // namespace tutti::test
