// Streams that are held up and faults that are injected, which only the stand-in for CUDA and NCCL can show.
#include "gpu/stand_in/controls.hpp"
#include "suite/cuda_calls.hpp"

namespace tutti::test {
namespace {

using stand_in::Count;
using stand_in::Fault;

void* stand_in_library() {
  const char* path = std::getenv("TUTTI_NCCL_LIBRARY");
  return path == nullptr || !uses_gpu() ? nullptr : ::dlopen(path, RTLD_NOW);
}

/// Finds one of the stand-in's control functions.
#define STAND_IN(name) reinterpret_cast<decltype(&stand_in_##name)>(::dlsym(stand_in_library(), "stand_in_" #name))

int count_of(const Group& group, Count what) { return STAND_IN(count)(group.device().index, what); }

TEST_SUITE("stand_in" * doctest::skip(!uses_gpu())) {
  TEST_CASE("a call starts after its stream's work, and can be ordered on a stream before that is done") {
    in_world(2, [](Group world) -> Task {
      const int device = world.device().index;
      CHECK(device == world.local_rank());
      const Tensor tensor = placed(sample(9, {50}), world);
      const Tensor values = placed(sample(world.rank(), {50}), world);
      co_await try_out(world);
      STAND_IN(block)(device, nullptr);
      tensor.copy_from(values);
      Work work = world.all_reduce(tensor);
      co_await cuda::order_on(work, nullptr);
      const AsyncTensor seen = cuda::to_host(tensor.clone());
      // Its handle and its tensors go, and the kernel still has them.
      world.all_reduce(values.clone());
      co_await pause_for(20ms);
      CHECK_FALSE(work.ready());
      CHECK_FALSE(seen.ready());
      STAND_IN(unblock)(device);
      const Tensor result = co_await seen;
      CHECK_SAME(result, sum_of_samples(0, 2, {50}));
      co_await work;
    });
  }

  TEST_CASE("thousands of calls and copies behind a long kernel do not block the launcher") {
    in_world(2, [](Group world) -> Task {
      const Tensor reversed = placed(sample(world.rank(), {1'500}), world).as_strided({1'500}, {-1}, 1'499);
      const Tensor one = placed(sample(0, {1}), world);
      STAND_IN(block)(world.device().index, nullptr);
      std::vector<Work> works{world.all_reduce(reversed)};
      for (int call = 0; call < 600; ++call) works.push_back(world.broadcast(one, 0));
      co_await pause_for(50ms);
      STAND_IN(unblock)(world.device().index);
      co_await when_all(works);
      CHECK_SAME(fetched(reversed), sum_of_samples(0, 2, {1'500}).as_strided({1'500}, {-1}, 1'499));
    });
  }

  TEST_CASE("small calls in an agreed order share launches") {
    const auto program = [](Group world) -> Task {
      Tensors tensors;
      for (int index = 0; index < 40; ++index) tensors.push_back(placed(sample(index + world.rank(), {3}), world));
      co_await world.all_reduce_coalesced(tensors);
      CHECK(count_of(world, Count::launches) > 0);
      CHECK(world.counters().launches < 20);
      for (int index = 0; index < 40; ++index) CHECK_SAME(fetched(tensors[index]), sum_of_samples(index, 2, {3}));
    };
    in_world(2, program, {.launch_order = LaunchOrder::agreed});
  }

  TEST_CASE("a launch or a kernel that hangs or fails ends in an error on every rank, and frees what it held") {
    const std::array faults{std::pair(Fault::kernel_hangs, "timeout"), std::pair(Fault::launch_hangs, "timeout"),
                            std::pair(Fault::network_fails, "peer_lost"), std::pair(Fault::launch_fails, "aborted {1}"),
                            std::pair(Fault::disk_is_full, "aborted {1}")};
    for (const LaunchOrder order : {LaunchOrder::as_called, LaunchOrder::agreed}) {
      for (const auto& expected : faults) {
        const auto program = [&](Group world) -> Task {
          const Group group = co_await world.split(0);
          co_await try_out(group);
          co_await world.barrier();
          if (world.rank() == 1) STAND_IN(inject)(1, expected.first);
          const Timeout limit = std::string_view(expected.second) == "timeout" ? 200ms : 60s;
          CHECK_SAYS(co_await ending_of(group.all_reduce(placed(sample(0, {3}), world), {.timeout = limit})),
                     expected.second, expected.first == Fault::disk_is_full ? "No space left" : "");
          co_await try_out(world);
          co_await group.close();
          co_await world.close();
          const auto is_freed = [&] { return count_of(world, Count::holdings) == 0; };
          const bool has_freed = co_await comes_true(is_freed);
          CHECK(has_freed);
        };
        in_world(2, program, {.launch_order = order});
      }
    }
  }

  TEST_CASE("a call fails if the kernel that fed it is stopped, even though its own has ended") {
    for (const bool is_message : {false, true}) {
      in_world(2, [&](Group world) -> Task {
        const Group group = co_await world.split(0);
        const Tensor tensor = placed(sample(0, {3}), world);
        co_await try_out(group);
        co_await world.barrier();
        const Work first = world.rank() == 1 ? group.send(tensor, 0) : group.recv(tensor, 1).work();
        co_await first;
        co_await world.barrier();
        const bool is_stopped = world.rank() == 1;
        if (is_stopped) STAND_IN(inject)(1, Fault::peers_go_on);
        Work work;
        if (is_message) {
          work = is_stopped ? group.send(tensor, 0) : group.recv(tensor, 1).work();
        } else {
          work = group.all_reduce(tensor);
        }
        co_await cuda::order_on(work, tensor.stream());
        if (!is_stopped) co_await cuda::to_host(tensor);  // Its kernel has ended.
        co_await pause_for(20ms);
        co_await world.barrier();
        if (is_stopped) group.abort("enough");
        CHECK_SAYS(co_await ending_of(work), "aborted {1}", "enough");
      });
    }
  }

  TEST_CASE("a call that is queued behind one which hangs survives it") {
    for (const Fault fault : {Fault::kernel_hangs, Fault::network_fails}) {
      in_world(2, [&](Group world) -> Task {
        const Group first = co_await world.split(0);
        const Group second = co_await world.split(0);
        co_await try_out(first);
        co_await try_out(second);
        const Tensor tensor = placed(sample(world.rank(), {3}), world);
        const Tensor other = placed(sample(0, {3}), world);
        co_await world.barrier();
        STAND_IN(inject)(world.device().index, fault);
        STAND_IN(block)(world.device().index, nullptr);
        const Work doomed = first.all_reduce(other, {.timeout = 500ms});
        const Work behind = second.all_reduce(tensor);
        co_await cuda::order_on(behind, nullptr);
        co_await world.barrier();
        STAND_IN(unblock)(world.device().index);
        const std::optional<Error> error = co_await failure_of(doomed);
        CHECK(error.has_value());
        co_await behind;
        CHECK_SAME(fetched(tensor), sum_of_samples(0, 2, {3}));
      });
    }
  }

  TEST_CASE("kernels that hang behind one another are all stopped, whichever way each must be") {
    in_world(2, [](Group world) -> Task {
      std::vector<Group> groups;
      const Tensor tensor = placed(sample(0, {3}), world);
      for (int index = 0; index < 4; ++index) {
        groups.push_back(co_await world.split(0));
        co_await groups.back().all_reduce(tensor);
      }
      if (world.rank() == 0) {
        const Work first = groups[0].all_reduce(tensor, {.timeout = 1s});
        const Work second = groups[1].all_reduce(tensor, {.timeout = 500ms});
        const Work third = groups[2].all_reduce(tensor, {.timeout = 1500ms});
        const Work fourth = groups[1].all_reduce(tensor);
        // The first group is launching again when it fails, and so cannot be revoked.
        const Work fifth = groups[0].broadcast(tensor, 0);
        for (const Work& work : {first, second, third, fourth, fifth}) CHECK_SAYS(co_await ending_of(work), "timeout");
      }
      co_await world.barrier();
      co_await try_out(groups[3]);
    });
  }

  TEST_CASE("a group's first launch of each kind waits for the other ranks, and later ones do not") {
    in_world(2, [](Group world) -> Task {
      const Tensor tensor = placed(sample(0, {3}), world);
      co_await world.all_reduce(tensor);
      for (const bool is_first : std::array{true, false}) {
        if (world.rank() == 1) co_await world.recv_tensor(0);
        const Work work = world.broadcast(tensor, 0);
        const Work ordered = cuda::order_on(work, tensor.stream());
        if (world.rank() == 0) {
          co_await pause_for(50ms);
          if (!is_first) co_await ordered;
          CHECK(ordered.ready() != is_first);
          co_await world.send(sample(0, {1}), 1);
        }
        co_await work;
      }
    });
  }

  TEST_CASE("other groups launch while one's communicator is being freed") {
    in_world(2, [](Group world) -> Task {
      const Group closing = co_await world.split(0);
      const int before = count_of(world, Count::hanging_destroys);
      const Tensor tensor = placed(sample(0, {3}), world);
      co_await world.all_reduce(tensor);
      co_await closing.all_reduce(tensor);
      STAND_IN(inject)(world.device().index, Fault::destroy_hangs);
      const Work closed = closing.close();
      const auto is_hanging = [&] { return count_of(world, Count::hanging_destroys) > before; };
      const bool has_begun = co_await comes_true(is_hanging);
      CHECK(has_begun);
      CHECK_SAYS(co_await ending_of(world.all_reduce(tensor, {.timeout = 10s})), "success");
      STAND_IN(unblock)(world.device().index);
      co_await closed;
    });
  }

  TEST_CASE("other groups fail, close and go on while a receive waits on a stream of its own") {
    in_world(2, [](Group world) -> Task {
      const Group pipeline = co_await world.split(0, 0, {.streams = GpuStreams::own});
      const Group failing = co_await world.split(0);
      const Group aborting = co_await world.split(0);
      const Group closing = co_await world.split(0);
      const Tensor tensor = placed(sample(0, {3}), world);
      const Tensor message = placed(sample(world.rank(), {3}), world);
      const auto pass_message = [&] {
        return world.rank() == 0 ? pipeline.recv(message, 1).work() : pipeline.send(message, 0);
      };
      co_await pass_message();
      for (const Group& group : {world, failing, aborting, closing}) co_await group.all_reduce(tensor);
      Work passed;
      if (world.rank() == 0) {
        passed = pass_message();
        CHECK_SAYS(co_await ending_of(failing.all_reduce(tensor, {.timeout = 300ms})), "timeout {1}");
        // The first of its kind waits in its launch, and so is aborted and not revoked.
        CHECK_SAYS(co_await ending_of(aborting.broadcast(tensor, 0, {.timeout = 300ms})), "timeout {1}");
      }
      co_await world.barrier();
      const Work closed = when_all(failing.close(), closing.close());
      for (int call = 0; call < 8; ++call) {
        co_await pause_for(100ms);
        co_await world.all_reduce(tensor, {.timeout = 10s});
      }
      if (world.rank() == 1) passed = pass_message();
      co_await passed;
      co_await ending_of(closed);
    });
  }

  TEST_CASE("a pipeline whose stream is never empty goes on launching") {
    in_world(2, [](Group world) -> Task {
      const int device = world.device().index;
      const Tensor tensor = placed(sample(0, {3}), world);
      co_await world.all_reduce(tensor);
      Work previous;
      for (int stage = 0; stage < 15; ++stage) {
        STAND_IN(block)(device, nullptr);
        Work last;
        for (int call = 0; call < 30; ++call) last = world.all_reduce(tensor, {.timeout = 10s});
        const Work ordered = cuda::order_on(last, nullptr);
        const auto is_launched = [&] { return ordered.ready(); };
        const bool has_launched = co_await comes_true(is_launched);
        CHECK(has_launched);
        if (stage > 0) STAND_IN(unblock)(device);
        co_await std::exchange(previous, last);
      }
      STAND_IN(unblock)(device);
      co_await previous;
    });
  }

  TEST_CASE("steady calls and copies make no event, take nothing from the default pool, and use pinned memory") {
    in_world(2, [](Group world) -> Task {
      const Tensor host = sample(world.rank(), {1'500'000, 2});
      const Tensor tensor = placed(host, world);
      const std::array counted{Count::events_made, Count::default_pool_requests, Count::pageable_copies};
      std::array<int, 3> before{};
      for (std::size_t index = 0; index < counted.size(); ++index) before[index] = count_of(world, counted[index]);
      for (int call = 0; call < 100; ++call) co_await world.all_reduce(tensor.narrow(0, 0, 5).select(1, 0));
      co_await cuda::copy(tensor, host);
      CHECK_SAME(fetched(tensor), host);
      CHECK(count_of(world, counted[0]) - before[0] < 20);
      CHECK(count_of(world, counted[1]) == before[1]);
      CHECK(count_of(world, counted[2]) == before[2]);
    });
  }

  TEST_CASE("a tensor that is dropped during a capture is freed after it") {
    in_world(1, [](Group world) -> Task {
      Stream stream = new_stream(world.device());
      const auto holds_nothing = [&] { return count_of(world, Count::holdings) == 0; };
      Tensor tensor = Tensor::empty({3}, DType::i32, world.device(), stream);
      while_capturing(stream, [&] { tensor = Tensor(); });
      std::ignore = Tensor::empty({3}, DType::i32, world.device(), stream);
      const bool has_freed = co_await comes_true(holds_nothing);
      CHECK(has_freed);
    });
  }

  TEST_CASE("a group's own streams have its priority, which its children inherit") {
    const auto program = [](Group world) -> Task {
      const Group child = co_await world.split(0);
      const Group calm = co_await world.split(0, 0, {.stream_priority = 0});
      const Group sharing = co_await world.split(0, 0, {.streams = GpuStreams::shared});
      for (const auto& [group, priority] : {std::pair(child, -2), std::pair(calm, 0), std::pair(sharing, -5)}) {
        cuda::barrier(group).wait();
        CHECK(count_of(world, Count::latest_priority) == priority);
      }
    };
    in_world(2, program, {.streams = GpuStreams::own, .stream_priority = -2});
  }

  TEST_CASE("collectives that end together are confirmed together") {
    in_world(2, [](Group world) -> Task {
      constexpr int calls = 60;
      const Tensor tensor = placed(sample(0, {3}), world);
      co_await world.all_reduce(tensor);
      const std::uint64_t before = world.counters().frames_sent;
      STAND_IN(block)(world.device().index, nullptr);
      std::vector<Work> works(calls);
      for (Work& work : works) work = world.all_reduce(tensor);
      co_await cuda::order_on(works.back(), nullptr);
      STAND_IN(unblock)(world.device().index);
      block_in_cuda(world.device(), "cudaStreamSynchronize", Stream());
      co_await when_all(works);
      // Each call has a frame for its comparison, and each round of confirming has one.
      CHECK(world.counters().frames_sent - before < calls + (calls / 2));
    });
  }

  TEST_CASE("a rank that takes no part in a group's first GPU calls is named") {
    in_world(3, [](Group world) -> Task {
      const Group group = co_await world.split(0, 0, {.timeout = 300ms});
      const Tensor tensor = placed(sample(0, {3}), world);
      co_await world.barrier();
      if (world.rank() == 0) CHECK_SAYS(co_await ending_of(group.send(tensor, 1)), "timeout {2}", "NCCL connects when");
      if (world.rank() == 1) CHECK_SAYS(co_await ending_of(group.recv(tensor, 0).work()), "timeout {2}");
      co_await world.barrier();
    });
  }
}

}  // namespace
}  // namespace tutti::test
