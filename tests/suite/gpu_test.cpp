// What is special to GPU tensors. These run with TUTTI_BACKEND=nccl, on real GPUs or on the stand-in.
#include "suite/suite.hpp"

namespace tutti::test {
namespace {

TEST_SUITE("any_device" * doctest::skip(!uses_gpu())) {
  TEST_CASE("smoke: a GPU sums the tensors of every rank") {
    in_world(process_count().value_or(2), [](Group world) { return try_out(std::move(world)); });
  }

  TEST_CASE("GPU memory never passes for the host's") {
    in_world(2, [](Group world) -> Task {
      const Tensor host = sample(1, {2, 3});
      const Tensor tensor = co_await cuda::to_device(host, world.device());
      CHECK(tensor.device() == world.device());
      CHECK_REFUSED(invalid_argument, "cuda::to_host", tensor.span<int>());
      CHECK_REFUSED(invalid_argument, "cuda::to_host", tensor.at<int>(0, 0));
      CHECK_REFUSED(invalid_argument, "cuda::to_host", tensor.select(0, 1).to_vector<int>());
      CHECK_REFUSED(invalid_argument, "use cuda::copy", host.copy_from(tensor));
      CHECK_REFUSED(invalid_argument, "use copy_from", cuda::copy(host, host));
      CHECK_REFUSED(invalid_argument, "shape", cuda::copy(tensor, sample(1, {6})));
      CHECK_REFUSED(invalid_argument, "not in a GPU",
                    Tensor::borrow(host.mutable_data(), {6}, DType::i32, world.device()));
      CHECK_REFUSED(invalid_argument, "no device cuda:99", Tensor::empty({1}, DType::i32, gpu(99)));
      CHECK_REFUSED(exhausted, "allocate", Tensor::empty({std::int64_t{1} << 50}, DType::u8, world.device()));
      CHECK_REFUSED(invalid_argument, "all be on", world.all_gather(sample(1, {12}), tensor));
      CHECK(to_string(tensor) == fmt::format("tensor(shape=[2, 3], dtype=i32, device={})", world.device()));

      const Tensor borrowed = Tensor::borrow(tensor.mutable_data(), {6}, DType::i32, world.device());
      co_await world.all_reduce(borrowed);
      CHECK_SAME(fetched(tensor), reduced(Tensors(world.size(), host)));
    });
  }

  TEST_CASE("copies to, from and within a GPU take any strides") {
    in_world(1, [](Group world) -> Task {
      const Tensor host = sample(1, {4, 5, 6}, DType::i16);
      const Tensor tensor = placed(host, world);
      const std::vector<std::function<Tensor(const Tensor&)>> views{
          [](const Tensor& x) { return x.narrow(2, 1, 3); }, [](const Tensor& x) { return x.permute({2, 0, 1}); },
          [](const Tensor& x) { return x.as_strided({3, 7}, {-20, -2}, 100); },
          [](const Tensor& x) { return x.select(1, 2).narrow(1, 0, 0); }};
      for (const auto& view : views) {
        CHECK_SAME(fetched(view(tensor)), view(host));
        CHECK_SAME(fetched(view(tensor).clone()), view(host));
        const Tensor expected = Tensor::zeros(host.shape(), host.dtype());
        view(expected).copy_from(view(host));
        const Tensor filled = tensor.new_zeros(host.shape());
        co_await cuda::copy(view(filled), view(host));
        CHECK_SAME(fetched(filled), expected);
      }
      CHECK_SAME(fetched(tensor.select(0, 1).expand({3, 5, 6})), host.select(0, 1).expand({3, 5, 6}));
      tensor.narrow(0, 1, 3).copy_from(tensor.narrow(0, 0, 3));
      CHECK_SAME(fetched(tensor.narrow(0, 1, 3)), host.narrow(0, 0, 3));
    });
  }

  TEST_CASE("what NCCL lacks is refused, and the group goes on") {
    in_world(2, [](Group world) -> Task {
      const Tensor tensor = placed(sample(1, {4}), world);
      const auto first = [](int a, int) { return a; };
      CHECK_REFUSED(unsupported, "band", world.all_reduce(tensor, {.op = ReduceOp::band}));
      CHECK_REFUSED(unsupported, "custom", world.all_reduce(tensor, {.op = Reduction::custom<int>(first)}));
      CHECK_REFUSED(unsupported, "i16", world.all_reduce(placed(sample(1, {4}, DType::i16), world)));
      CHECK_REFUSED(unsupported, "tags", world.send(tensor, 0, {.tag = 1}));
      CHECK_REFUSED(unsupported, "any source", world.recv(tensor, any_source));
      CHECK_REFUSED(unsupported, "launch_order", world.all_reduce(tensor, {.key = 1}));
      const Group on_host = co_await world.split(0, 0, {.backend = "native"});
      CHECK_REFUSED(unsupported, "nccl backend", on_host.all_reduce(tensor));
      const Group elsewhere = co_await world.split(0, 0, {.device = 77});
      CHECK_REFUSED(invalid_argument, "cuda:77", elsewhere.all_reduce(tensor));

      const std::array bits{static_cast<Float8E4M3>(world.rank() + 0x38)};
      const Tensor bytes = placed(Tensor::borrow(bits), world);
      CHECK_REFUSED(unsupported, "f8_e4m3", world.all_reduce(bytes));
      const Tensor all = co_await cuda::to_host(all_gather(bytes, world));
      CHECK(to_string(all.narrow(0, 0, 2)) == "tensor([0x38, 0x39], dtype=f8_e4m3)");
      co_await cuda::barrier(world);
    });
  }

  TEST_CASE("a batch of sends, receives and collectives is one launch") {
    in_each_world([](Group world) -> Task {
      const int next = (world.rank() + 1) % world.size();
      const int previous = (world.rank() + world.size() - 1) % world.size();
      const Tensor received = placed(sample(0, {300, 2}), world).select(1, 0);
      const Tensor sum = placed(sample(world.rank(), {5}), world);
      Batch batch = world.batch();
      const Async<Received> receipt = batch.recv(received, previous);
      batch.send(placed(sample(world.rank(), {300}), world), next);
      batch.all_reduce(sum);
      co_await batch.submit();
      CHECK(world.counters().launches == 1);
      CHECK(receipt.wait().source == previous);
      CHECK(receipt.wait().count == 300);
      CHECK_SAME(fetched(received), sample(previous, {300}));
      CHECK_SAME(fetched(sum), sum_of_samples(0, world.size(), {5}));
    });
  }

  TEST_CASE("calls chain across groups, orders and the host, and a stream can wait for them") {
    in_world(3, [](Group world) -> Task {
      const Group keyed = co_await world.split(0, -world.rank(), {.launch_order = LaunchOrder::agreed});
      const AsyncTensor first = all_reduce(cuda::to_device(all_reduce(sample(1, {9}), world), world.device()), keyed);
      const AsyncTensor second = all_reduce(first, world);
      const Tensor third = placed(sample(world.rank(), {9}), world);
      const Work last = keyed.all_reduce(third, {.key = 4});
      co_await cuda::order_on(when_all(second, last), third.stream());
      const Tensor copy = third.clone();  // On that stream.
      Tensor expected = sample(1, {9});
      for (int sums = 0; sums < 3; ++sums) expected = reduced(Tensors(world.size(), expected));
      CHECK_SAME(fetched(copy), sum_of_samples(0, world.size(), {9}));
      CHECK_SAME(fetched(second), expected);
      co_await keyed.close();
    });
  }

  /// The last rank's call differs, and is launched all the same.
  void check_gpu_mismatch(std::string_view field, const std::function<Work(const Group&, const Tensor&, bool)>& call) {
    in_world(2, [&](Group world) -> Task {
      const Group group = co_await world.split(0);
      co_await try_out(group);
      co_await world.barrier();
      const Work work = call(group, placed(sample(0, {6}), world), world.rank() == world.size() - 1);
      CHECK_SAYS(co_await ending_of(work), "mismatch", field);
      co_await try_out(world);
      co_await group.close();
    });
  }

  TEST_CASE("on a GPU, a mismatch is found beside the launch, and other groups go on") {
    check_gpu_mismatch("count", [](const Group& group, const Tensor& x, bool differs) {
      return group.all_reduce(x.narrow(0, 0, differs ? 5 : 6));
    });
    check_gpu_mismatch("reduction", [](const Group& group, const Tensor& x, bool differs) {
      return group.all_reduce(x, {.op = differs ? ReduceOp::max : ReduceOp::sum});
    });
    check_gpu_mismatch("device", [](const Group& group, const Tensor& x, bool differs) {
      return group.all_reduce(differs ? fetched(x) : x);
    });
    check_gpu_mismatch("number of tensors", [](const Group& group, const Tensor& x, bool differs) {
      Batch batch = group.batch();
      const Work first = batch.all_reduce(x);
      if (!differs) batch.all_reduce(x.clone());
      return batch.submit();
    });
    check_gpu_mismatch("", [](const Group& group, const Tensor& x, bool differs) {
      return differs ? group.recv(x, 0).work() : group.send(x.narrow(0, 0, 5), group.size() - 1);
    });
  }

  TEST_CASE("a GPU call that a rank never makes times out, and the rest shrink and go on") {
    for (const bool has_connected : {false, true}) {
      in_world(2, [&](Group world) -> Task {
        const Group group = co_await world.split(0);
        const std::array absent{world.size() - 1};
        if (has_connected) co_await try_out(group);
        co_await world.barrier();
        if (world.rank() != absent[0]) {
          const Work work = group.all_reduce(placed(sample(0, {3}), world), {.timeout = 300ms});
          CHECK_SAYS(co_await ending_of(work), fmt::format("timeout {{{}}}", absent[0]), "never made");
          const Group rest = co_await group.shrink({.exclude = absent});
          co_await try_out(rest);
          co_await rest.close();
        }
        co_await world.barrier();
      });
    }
  }

  TEST_CASE("abort, and dropping a call on borrowed GPU memory, stop its kernel") {
    in_world(2, [](Group world) -> Task {
      for (const bool is_dropped : std::array{false, true}) {
        const Group group = co_await world.split(0);
        const Tensor owner = placed(sample(0, {3}), world);
        co_await try_out(group);
        co_await world.barrier();
        if (world.rank() == 0) {
          const Work work = group.all_reduce(Tensor::borrow(owner.mutable_data(), {3}, DType::i32, world.device()));
          co_await pause_for(10ms);
          if (!is_dropped) group.abort("enough");
        }
        co_await world.barrier();
        CHECK_SAYS(co_await ending_of(group.recv(sample(0, {1}), 0).work()), "aborted {0}",
                   is_dropped ? "borrowed" : "enough");
        co_await try_out(world);
      }
    });
  }
}

}  // namespace
}  // namespace tutti::test
