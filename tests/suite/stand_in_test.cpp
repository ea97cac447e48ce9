// Streams that are held up and faults that are injected, which only the stand-in for CUDA and NCCL can show.
#include <dlfcn.h>

#include "gpu/stand_in/controls.hpp"
#include "suite/suite.hpp"

namespace tutti::test {
namespace {

using stand_in::Fault;

void* stand_in_library() {
  const char* path = std::getenv("TUTTI_NCCL_LIBRARY");
  return path == nullptr || !uses_gpu() ? nullptr : ::dlopen(path, RTLD_NOW);
}

/// Finds one of the stand-in's control functions.
#define STAND_IN(name) reinterpret_cast<decltype(&stand_in_##name)>(::dlsym(stand_in_library(), "stand_in_" #name))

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
      CHECK(STAND_IN(launches)(world.device().index) > 0);
      CHECK(world.counters().launches < 20);
      for (int index = 0; index < 40; ++index) CHECK_SAME(fetched(tensors[index]), sum_of_samples(index, 2, {3}));
    };
    in_world(2, program, {.launch_order = LaunchOrder::agreed});
  }

  TEST_CASE("a launch or a kernel that hangs or fails ends in an error on every rank, and frees what it held") {
    const std::array faults{std::pair(Fault::kernel_hangs, "timeout"), std::pair(Fault::launch_hangs, "timeout"),
                            std::pair(Fault::network_fails, "peer_lost"),
                            std::pair(Fault::launch_fails, "aborted {1}")};
    for (const LaunchOrder order : {LaunchOrder::as_called, LaunchOrder::agreed}) {
      for (const auto& expected : faults) {
        const auto program = [&](Group world) -> Task {
          const Group group = co_await world.split(0);
          co_await try_out(group);
          co_await world.barrier();
          if (world.rank() == 1) STAND_IN(inject)(1, expected.first);
          const Timeout limit = std::string_view(expected.second) == "timeout" ? 200ms : 60s;
          CHECK_SAYS(co_await ending_of(group.all_reduce(placed(sample(0, {3}), world), {.timeout = limit})),
                     expected.second);
          co_await try_out(world);
          co_await group.close();
          co_await world.close();
          const auto is_freed = [&] { return STAND_IN(holdings)(world.device().index) == 0; };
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

  TEST_CASE("a call that is queued behind one which hangs survives it, unless NCCL can only be aborted") {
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
        if (fault == Fault::network_fails) {
          CHECK_SAYS(co_await ending_of(behind), "aborted", "stopped with that of a group which had failed");
        } else {
          co_await behind;
          CHECK_SAME(fetched(tensor), sum_of_samples(0, 2, {3}));
        }
      });
    }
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
