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
      CHECK_REFUSED(unsupported, "a scope takes no GPU tensors", world.scope(1).all_reduce(tensor));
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

  TEST_CASE("copies of several megabytes arrive whole, whatever their rows") {
    in_world(1, [](Group world) -> Task {
      for (const Shape& shape : {Shape{3, 700'001}, Shape{300'001, 5}}) {
        const Tensor host = sample(1, shape);
        const Tensor tensor = placed(host, world);
        CHECK_SAME(fetched(tensor), host);
        const auto inner = [&](const Tensor& x) { return x.narrow(1, 1, shape[1] - 2); };
        CHECK_SAME(fetched(inner(tensor)), inner(host));
        const Tensor other = sample(2, inner(host).shape());
        co_await cuda::copy(inner(tensor), other);
        inner(host).copy_from(other);
        CHECK_SAME(fetched(tensor), host);
      }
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

  /// Batches a transfer, an all_to_all and a transfer, all of one size. NCCL makes all three of sends and receives.
  Task batch_around_all_to_all(Group world, bool sends_first) {
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    const Tensor sent = placed(sample(100 + world.rank(), {4}), world);
    const Tensor received = sent.new_zeros({4});
    const Tensor parts = placed(sample(world.rank(), {world.size(), 4}), world);
    const Tensor output = parts.new_zeros(parts.shape());
    Batch batch = world.batch();
    sends_first ? batch.send(sent, next) : batch.recv(received, previous).work();
    batch.all_to_all(output, parts);
    sends_first ? batch.recv(received, previous).work() : batch.send(sent, next);
    co_await batch.submit();
    CHECK_SAME(fetched(received), sample(100 + previous, {4}));
    CHECK_SAME(fetched(output.select(0, previous)), sample(previous, {world.size(), 4}).select(0, world.rank()));
  }

  TEST_CASE("a batch's messages are not taken for the parts of its all_to_all") {
    const auto program = [](Group world) -> Task {
      co_await batch_around_all_to_all(world, /*sends_first=*/true);
      co_await batch_around_all_to_all(world, /*sends_first=*/false);
      // One rank's batch starts with its message, and the other's with the collective.
      const Tensor message = placed(sample(world.rank(), {4}), world);
      const Tensor parts = placed(sample(9, {world.size(), 4}), world);
      Batch batch = world.batch();
      if (world.rank() == 0) batch.send(message, 1);
      batch.all_to_all(parts.new_zeros(parts.shape()), parts);
      if (world.rank() == 1) batch.recv(message, 0);
      co_await batch.submit();
      if (world.rank() == 1) CHECK_SAME(fetched(message), sample(0, {4}));
    };
    in_world(3, program);
    in_world(3, program, {.launch_order = LaunchOrder::agreed});
  }

  TEST_CASE("a group of one multiplies every element") {
    in_world(1, [](Group world) -> Task {
      for (const std::int64_t count : std::array{5, 4097, 8193, 131'073, 262'175}) {
        const Tensor ones = Tensor::copy_of(std::vector(count, 1.0F));
        const Tensor input = placed(ones, world);
        const Tensor scaled = co_await all_reduce(input, world, {.op = Reduction::premul_sum(2)});
        CHECK_SAME(fetched(scaled), Tensor::copy_of(std::vector(count, 2.0F)));

        const Tensor mean = input.new_zeros(input.shape());
        Batch batch = world.batch();
        batch.reduce_scatter(mean, input, {.op = ReduceOp::avg});
        batch.all_reduce(scaled, {.op = Reduction::premul_sum(0.5)});
        co_await batch.submit();
        CHECK_SAME(fetched(mean), ones);
        CHECK_SAME(fetched(scaled), ones);
      }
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
      // A sender may hear only that its message was refused.
      const std::string ending = co_await ending_of(work);
      CHECK_SAYS(ending, "mismatch", says(ending, "mismatch", "cannot take send") && world.rank() == 0 ? "" : field);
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

  TEST_CASE("a message that is ahead of a collective on only one of its ranks is a mismatch") {
    for (const bool is_batched : {false, true}) {
      check_gpu_mismatch("place among the collectives", [&](const Group& group, const Tensor& x, bool is_receiver) {
        const Tensor message = x.clone();
        const Timeout limit = 10s;
        if (is_receiver) {
          const Work received = group.recv(message, 0, {.timeout = limit}).work();
          return when_all(received, group.all_reduce(x));
        }
        Batch batch = group.batch();
        const Work sum = is_batched ? Work() : group.all_reduce(x);
        batch.send(message, 1, {.timeout = limit});
        if (is_batched) batch.all_reduce(x);
        return when_all(batch.submit(), sum);
      });
    }
  }

  TEST_CASE("an all_to_all never succeeds with a message that was sent ahead of it") {
    const auto program = [](Group world) -> Task {
      const Group group = co_await world.split(0);
      co_await batch_around_all_to_all(group, /*sends_first=*/true);
      const Tensor parts = placed(sample(0, {2, 4}), world);
      Work sent;
      if (world.rank() == 0) sent = group.send(placed(sample(1, {4}), world), 1);
      CHECK_SAYS(co_await ending_of(group.all_to_all(parts.new_zeros(parts.shape()), parts, {.timeout = 500ms})),
                 "timeout");
      co_await ending_of(sent);
    };
    in_world(2, program);
    in_world(2, program, {.launch_order = LaunchOrder::agreed});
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
