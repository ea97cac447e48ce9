// What the backends of the plug-ins promise, with real processes. Each scenario throws if it finds something wrong.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

/// More than 2^31 elements, of which few pages are ever touched at the root.
Task pass_the_range_of_an_int(Group world) {
  constexpr std::int64_t count = (std::int64_t{1} << 31) + 4'099;
  const Tensor bytes = Tensor::zeros({count}, DType::u8);
  if (world.rank() == 0) fill_pattern(bytes.narrow(0, count - 100'000, 100'000), 1);
  co_await world.broadcast(bytes, 0);
  expect(has_pattern(bytes.narrow(0, count - 100'000, 100'000), 1), "the end of a broadcast");
  co_await world.all_reduce(bytes);
  expect(has_pattern(bytes.narrow(0, count - 100'000, 100'000), world.size()), "the end of a sum");
  report("done");
}

/// A library that adds in an order of its own must still give every rank the same bits.
Task agree_on_the_bits(Group world) {
  for (std::int64_t count = 1; count < 3'000'000; count = (count * 3) + 1) {
    std::vector<float> values(count);
    for (std::int64_t i = 0; i < count; ++i) values[i] = 1.0F / static_cast<float>((i % 97) + (7 * world.rank()) + 3);
    co_await world.all_reduce(values);
    std::vector<float> first = values;
    co_await world.broadcast(first, 0);
    expect(values == first, fmt::format("rank 0's bits in a sum of {}", count));
  }
  report("done");
}

/// Sums of several chunks, whose arithmetic is Tutti's within a host and the library's between hosts. They are exact.
Task agree_with_native_on_long_sums(Group world) {
  constexpr std::int64_t count = 700'001;
  const Group native = co_await world.split(0, 0, {.backend = "native"});
  std::vector<float> values(2 * count);
  for (std::int64_t i = 0; i < 2 * count; ++i)
    values[i] = static_cast<float>(world.size() * ((i % 1009) + (7 * world.rank())));
  for (const Reduction& op : {Reduction(ReduceOp::sum), Reduction(ReduceOp::avg), Reduction::premul_sum(0.5)}) {
    for (const std::string_view form : {"dense", "strided", "shared", "to a root"}) {
      std::array<Tensor, 2> results;
      for (const int side : {0, 1}) {
        const Group& group = side == 0 ? world : native;
        results[side] =
            form == "shared" ? world.zeros({2 * count}, DType::f32) : Tensor::empty({2 * count}, DType::f32);
        std::ranges::copy(values, results[side].span<float>().begin());
        const Tensor part = form == "strided" ? results[side].reshape({count, 2}).narrow(1, 0, 1) : results[side];
        const Work work = form == "to a root" ? group.reduce(part, 1, {.op = op}) : group.all_reduce(part, {.op = op});
        co_await work;
      }
      expect(results[0].to_vector<float>() == results[1].to_vector<float>(), fmt::format("native's result, {}", form));
    }
  }
  report("done");
}

Task pass_a_long_call(Group world) {
  const Tensor large = Tensor::zeros({64 << 20}, DType::f32);
  int small = 1;
  co_await world.all_reduce(small);
  const Work long_call = world.all_reduce(large);
  while (world.counters().launches < 2) co_await pause_for(0ms);
  co_await world.all_reduce(small);
  expect(world.rank() != 0 || !long_call.is_done(), "a short call not to wait for a long one");
  co_await long_call;
  report("done");
}

/// The last rank freezes within a long call. The others time out, and unmap their memory before it wakes.
Task outlast_a_frozen_rank(Group world) {
  constexpr std::size_t bytes = 256 << 20;
  const std::vector<int> pids = co_await world.all_gather_object(::getpid());
  const Group group = co_await world.split(0);
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Tensor tensor = Tensor::borrow(memory, {bytes / sizeof(float)}, DType::f32);
  co_await group.all_reduce(tensor.narrow(0, 0, 1 << 20));
  co_await world.barrier();
  tensor.at<float>(0) = 1;
  const Work work = group.all_reduce(tensor, {.timeout = 2s});
  if (world.rank() == world.size() - 1) {
    while (group.counters().launches < 2 || tensor.at<float>(0) == 1) co_await pause_for(0ms);
    std::raise(SIGSTOP);
  }
  const Error error = co_await error_from(work);
  expect(error.code() == errc::timeout, error.what());
  ::mprotect(memory, bytes, PROT_NONE);
  if (world.rank() == 0) ::kill(pids.back(), SIGCONT);
  const Group again = co_await world.split(0);
  for (int round = 0; round < 3; ++round) {
    const Tensor ones = Tensor::copy_of(std::vector(1 << 20, 1));
    co_await again.all_reduce(ones);
    expect(ones.to_vector<int>() == std::vector(1 << 20, world.size()), "a right sum in a new group");
  }
  report("done");
}

/// As `outlast_a_frozen_rank`, on shared memory, which the library is given with no copy. It is used again at once.
Task keep_shared_memory_from_a_frozen_rank(Group world) {
  constexpr std::int64_t count = 32 << 20;
  const std::vector<int> pids = co_await world.all_gather_object(::getpid());
  const Group group = co_await world.split(0);
  const Tensor tensor = world.zeros({count}, DType::i32);
  const std::span<int> values = tensor.span<int>();
  std::ranges::fill(values, 1);
  co_await group.all_reduce(tensor);
  co_await world.barrier();
  const Work work = group.all_reduce(tensor, {.timeout = 2s});
  if (world.rank() == world.size() - 1) {
    while (values[0] == world.size()) co_await pause_for(0ms);
    std::raise(SIGSTOP);
  }
  co_await error_from(work);
  std::ranges::fill(values, -1);
  if (world.rank() == 0) ::kill(pids.back(), SIGCONT);
  for (int round = 0; round < 20; ++round) co_await world.all_reduce(Tensor::zeros({1 << 19}, DType::i32));
  expect(std::ranges::count(values, -1) == count, "no late write to the tensor");
  co_await world.all_reduce(tensor);
  expect(std::ranges::count(values, -world.size()) == count, "a right sum in the same tensor");
  report("done");
}

Task outlive_a_dead_rank(Group world) {
  const Tensor ones = Tensor::copy_of(std::vector(1 << 20, 1));
  co_await world.all_reduce(ones);
  co_await meet(world, "summed");
  if (world.rank() == 1) std::raise(SIGKILL);
  co_await expect_failure(world.all_reduce(ones.clone()), errc::peer_lost, {1});
  const Group rest = co_await world.shrink();
  co_await rest.all_reduce(ones);
  expect(ones.to_vector<int>() == std::vector(1 << 20, world.size() * rest.size()), "the survivors' sum");
  report("done");
}

/// Aborts come at every moment of a group's first launches, when it is still connecting too.
Task abort_at_any_moment(Group world) {
  for (int round = 0; round < 24; ++round) {
    const Group group = co_await world.split(0, round % 2 == 0 ? 0 : -world.rank());
    const Work doomed = when_all(group.all_reduce(Tensor::zeros({1 << 21}, DType::i32)), group.barrier(), group.ended(),
                                 group.barrier({.key = static_cast<std::uint64_t>(world.rank()) + 1}));
    if (world.rank() == round % world.size()) {
      if (round >= 4) co_await pause_for(std::chrono::milliseconds(round * round / 16));
      group.abort("enough");
    }
    co_await error_from(doomed);
    const Group next = co_await group.shrink();
    const Tensor ones = Tensor::copy_of(std::vector(300'000, 1));
    co_await next.all_reduce(ones);
    expect(ones.to_vector<int>() == std::vector(300'000, world.size()), "a right sum after an abort");
  }
  report("done");
}

/// Each rank makes the first calls of three groups in another order.
Task connect_in_any_order(Group world) {
  for (int round = 0; round < 5; ++round) {
    std::array<Group, 3> groups;
    for (int index = 0; index < 3; ++index)
      groups[index] = co_await world.split(0, (world.rank() + index + 1) % world.size());
    std::array values{1, 2, 3};
    std::vector<Work> calls;
    for (int turn = 0; turn < 3; ++turn) {
      const int index = (turn + world.rank()) % 3;
      calls.push_back(groups[index].all_reduce(values[index]));
    }
    co_await when_all(calls);
    expect(values == std::array{world.size(), 2 * world.size(), 3 * world.size()}, "each group's sum");
  }
  report("done");
}

}  // namespace

Scenarios plugins() {
  return {{"pass_the_range_of_an_int", pass_the_range_of_an_int},
          {"agree_on_the_bits", agree_on_the_bits},
          {"agree_with_native_on_long_sums", agree_with_native_on_long_sums},
          {"pass_a_long_call", pass_a_long_call},
          {"outlast_a_frozen_rank", outlast_a_frozen_rank},
          {"keep_shared_memory_from_a_frozen_rank", keep_shared_memory_from_a_frozen_rank},
          {"outlive_a_dead_rank", outlive_a_dead_rank},
          {"abort_at_any_moment", abort_at_any_moment},
          {"connect_in_any_order", connect_in_any_order}};
}

}  // namespace tutti::scenario
