// Sends, receives, batches and objects.
#include <asio/io_context.hpp>

#include "suite/suite.hpp"

namespace {

struct Person {
  std::string name;
  std::vector<int> scores;
  bool operator==(const Person&) const = default;
};

}  // namespace

template <>
struct tutti::Codec<Person> {
  static void encode(const Person& person, ObjectWriter& out) {
    out.write(person.name);
    out.write(person.scores);
  }
  static Person decode(ObjectReader& in) {
    return {.name = in.read<std::string>(), .scores = in.read<std::vector<int>>()};
  }
};

namespace tutti::test {
namespace {

/// Two sizes in elements: a message that leaves at once, and one that must wait for its receive.
constexpr std::array short_and_long{3, 300'007};

int next_of(const Group& group) { return (group.rank() + 1) % group.size(); }
int previous_of(const Group& group) { return (group.rank() + group.size() - 1) % group.size(); }

TEST_CASE("messages of every size go round a ring, between views") {
  in_each_world([](Group world) -> Task {
    const std::array limits{1, 72, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 1 << 20, 2 << 20};
    for (std::size_t variant = 0; variant < 3 * (world.size() > 3 ? 4 : limits.size()); ++variant) {
      const Shape shape{limits[variant / 3] + static_cast<int>(variant % 3) - 1, 1};
      const auto shared = [&](const Shape& length, DType dtype) { return world.zeros(length, dtype); };
      const Buffer out(shape, DType::u8, static_cast<Memory>(variant % memory_count), shared);
      const Buffer in(shape, DType::u8, static_cast<Memory>(variant / 2 % memory_count), shared);
      out.tensor().copy_from(sample(world.rank(), shape, DType::u8));
      const Work sent = world.send(out.tensor(), next_of(world));
      const Received received = co_await world.recv(in.tensor(), previous_of(world));
      co_await sent;
      CHECK(received.count == shape[0]);
      const std::string wrong = in.difference_from(sample(previous_of(world), shape, DType::u8));
      CHECK_MESSAGE(wrong.empty(), wrong);
    }
  });
}

TEST_CASE("messages match by tag, in order for each tag") {
  in_world(2, [](Group world) -> Task {
    const std::array tags{1, 2, 1, -5};
    const std::array order{3, 1, 0, 2};
    for (const int count : short_and_long) {
      std::array<Work, 4> sends;
      for (int i = 0; i < 4; ++i) sends[i] = world.send(sample(i, {count}), 1 - world.rank(), {.tag = tags[i]});
      for (const int i : order) {
        const Tensor buffer = Tensor::zeros({count}, DType::i32);
        co_await world.recv(buffer, 1 - world.rank(), {.tag = tags[i]});
        CHECK_SAME(buffer, sample(i, {count}));
      }
      co_await when_all(sends);
    }
  });
}

TEST_CASE("any-source receives get the true source, and each sender's order") {
  in_world(4, [](Group world) -> Task {
    // Numbered backwards, so that a world rank in place of a group rank shows.
    const Group group = co_await world.new_group({3, 2, 1, 0});
    for (int i = 0; i < 6 && group.rank() != 0; ++i) {
      co_await group.send(sample((10 * group.rank()) + i, {short_and_long[i % 2]}), 0);
    }
    std::array<int, 4> seen{};
    for (int i = 0; i < 18 && group.rank() == 0; ++i) {
      const Tensor buffer = Tensor::zeros({short_and_long[1]}, DType::i32);
      const Received received = co_await group.recv(buffer, any_source);
      const int index = seen.at(received.source)++;
      CHECK_SAME(buffer.narrow(0, 0, received.count),
                 sample((10 * received.source) + index, {short_and_long[index % 2]}));
    }
    if (group.rank() == 0) CHECK(seen == std::array{0, 6, 6, 6});
  });
}

TEST_CASE("a batch to and from every rank, itself too, finishes in any order") {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    Batch batch = world.batch();
    for (int order = 0; order < 4; ++order) {
      const int count = order % 2 == 0 ? 3 : 40'009;
      const Tensor inbox = Tensor::zeros({size, count}, DType::i32);
      for (int step = 0; step < 2 * size; ++step) {
        const int peer = (step + world.rank()) % size;
        if ((step < size) == (order < 2)) {
          batch.send(sample((10 * world.rank()) + peer, {count}), peer);
        } else {
          batch.recv(inbox.select(0, peer), peer);
        }
      }
      co_await batch.submit();
      for (int peer = 0; peer < size; ++peer) {
        CHECK_SAME(inbox.select(0, peer), sample((10 * peer) + world.rank(), {count}));
      }
    }
  });
}

TEST_CASE("a batch of mixed calls is as separate calls, and may be empty or never submitted") {
  in_each_world([](Group world) -> Task {
    Batch batch = world.batch();
    co_await batch.submit();
    const Attempt sum({.dtype = DType::f32}, world, batch);
    const Attempt largest({.dtype = DType::i64, .op = ReduceOp::max}, world, batch);
    const Attempt gathered({.kind = CallKind::all_gather}, world, batch);
    const Tensors pair{sample(world.rank(), {2}), sample(world.rank(), {3}, DType::f64)};
    batch.all_reduce_coalesced(pair);
    batch.barrier();
    CHECK_FALSE(sum.work().ready());
    co_await batch.submit();
    co_await sum.verify();
    co_await largest.verify();
    co_await gathered.verify();
    CHECK_SAME(pair[1], sum_of_samples(0, world.size(), {3}, DType::f64));

    const Work never = world.batch().barrier();
    CHECK_SAYS(co_await ending_of(never), "aborted", "before it was submitted");
    co_await try_out(world);
  });
}

TEST_CASE("a receive that times out unmatched, or is withdrawn, fails alone") {
  in_world(2, [](Group world) -> Task {
    const int peer = 1 - world.rank();
    std::array<int, 2> buffer{};
    CHECK_SAYS(co_await ending_of(world.recv(buffer, peer, {.timeout = 20ms}).work()),
               fmt::format("timeout {{{}}}", peer));
    CHECK_SAYS(co_await ending_of(world.recv(buffer, any_source, {.timeout = 20ms}).work()), "timeout {}");
    world.recv(buffer, peer);
    co_await world.barrier();

    const Work sent = world.send(sample(world.rank(), {2}), peer);
    const Message<Tensor> message = co_await world.recv_tensor(peer);
    co_await sent;
    CHECK_SAME(message.value, sample(peer, {2}));
    CHECK(buffer == std::array{0, 0});
    co_await try_out(world);
  });
}

TEST_CASE("a message may be shorter than its receive, but not longer or of another dtype") {
  in_world(2, [](Group world) -> Task {
    for (const int count : short_and_long) {
      const Tensor message = sample(1, {count});
      for (int i = 0; i < 3 && world.rank() == 0; ++i) {
        const bool is_declined = i < 2 && count == short_and_long[1];
        CHECK_SAYS(co_await ending_of(world.send(message, 1)), is_declined ? "mismatch {0, 1}" : "success");
      }
      if (world.rank() == 0) continue;
      const Tensor buffer = sample(2, {count + 2});
      const Work longer = world.recv(buffer.narrow(0, 0, count - 1), 0).work();
      CHECK_SAYS(co_await ending_of(longer), "mismatch {0, 1}", "count", fmt::format("{} elements", count));
      CHECK_SAYS(co_await ending_of(world.recv(sample(3, {count}, DType::f32), 0).work()), "mismatch {0, 1}", "dtype");
      const Received received = co_await world.recv(buffer, 0);
      CHECK(received.count == count);
      CHECK_SAME(buffer, concatenated({message, sample(2, {count + 2}).narrow(0, count, 2)}));
    }
    co_await try_out(world);
  });
}

TEST_CASE("calls on owning tensors finish without their handles, and free them") {
  in_world(2, [](Group world) -> Task {
    const Shape shape{short_and_long[1]};
    if (world.rank() == 1) {
      co_await pause_for(50ms);
      const Message<Tensor> message = co_await world.recv_tensor(0);
      CHECK_SAME(message.value, sample(7, shape));
      const Tensor sum = co_await all_reduce(sample(1, shape), world);
      CHECK_SAME(sum, sum_of_samples(0, 2, shape));
      co_return;
    }
    Tensors tensors{sample(7, shape), sample(0, shape)};
    const std::weak_ptr<void> sent = tensors[0].owner();
    const std::weak_ptr<void> summed = tensors[1].owner();
    world.send(tensors[0], 1);
    world.all_reduce(tensors[1]);
    tensors.clear();
    co_await world.close();
    CHECK(sent.expired());
    CHECK(summed.expired());
  });
}

TEST_CASE("recv_tensor learns the shape and dtype") {
  in_each_world([](Group world) -> Task {
    const std::array shapes{Shape{},        Shape{0}, Shape{1, 0, 2}, Shape{5}, Shape{1, 2, 1, 2, 1, 2, 1, 3},
                            Shape{301, 299}};
    for (const Shape& shape : shapes) {
      const auto dtype = static_cast<DType>(shape.size());
      const Work sent = world.send(sample(world.rank(), shape, dtype), next_of(world), {.tag = 4});
      const Message<Tensor> message = co_await world.recv_tensor(any_source, {.tag = 4});
      co_await sent;
      CHECK(message.source == previous_of(world));
      CHECK_SAME(message.value, sample(message.source, shape, dtype));
    }
  });
}

/// Every call on objects, where rank `r` has `values[r]`.
template <class T>
void exchange_objects(const Group& world, const std::vector<T>& values) {
  const T& own = values[world.rank()];
  const int root = world.size() / 2;
  const std::vector<T> none;
  CHECK((world.all_gather_object(own).wait() == values));
  CHECK((world.gather_object(own, root).wait() == (world.rank() == root ? values : none)));
  CHECK((world.broadcast_object(own, root).wait() == values[root]));
  CHECK((world.scatter_object(world.rank() == root ? values : none, root).wait() == own));
  const Work sent = world.send_object(own, next_of(world));
  const Message<T> message = world.recv_object<T>(any_source).wait();
  sent.wait();
  CHECK(message.source == previous_of(world));
  CHECK((message.value == values[previous_of(world)]));
}

TEST_CASE("objects: plain values, bytes, and a type with its own codec") {
  in_each_world([](Group world) -> Task {
    std::vector<std::array<double, 2>> points;
    std::vector<std::vector<std::byte>> blobs;
    std::vector<Person> people;
    for (int rank = 0; rank < world.size(); ++rank) {
      points.push_back({rank + 0.5, -rank - 2.0});
      blobs.push_back(sample(rank, {rank * 40'009}, DType::u8).to_vector<std::byte>());
      people.push_back({.name = fmt::format("rank {}", rank), .scores = sample(rank, {rank}).to_vector<int>()});
    }
    exchange_objects(world, points);
    exchange_objects(world, blobs);
    exchange_objects(world, people);

    const Async<int> sent_as_int = world.broadcast_object(world.rank() + 8, 0);
    CHECK(sent_as_int.wait() == 8);
    const Work sent = world.send(sample(1, {4}, DType::u8), next_of(world));
    CHECK_REFUSED(mismatch, "too short", world.recv_object<std::string>(previous_of(world)).wait());
    co_await sent;
  });
}

TEST_CASE("an object past the limit is refused by its sender") {
  const auto program = [](Group world) -> Task {
    const std::string fitting(100 - sizeof(std::uint64_t), 'a');
    const std::string large = fitting + 'b';
    CHECK_REFUSED(exhausted, "max_object_bytes=100", world.all_gather_object(large));
    CHECK_REFUSED(exhausted, "max_object_bytes=100", world.gather_object(large, 0));
    CHECK_REFUSED(exhausted, "max_object_bytes=100", world.send_object(large, 0));
    const std::vector<std::string> all = co_await world.all_gather_object(fitting);
    CHECK(all == std::vector(2, fitting));
  };
  in_world(2, program, {.max_object_bytes = 100});
}

TEST_CASE("an object past the limit is refused by its receiver") {
  const auto rank = [](InitOptions options) {
    asio::io_context loop;
    if (options.rank == 1) options.max_object_bytes = 100;
    const Group world = init(loop.get_executor(), options).wait();
    const std::string text(world.rank() == 0 ? 500'000 : 1, 'a');
    if (world.rank() == 0) CHECK_REFUSED(mismatch, "cannot take", world.send_object(text, 1).wait());
    if (world.rank() == 1) CHECK_REFUSED(exhausted, "max_object_bytes=100", world.recv_object<std::string>(0).wait());
    world.barrier().wait();
    CHECK_SAYS(outcome_of([&] { world.all_gather_object(text).wait(); }), "exhausted {1}", "max_object_bytes=100");
  };
  on_threads(2, rank, {.backend = backend_under_test()});
}

}  // namespace
}  // namespace tutti::test
