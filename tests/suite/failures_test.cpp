// Refusals, disagreements, deadlines and aborts.
#include <algorithm>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a bad argument is named, and the group stays usable if every rank's call was refused") {
  in_world(3, [](Group world) -> Task {
    const Tensor four = sample(1, {4});
    const Tensor six = sample(2, {6});
    const Tensors two{four, six};
    const Sizes negative{-1, 4, 3};
    const Sizes too_many{2, 2, 3};
    const auto first = [](float a, float) { return a; };
    CHECK_REFUSED(invalid_argument, "root=3", world.broadcast(four, 3));
    CHECK_REFUSED(invalid_argument, "root=-1", world.reduce(four, -1));
    CHECK_REFUSED(invalid_argument, "root=7", world.gather({}, four, 7));
    CHECK_REFUSED(invalid_argument, "root=7", world.scatter(four, {}, 7));
    CHECK_REFUSED(invalid_argument, "root=7", world.broadcast_object(1, 7));
    CHECK_REFUSED(invalid_argument, "destination=3", world.send(four, 3));
    CHECK_REFUSED(invalid_argument, "source=-2", world.recv(four, -2));
    CHECK_REFUSED(invalid_argument, "timeout", world.barrier({.timeout = -1s}));
    CHECK_REFUSED(invalid_argument, "read-only", world.all_reduce(Tensor::borrow(six.data(), {6}, DType::i32)));
    CHECK_REFUSED(invalid_argument, "overlaps itself", world.all_reduce(four.expand({2, 4})));
    CHECK_REFUSED(invalid_argument, "4 elements", world.all_gather(six, four));
    CHECK_REFUSED(invalid_argument, "2 tensors", world.all_gather(two, four));
    CHECK_REFUSED(invalid_argument, "f32", world.all_gather(six, sample(3, {2}, DType::f32)));
    CHECK_REFUSED(invalid_argument, "cannot share", world.reduce_scatter(six, four));
    CHECK_REFUSED(invalid_argument, "negative", world.all_to_all(six, six, {.input_splits = negative}));
    CHECK_REFUSED(invalid_argument, "add up", world.all_to_all_uneven(six, too_many));
    CHECK_REFUSED(invalid_argument, "dimension 0", world.all_gather_uneven(sample(4, {})));
    CHECK_REFUSED(invalid_argument, "1 outputs for 2 inputs", world.all_gather_coalesced(six, two));
    CHECK_REFUSED(invalid_argument, "factor", world.all_reduce(four, {.op = ReduceOp::premul_sum}));
    CHECK_REFUSED(invalid_argument, "f32", world.all_reduce(four, {.op = Reduction::custom<float>(first)}));
    CHECK_REFUSED(invalid_argument, "dim", all_gather(four, world, {.dim = 1}));
    CHECK_REFUSED(invalid_argument, "permutation", permute(four, {0, 0, 1}, world));
    CHECK_REFUSED(invalid_argument, "color=-2", world.split(-2));
    CHECK_SAME(four, sample(1, {4}));
    co_await try_out(world);
  });
}

TEST_CASE("a call that only one rank refuses is a mismatch for the others") {
  in_world(3, [](Group world) -> Task {
    const Tensor tensor = sample(world.rank(), {4});
    if (world.rank() == 1) CHECK_REFUSED(invalid_argument, "root=9", world.broadcast(tensor, 9));
    // On rank 1, this one must not take the place of the one refused.
    CHECK_SAYS(co_await ending_of(world.broadcast(tensor, 0)), "mismatch", "rank 1 called broadcast with a bad");
  });
}

TEST_CASE("a call that one rank has no memory for is exhausted for the others") {
  in_world(3, [](Group world) -> Task {
    const Tensor one = sample(0, {1});
    if (world.rank() == 1) CHECK_REFUSED(exhausted, "allocate", all_reduce(one.expand({1L << 50}), world));
    CHECK_SAYS(co_await ending_of(world.all_reduce(one)), "exhausted {1}", "rank 1 could not make its all_reduce");
  });
}

TEST_CASE("a reason or a name of any length is shortened, and cuts no rank off") {
  in_world(3, [](Group world) -> Task {
    const std::string text(2'000'000, 'x');
    const Group aborted = co_await world.new_group({0, 1, 2});
    const Group named = co_await world.new_group({0, 1, 2}, {.name = text});
    co_await named.barrier();
    if (world.rank() == 0) aborted.abort(text);
    co_await aborted.ended();
    CHECK_SAYS(outcome_of(aborted.error()), "aborted {0}", "xxx...");
    // The answer of each of the others names the group of its last call.
    if (world.rank() == 0) CHECK_SAYS(co_await ending_of(named.barrier({.timeout = 600ms})), "timeout {1, 2}");
    co_await named.ended();
    co_await try_out(world);
  });
}

/// Checks that a mismatch names `field`. `call` is given the group, a tensor of `count` elements, and whether this rank
/// is the one that differs.
void check_mismatch(std::string_view field, const std::function<Work(const Group&, const Tensor&, bool)>& call) {
  in_world(3, [&](Group world) -> Task {
    for (int variant = 0; variant < 6; ++variant) {
      const Group group = co_await world.new_group({0, 1, 2});
      const int odd = variant % 3;
      const Work work = call(group, sample(world.rank(), {variant < 3 ? 6 : 60'000}), world.rank() == odd);
      const std::optional<Error> error = co_await failure_of(work);
      CHECK_SAYS(outcome_of(error), "mismatch", field, fmt::format("rank {}", odd));
      CHECK((error && std::ranges::count(error->ranks(), odd) == 1));
      CHECK_SAYS(co_await ending_of(group.barrier()), outcome_of(error));
      co_await group.close();
    }
    co_await try_out(world);
  });
}

TEST_CASE("a rank that differs is named, with the field, and only its group fails") {
  check_mismatch("count", [](const Group& group, const Tensor& x, bool differs) {
    return group.all_reduce(differs ? x.narrow(0, 0, 5) : x);
  });
  check_mismatch("count", [](const Group& group, const Tensor& x, bool differs) {
    return group.broadcast(differs ? x.narrow(0, 0, 0) : x, 0);
  });
  check_mismatch("dtype", [](const Group& group, const Tensor& x, bool differs) {
    return group.all_reduce(differs ? sample(0, x.shape(), DType::f32) : x);
  });
  check_mismatch("root",
                 [](const Group& group, const Tensor& x, bool differs) { return group.broadcast(x, differs ? 1 : 0); });
  check_mismatch("reduction", [](const Group& group, const Tensor& x, bool differs) {
    return group.reduce(x, 0, {.op = differs ? ReduceOp::max : ReduceOp::sum});
  });
  check_mismatch("called barrier", [](const Group& group, const Tensor& x, bool differs) {
    return differs ? group.barrier() : group.all_reduce(x);
  });
  check_mismatch("shape", [](const Group& group, const Tensor& x, bool differs) {
    return group.all_gather_uneven(x.reshape({-1, differs ? 2 : 3})).work();
  });
  check_mismatch("number of tensors", [](const Group& group, const Tensor& x, bool differs) {
    return group.all_reduce_coalesced(differs ? Tensors{x} : Tensors{x, x.clone()});
  });
}

TEST_CASE("an all_to_all fails on every rank when two of them disagree") {
  in_world(3, [](Group world) -> Task {
    const Sizes sent{1, world.rank() == 0 ? 3 : 2, 1};
    const Sizes received(3, world.rank() == 1 ? 2 : 1);
    const AllToAllOptions options{.output_splits = received, .input_splits = sent};
    const Work work = all_to_all(sample(0, {sent[1] + 2}), world, options).work();
    CHECK_SAYS(co_await ending_of(work), "mismatch");
  });
}

/// Rank 0 starts something in a group of two, and rank 1 does nothing there until it has ended.
void check_unanswered(const std::function<Work(const Group&)>& start) {
  in_world(2, [&](Group world) -> Task {
    const Group group = co_await world.new_group({0, 1}, {.timeout = 50ms});
    co_await world.barrier();
    if (world.rank() == 0) CHECK_SAYS(co_await ending_of(start(group)), "timeout {1}", "rank 1");
    co_await world.barrier();
    const auto has_failed = [&] { return group.error().has_value(); };
    co_await comes_true(has_failed);
    CHECK_SAYS(outcome_of(group.error()), "timeout {1}");
    co_await try_out(world);
  });
}

TEST_CASE("the deadline applies to a collective, a send or a batch that the peer never posts") {
  check_unanswered([](const Group& group) { return group.all_reduce(sample(0, {3})); });
  check_unanswered([](const Group& group) { return group.send(sample(0, {1 << 20}), 1); });
  check_unanswered([](const Group& group) {
    Batch batch = group.batch();
    batch.recv(sample(0, {3}), 1);
    batch.send(sample(0, {1 << 20}), 1);
    batch.barrier();
    return batch.submit();
  });
}

TEST_CASE("a timeout can be changed, replaced for one call, or extended for a while") {
  in_world(2, [](Group world) -> Task {
    const Group group = co_await world.new_group({0, 1});
    CHECK(group.timeout() == world.timeout());
    CHECK_REFUSED(invalid_argument, "timeout", group.set_timeout(0s));
    group.set_timeout(10ms);
    CHECK(group.timeout() == 10ms);
    CHECK(world.timeout() == 1min);

    if (world.rank() == 1) co_await pause_for(60ms);
    co_await group.barrier({.timeout = 1min});
    {
      const TimeoutExtension extension = group.extend_timeout(1min);
      if (world.rank() == 1) co_await pause_for(60ms);
      co_await try_out(group);
    }
    co_await world.barrier();
    if (world.rank() == 0) CHECK_SAYS(co_await ending_of(group.barrier()), "timeout {1}", "0.01 s");
    co_await world.barrier();
  });
}

TEST_CASE("abort ends pending and later calls on every rank, and spares other groups") {
  in_world(3, [](Group world) -> Task {
    const Group group = co_await world.new_group({2, 0, 1});
    const Group child = co_await group.new_group({0, 1, 2});
    co_await try_out(group);
    CHECK_SAYS(outcome_of(group.error()), "success");
    const Work receive = group.recv(sample(0, {3}), any_source).work();
    const Work collective = group.rank() == 0 ? receive : group.all_reduce(sample(0, {100'000}));
    co_await world.barrier();
    if (group.rank() == 0) group.abort("enough");
    CHECK_SAYS(co_await ending_of(receive), "aborted {0}", "enough");
    CHECK_SAYS(co_await ending_of(collective), "aborted {0}", "enough");
    CHECK_SAYS(co_await ending_of(group.barrier()), "aborted {0}", "enough");
    co_await group.close();
    co_await try_out(child);
    co_await try_out(world);
  });
}

TEST_CASE("a failed input fails the group of the call that needs it") {
  in_world(2, [](Group world) -> Task {
    const Group other = co_await world.new_group({0, 1});
    const AsyncTensor broken = all_reduce(sample(0, {3 + world.rank()}), other);
    CHECK_SAYS(co_await ending_of(all_gather(broken.narrow(0, 0, 3), world).work()), "mismatch", "an input");
  });
}

TEST_CASE("dropping the last handle of a call on borrowed memory aborts it, unless it is detached") {
  in_world(2, [](Group world) -> Task {
    const Group group = co_await world.new_group({0, 1});
    const Group detached = co_await world.new_group({0, 1});
    std::array values{world.rank() + 1, world.rank() + 5};
    if (world.rank() == 0) group.all_reduce(values);
    detached.all_reduce(values).detach();
    co_await detached.close();
    CHECK(values == std::array{3, 11});
    CHECK_SAYS(co_await ending_of(group.recv(values, 0).work()), "aborted {0}", "borrowed");
  });
}

TEST_CASE("a custom reduction that throws fails the group") {
  in_world(2, [](Group world) -> Task {
    const auto refuse = [](int, int) -> int { throw std::domain_error("no sum today"); };
    const Work work = world.all_reduce(sample(0, {50'000}), {.op = Reduction::custom<int>(refuse)});
    const std::optional<Error> error = co_await failure_of(work);
    CHECK_SAYS(outcome_of(error), "aborted", "no sum today");
  });
}

}  // namespace
}  // namespace tutti::test
