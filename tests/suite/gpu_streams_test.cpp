// GPU calls beside the program's own use of streams. These run on real GPUs or on the stand-in.
#include "suite/cuda_calls.hpp"

namespace tutti::test {
namespace {

constexpr GroupOptions own_streams{.streams = GpuStreams::own};

/// Rank 0 posts a receive on `messages`, and rank 1 sends only after both have finished an all_reduce on `sums`.
Task sum_while_receiving(Group messages, Group sums) {
  const Tensor message = placed(sample(messages.rank(), {300}), messages);
  const Tensor sum = placed(sample(sums.rank(), {5}), sums);
  const Timeout limit = 20s;
  Work received;
  if (messages.rank() == 0) received = messages.recv(message, 1, {.timeout = limit}).work();
  co_await pause_for(20ms);
  co_await sums.all_reduce(sum, {.timeout = limit});
  CHECK_SAME(fetched(sum), sum_of_samples(0, sums.size(), {5}));
  if (messages.rank() == 0) CHECK_FALSE(received.ready());
  co_await sums.barrier();
  if (messages.rank() == 1) co_await messages.send(message, 0);
  co_await received;
  if (messages.rank() == 0) CHECK_SAME(fetched(message), sample(1, {300}));
}

TEST_SUITE("any_device" * doctest::skip(!uses_gpu())) {
  TEST_CASE("order_on refuses the stream that differs on each thread") {
    in_world(1, [](Group world) -> Task {
      auto* const per_thread = reinterpret_cast<Stream>(2);  // NOLINT(performance-no-int-to-ptr): CUDA's value.
      const Work work = world.all_reduce(placed(sample(0, {3}), world));
      CHECK_REFUSED(invalid_argument, "cudaStreamPerThread", cuda::order_on(work, per_thread));
      co_await work;
    });
  }

  TEST_CASE("with streams of its own, a group's receive holds up no all_reduce") {
    in_world(2, [](Group world) -> Task {
      const Group pipeline = co_await world.split(0, 0, own_streams);
      co_await cuda::barrier(pipeline);
      // The first receive waits in its launch, and the later ones in their kernels.
      co_await sum_while_receiving(pipeline, world);
      co_await sum_while_receiving(pipeline, world);
      co_await sum_while_receiving(pipeline, pipeline);
      const Group fresh = co_await world.split(0);
      co_await sum_while_receiving(pipeline, fresh);
    });
  }

  TEST_CASE("with streams of its own, a group takes every kind of batch, and a failure stops both streams") {
    const auto program = [](Group world) -> Task {
      const Group group = co_await world.split(0);
      const int next = (world.rank() + 1) % world.size();
      const int previous = (world.rank() + world.size() - 1) % world.size();
      const Tensor received = placed(sample(0, {300, 2}), world).select(1, 0);
      const Tensor sum = placed(sample(world.rank(), {5}), world);
      Batch batch = group.batch();
      batch.recv(received, previous);
      batch.all_reduce(sum);
      batch.send(placed(sample(world.rank(), {300}), world), next);
      co_await batch.submit();
      CHECK(group.counters().launches == 2);
      CHECK_SAME(fetched(received), sample(previous, {300}));
      CHECK_SAME(fetched(sum), sum_of_samples(0, world.size(), {5}));
      co_await world.barrier();
      if (world.rank() == 0 && world.size() > 1) {
        const Work unanswered = group.recv(received, previous).work();
        CHECK_SAYS(co_await ending_of(group.all_reduce(sum, {.timeout = 300ms})), "timeout");
        CHECK_SAYS(co_await ending_of(unanswered), "timeout");
      }
      co_await world.barrier();
    };
    in_world(1, program, {.streams = GpuStreams::own});
    in_world(3, program, {.streams = GpuStreams::own, .stream_priority = 0});
    in_world(3, program, {.launch_order = LaunchOrder::agreed, .streams = GpuStreams::own});
  }

  TEST_CASE("ranks must agree on a group's streams, and a priority needs its own") {
    in_world(2, [](Group world) -> Task {
      const Group group =
          co_await world.split(0, 0, {.streams = world.rank() == 1 ? GpuStreams::own : GpuStreams::shared});
      CHECK_SAYS(co_await ending_of(cuda::barrier(group)), "mismatch {1}", "`streams`");
      CHECK_REFUSED(invalid_argument, "needs streams", world.split(0, 0, {.stream_priority = -1}));
    });
  }

  TEST_CASE("a stream's owner can tell when its last tensor has been freed, which a capture puts off") {
    in_world(1, [](Group world) -> Task {
      Stream stream = new_stream(world.device());
      Tensor tensor = Tensor::zeros({3}, DType::i32, world.device(), stream);
      co_await world.all_reduce(tensor.clone());
      CHECK(cuda::allocations_on(world.device(), stream) == 1);
      while_capturing(stream, [&] {
        tensor = Tensor();
        CHECK(cuda::allocations_on(world.device(), stream) == 1);
      });
      CHECK(cuda::allocations_on(world.device(), stream) == 0);
      CHECK_REFUSED(invalid_argument, "not a GPU", cuda::allocations_on(Device(), stream));
    });
  }

  TEST_CASE("a deadline holds while the loop's thread waits for the GPU") {
    for (const bool is_whole_device : {false, true}) {
      in_world(2, [&](Group world) -> Task {
        const Group group = co_await world.split(0);
        const Tensor tensor = placed(sample(0, {3}), world);
        co_await group.all_reduce(tensor);
        if (world.rank() == 0) {
          const Work work = group.all_reduce(tensor, {.timeout = 500ms});
          co_await cuda::order_on(work, tensor.stream());
          is_whole_device ? block_in_cuda(world.device(), "cudaDeviceSynchronize")
                          : block_in_cuda(world.device(), "cudaStreamSynchronize", tensor.stream());
          CHECK_SAYS(co_await ending_of(work), "timeout");
        }
        co_await world.barrier();
        co_await try_out(world);
      });
    }
  }

  TEST_CASE("a call during a capture is refused, on that stream and on the default one") {
    in_world(1, [](Group world) -> Task {
      Stream stream = new_stream(world.device(), /*blocks=*/true);
      const Tensor tensor = placed(sample(0, {3}), world);
      while_capturing(stream, [&] {
        CHECK_REFUSED(unsupported, "CUDA graph", cuda::to_host(tensor.on_stream(stream)));
        CHECK_REFUSED(unsupported, "CUDA graph", cuda::to_host(tensor));
      });
      co_await world.all_reduce(tensor);
    });
  }
}

}  // namespace
}  // namespace tutti::test
