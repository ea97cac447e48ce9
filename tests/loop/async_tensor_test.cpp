// What an AsyncTensor knows at once, what it waits for, and how calls chain through it.

#include "support/pair.hpp"

#include <cstring>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using Values = std::vector<std::int64_t>;

/// [[1, 2, 3], [4, 5, 6]], times `factor`.
Tensor grid(std::int64_t factor) {
  Values values{1, 2, 3, 4, 5, 6};
  for (std::int64_t& value : values) value *= factor;
  return Tensor::copy_of(values).reshape({2, 3});
}

TEST_CASE("an AsyncTensor's geometry and views do not wait") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    const AsyncTensor sum = all_reduce(grid(1), pair.world);
    CHECK(sum.shape() == Shape{2, 3});
    CHECK(sum.strides() == Strides{3, 1});
    CHECK(sum.dtype() == DType::i64);
    CHECK(sum.device() == Device());
    CHECK((sum.ndim() == 2 && sum.size(-1) == 3 && sum.numel() == 6 && sum.nbytes() == 48 && sum.is_contiguous()));
    CHECK(code_of([&] { std::ignore = sum.reshape({4}); }) == errc::invalid_argument);

    struct View {
      AsyncTensor tensor;
      Shape shape;
      Values values;
    };
    const std::vector<View> views{
        {sum.reshape({3, -1}), {3, 2}, {10, 20, 30, 40, 50, 60}},
        {sum.narrow(1, 1, 2), {2, 2}, {20, 30, 50, 60}},
        {sum.select(0, -1), {3}, {40, 50, 60}},
        {sum.transpose(0, 1), {3, 2}, {10, 40, 20, 50, 30, 60}},
        {sum.unsqueeze(0).permute({2, 0, 1}), {3, 1, 2}, {10, 40, 20, 50, 30, 60}},
        {sum.narrow(1, 0, 1).expand({2, 2}), {2, 2}, {10, 10, 40, 40}},
        {sum.chunk(2, 1).at(1), {2, 1}, {30, 60}},
        {sum.split(Values{1, 2}, 1).at(0), {2, 1}, {10, 40}},
    };
    for (const View& view : views) {
      CHECK(view.tensor.shape() == view.shape);
      CHECK(!view.tensor.ready());
    }
    all_reduce(grid(9), pair.peer);
    for (const View& view : views) CHECK(view.tensor.to_vector<std::int64_t>() == view.values);
    CHECK(sum.ready());
    CHECK(views.front().tensor.data() == sum.data());
  });
}

/// Each way to reach the first element.
std::vector<std::function<std::int64_t(const AsyncTensor&)>> ways_to_read() {
  using Pending = const AsyncTensor&;
  return {
      [](Pending tensor) { return *static_cast<const std::int64_t*>(tensor.data()); },
      [](Pending tensor) { return tensor.span<std::int64_t>()[0]; },
      [](Pending tensor) { return tensor.at<const std::int64_t>(0); },
      [](Pending tensor) { return tensor.to_vector<std::int64_t>()[0]; },
      [](Pending tensor) { return tensor.clone().at<std::int64_t>(0); },
      [](Pending tensor) { return tensor.contiguous().at<std::int64_t>(0); },
      [](Pending tensor) { return static_cast<Tensor>(tensor).at<std::int64_t>(0); },
      [](Pending tensor) { return wait_tensor(tensor).at<std::int64_t>(0); },
      [](Pending tensor) { return std::stol(fmt::format("{}", tensor).substr(std::strlen("tensor(["))); },
      [](Pending tensor) { return std::stol(to_string(tensor).substr(std::strlen("tensor(["))); },
      [](Pending tensor) {
        const Tensor copy = filled(0);
        copy.copy_from(tensor);
        return copy.at<std::int64_t>(0);
      },
  };
}

TEST_CASE("every way to an AsyncTensor's elements waits, and throws its failure") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    std::int64_t way = 0;
    for (const auto& read : ways_to_read()) {
      ++way;
      CAPTURE(way);
      const AsyncTensor sum = all_reduce(filled(1000), pair.world);
      const std::jthread late([&] {
        std::this_thread::sleep_for(1ms);
        all_reduce(filled(7), pair.peer);
      });
      CHECK(read(sum) == 1007);
      const std::uint64_t frames = pair.world.counters().frames_sent;
      CHECK(read(sum) == 1007);
      CHECK(pair.world.counters().frames_sent == frames);
    }
    const AsyncTensor doomed = all_reduce(filled(1), pair.world);
    pair.peer.abort();
    for (const auto& read : ways_to_read()) CHECK(code_of([&] { read(doomed); }) == errc::aborted);
    CHECK(doomed.reshape({2, 2}).shape() == Shape{2, 2});
  });
}

/// Sums on `first`, then moves views of the sum around `second`.
AsyncTensor pipeline(const Group& first, const Group& second) {
  const AsyncTensor sum = all_reduce(grid(first.rank() == 0 ? 1 : 9), first);
  const AsyncTensor gathered = all_gather(sum.transpose(0, 1), second, {.dim = 1});
  const AsyncTensor part = reduce_scatter(gathered.narrow(0, 1, 2), second);
  const Tensor total = Tensor::empty({2, 4}, DType::i64);
  return all_reduce(AsyncTensor(second.all_gather(total, part), total).narrow(0, 1 - second.rank(), 1), second);
}

TEST_CASE("calls chain without blocking") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    const Pair other(options);
    const std::array<std::pair<Group, Group>, 3> seconds{
        {{pair.world, pair.peer}, pair.new_group(), {other.world, other.peer}}};
    for (const auto& [mine, theirs] : seconds) {
      const AsyncTensor result = pipeline(pair.world, mine);
      CHECK(result.shape() == Shape{1, 4});
      CHECK(!result.ready());
      const AsyncTensor their_result = pipeline(pair.peer, theirs);
      CHECK(result.to_vector<std::int64_t>() == Values{100, 220, 100, 220});
      CHECK(their_result.to_vector<std::int64_t>() == Values{100, 220, 100, 220});
    }
  });
}

TEST_CASE("a call whose input is pending keeps its place") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    const auto [slow, peer_slow] = pair.new_group();
    const AsyncTensor input = all_reduce(filled(1), slow);
    const AsyncTensor first = all_reduce(input, pair.world);
    const AsyncTensor second = all_reduce(filled(100), pair.world);
    const Work first_sent = pair.world.send(input, 1);
    const Work second_sent = pair.world.send(filled(7), 1);

    const AsyncTensor their_first = all_reduce(filled(10), pair.peer);
    const AsyncTensor their_second = all_reduce(filled(1000), pair.peer);
    const std::array received{filled(0), filled(0)};
    const std::array receipts{pair.peer.recv(received[0], 0), pair.peer.recv(received[1], 0)};
    pair.loop->run_for(3ms);
    CHECK(!first.ready());
    CHECK(!their_first.ready());

    all_reduce(filled(2), peer_slow);
    pair.run();
    when_all(receipts).wait();
    CHECK((holds(first, 13) && holds(their_first, 13)));
    CHECK((holds(second, 1100) && holds(their_second, 1100)));
    CHECK((holds(received[0], 3) && holds(received[1], 7)));
  });
}

TEST_CASE("a failed input fails the group that it feeds, on every rank") {
  on_each_backend([](const InitOptions& options) {
    for (const bool has_failed_already : {false, true}) {
      const Pair pair(options);
      const Pair other(options);
      const std::array<std::pair<Group, Group>, 2> fed{{pair.new_group(), {other.world, other.peer}}};
      const auto [bystander, peer_bystander] = pair.new_group();
      const AsyncTensor input = all_reduce(filled(1, 4), pair.world);
      const auto disagree = [&] { all_reduce(filled(1, 5), pair.peer); };
      if (has_failed_already) {
        disagree();
        CHECK(code_of(input) == errc::mismatch);
      }
      std::vector<AsyncTensor> results;
      for (const auto& [mine, theirs] : fed) {
        results.push_back(all_gather(input.narrow(0, 0, 2), mine));
        results.push_back(all_gather(filled(1, 2), theirs));
      }
      if (!has_failed_already) disagree();
      for (const AsyncTensor& result : results) CHECK(code_of(result) == errc::mismatch);
      for (const auto& groups : fed) CHECK(groups.second.error().value().ranks() == std::vector{0});
      peer_bystander.barrier();
      CHECK(!code_of(bystander.barrier()));
    }
  });
}

AsyncTensor long_chain(AsyncTensor link, const Group& group, int length = 20'000) {
  for (int count = 0; count < length; ++count) link = all_reduce(link, group, {.op = ReduceOp::max});
  return link;
}

TEST_CASE("a long chain succeeds") {
  on_each_backend([](const InitOptions& options) {
    const auto rank = [](InitOptions own) {
      own.timeout = 4min;
      asio::io_context loop;
      const Group world = init(loop.get_executor(), own).wait();
      CHECK(holds(long_chain(filled(41 + world.rank()), world), 42));
    };
    on_threads(2, rank, options);
  });
}

TEST_CASE("a long chain fails, or is dropped, without exhausting the stack") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    const auto [group, peer_group] = pair.new_group();
    const AsyncTensor end = long_chain(all_reduce(filled(1), group), pair.world);
    peer_group.abort();
    CHECK(code_of(end) == errc::aborted);

    const Pair other(options);
    const Values borrowed(4, 1);
    long_chain(all_reduce(borrowed, other.world), other.world);
    CHECK(other.world.counters().pending == 0);
    CHECK(code_of(other.peer.barrier({.key = 1})) == errc::aborted);
  });
}

TEST_CASE("a long chain of calls that each finish at once does not exhaust the stack") {
  const Pair pair;
  const Group fake = init(pair.loop->get_executor(), {.rank = 0, .world_size = 2, .backend = "fake"}).wait();
  const AsyncTensor end = long_chain(all_reduce(filled(1), pair.world), fake, 60'000);
  all_reduce(filled(2), pair.peer);
  CHECK(holds(end, 3));
}

}  // namespace
}  // namespace tutti::test
