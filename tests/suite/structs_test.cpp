// Scalars and structs as arguments, the uneven calls with a root, and receives of any tag.
#include <cmath>
#include <numeric>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

/// Only a reduction that is given whole structs, with the ranks in order, keeps every member right.
template <std::size_t words>
struct Span {
  static Span of(int from, int to, std::int64_t index) {
    Span span{.from = from, .to = to, .marks = {}};
    std::iota(span.marks.begin(), span.marks.end(), static_cast<std::int32_t>(index));
    return span;
  }
  static std::vector<Span> many(int from, int to, std::int64_t count, std::int64_t first = 0) {
    std::vector<Span> spans(count);
    for (std::int64_t index = 0; index < count; ++index) spans[index] = of(from, to, first + index);
    return spans;
  }
  static Reduction joining() {
    return Reduction::custom<Span>([](const Span& a, const Span& b) {
      return a.to + 1 == b.from && a.marks == b.marks ? Span{.from = a.from, .to = b.to, .marks = a.marks} : Span{};
    });
  }
  bool operator==(const Span&) const = default;

  std::int32_t from = -1;
  std::int32_t to = -1;
  std::array<std::int32_t, words> marks{};
};
using Small = Span<1>;
static_assert(Struct<Small> && !Struct<std::reference_wrapper<Output>> && !Struct<std::reference_wrapper<Small>>);

template <class T>
Task reduce_structs(Group world, std::int64_t count) {
  const int me = world.rank();
  const int last = world.size() - 1;
  const Reduction op = T::joining();
  std::vector<T> data = T::many(me, me, count);
  co_await world.all_reduce(data, {.op = op});
  CHECK(data == T::many(0, last, count));

  const Tensor shared = world.zeros({count, sizeof(T)}, DType::u8);
  std::ranges::copy(T::many(me, me, count), shared.span<T>().begin());
  co_await world.all_reduce(shared, {.op = op});
  CHECK(shared.to_vector<T>() == data);

  data = T::many(me, me, count);
  co_await world.reduce(data, last, {.op = op});
  CHECK(data == T::many(me == last ? 0 : me, me, count));

  data = T::many(me, me, count);
  co_await world.scan(data, {.op = op});
  CHECK(data == T::many(0, me, count));

  data = T::many(me, me, count);
  Sizes splits(world.size(), count / (last + 2));
  splits.back() = count - (last * splits.front());
  std::vector<T> part(splits[me]);
  co_await world.reduce_scatter(part, data, {.op = op, .splits = splits});
  CHECK(part == T::many(0, last, splits[me], me * (count / (last + 2))));
}

TEST_CASE("no chunk or slice of a reduction divides a struct") {
  in_each_world([](Group world) -> Task {
    co_await reduce_structs<Small>(world, 1);
    co_await reduce_structs<Small>(world, 1'001);
    co_await reduce_structs<Span<5>>(world, world.size() == 3 ? 160'003 : 9'001);
    co_await reduce_structs<Span<1'021>>(world, 67);
  });
}

TEST_CASE("structs and scalars go through the calls that move data") {
  in_each_world([](Group world) -> Task {
    const int me = world.rank();
    const int size = world.size();
    Small one = Small::of(0, 0, me);
    std::vector<Small> all(size);
    co_await world.all_gather(all, one);
    CHECK(all == Small::many(0, 0, size));
    co_await world.broadcast(one, size - 1);
    CHECK(one == all.back());
    co_await world.scatter(one, all, 0);
    CHECK(one == all[me]);
    const Tensor from_last = co_await broadcast(one, size - 1, world);
    CHECK(from_last.to_vector<Small>() == std::vector{all.back()});
    const Tensor bytes = Tensor::copy_of(std::vector{one});
    std::vector<Small> gathered(size);
    co_await world.gather(gathered, bytes, 0);
    if (me == 0) CHECK(gathered == all);
    std::ranges::reverse(gathered);
    co_await world.scatter(bytes, gathered, 0);
    CHECK(bytes.to_vector<Small>() == std::vector{all[size - 1 - me]});
    const std::vector<Small> sent = Small::many(0, 0, size, me);
    co_await world.all_to_all(all, sent);
    CHECK(all == sent);
    const Concatenation joined = co_await world.all_gather_uneven(std::span(sent).first(1));
    CHECK(joined.tensor.to_vector<Small>() == Small::many(0, 0, size));

    std::vector<int> ranks(size);
    co_await world.gather(ranks, me, 0);
    if (me == 0) CHECK(ranks.back() == size - 1);
    bool is_any_odd = me % 2 == 1;
    co_await world.all_reduce(is_any_odd, {.op = ReduceOp::max});
    CHECK(is_any_odd == (size > 1));
    const Tensor sum = co_await all_reduce(size, world);
    CHECK(sum.to_vector<int>() == std::vector{size * size});
  });
}

TEST_CASE("structs are never reduced as bytes, or taken for others") {
  in_world(2, [](Group world) -> Task {
    std::vector<Small> small(4);
    std::vector<Span<2>> other(3);
    std::vector<Span<2'000>> huge(1);
    CHECK_REFUSED(invalid_argument, "Reduction::custom", world.all_reduce(small));
    CHECK_REFUSED(invalid_argument, "12 bytes", world.all_reduce(small, {.op = Span<2>::joining()}));
    CHECK_REFUSED(invalid_argument, "whole number",
                  world.all_reduce(sample(0, {13}, DType::u8), {.op = Small::joining()}));
    CHECK_REFUSED(invalid_argument, "12 and 16", world.all_to_all(other, small));
    CHECK_REFUSED(unsupported, "4096", world.all_reduce(huge, {.op = Span<2'000>::joining()}));
    CHECK_REFUSED(invalid_argument, "16 bytes", Tensor::copy_of(small).to_vector<Span<2>>());
    const Work work = world.rank() == 0 ? world.broadcast(small, 0) : world.broadcast(other, 0);
    CHECK_SAYS(co_await ending_of(work), "mismatch", "size of struct");
  });
}

TEST_CASE("a receive counts structs, and refuses those of another size") {
  in_world(2, [](Group world) -> Task {
    const std::vector<Small> sent = Small::many(1, 2, 40'000);
    if (world.rank() == 0) {
      co_await world.send(std::span(sent).first(4), 1);
      co_await world.send(std::span(sent).first(4), 1);
      co_await world.send(sent, 1);
    } else {
      std::vector<Span<2>> other(3);
      CHECK_SAYS(co_await ending_of(world.recv(other, 0).work()), "mismatch", "structs of 16 bytes");
      std::vector<Small> got(sent.size());
      const auto [source, count] = co_await world.recv(got, any_source);
      CHECK((source == 0 && count == 4));
      const ReceivedWithTag all = co_await world.recv_any_tag(got, 0);
      CHECK((all.count == 40'000 && got == sent));
    }
    co_await try_out(world);
  });
}

TEST_CASE("argmin and argmax take the lowest index among equals, and a NaN before any number") {
  in_world(3, [](Group world) -> Task {
    using Entry = Indexed<float, int>;
    const int index = 10 - world.rank();
    const auto value = static_cast<float>(world.rank());
    const std::vector<Entry> own{{value, index}, {7, index}, {world.rank() == 1 ? std::nanf("") : value, index}};
    std::vector<Entry> least = own;
    std::vector<Entry> most = own;
    co_await world.all_reduce(least, {.op = Reduction::argmin<float, int>()});
    co_await world.all_reduce(most, {.op = Reduction::argmax<float, int>()});
    CHECK((least[0] == Entry{0, 10} && least[1] == Entry{7, 8} && least[2].index == 9));
    CHECK((most[0] == Entry{2, 8} && most[1] == Entry{7, 8} && most[2].index == 9));
  });
}

TEST_CASE("gather_uneven and scatter_uneven undo each other") {
  in_each_world([](Group world) -> Task {
    for (int variant = 0; variant < 2; ++variant) {
      const int root = variant * (world.size() - 1);
      const auto part_of = [&](int rank) {
        return sample(rank, {(rank + variant) % 3 * (variant == 0 ? 1 : 50'001), 2});
      };
      Tensors parts;
      Sizes splits;
      for (int rank = 0; rank < world.size(); ++rank) {
        splits.push_back(
            parts.emplace_back(part_of(rank).narrow(0, 0, world.rank() == root ? part_of(rank).size(0) : 0)).size(0));
      }
      const Concatenation all = co_await world.gather_uneven(part_of(world.rank()), root);
      CHECK(all.splits == splits);
      CHECK_SAME(all.tensor, concatenated(parts));
      const Tensor back = co_await world.scatter_uneven(all.tensor, all.splits, root);
      CHECK_SAME(back, part_of(world.rank()));
    }
    CHECK_REFUSED(invalid_argument, "root=9", world.gather_uneven(sample(0, {1}), 9));
    CHECK_REFUSED(invalid_argument, "dimension 0", world.scatter_uneven(sample(0, {}), {}, 0));
    if (world.size() == 1) co_return;
    const Group other = co_await world.split(0);
    CHECK_SAYS(co_await ending_of(other.gather_uneven(sample(0, {1}), world.rank() % 2).work()), "mismatch", "root");
  });
}

TEST_CASE("a receive of any tag takes a sender's messages in order, whether they come before it or after") {
  in_world(3, [](Group world) -> Task {
    const std::array<std::int64_t, 4> tags{7, -1, 0, 7};
    for (int is_posted = 0; is_posted < 2; ++is_posted) {
      std::array<std::int64_t, 8> got{};
      std::vector<Async<ReceivedWithTag>> receives;
      // The first four are for rank 2 alone, which leaves rank 1's messages to the rest.
      const auto post = [&] {
        for (std::size_t i = 0; i < got.size(); ++i)
          receives.push_back(world.recv_any_tag(got[i], i < 4 ? 2 : any_source));
      };
      if (world.rank() == 0 && is_posted == 1) post();
      co_await world.barrier();
      for (std::size_t i = 0; i < tags.size() && world.rank() != 0; ++i)
        co_await world.send(i == 3 ? tags[1] : tags[i], 0, {.tag = tags[i]});
      co_await world.monitored_barrier();
      if (world.rank() == 0 && is_posted == 0) post();
      for (std::size_t i = 0; i < receives.size(); ++i) {
        const ReceivedWithTag message = co_await receives[i];
        CHECK((message.source == (i < 4 ? 2 : 1) && message.tag == tags[i % 4] && message.count == 1));
        CHECK(got[i] == (i % 4 == 3 ? -1 : tags[i % 4]));
      }
    }
  });
}

TEST_CASE("a receive of any tag keeps its place among the others, and can time out alone") {
  in_world(2, [](Group world) -> Task {
    std::array got{0, 0, 0};
    if (world.rank() == 0) {
      CHECK_SAYS(co_await ending_of(world.recv_any_tag(got[0], 1, {.timeout = 20ms}).work()), "timeout", "any tag");
      const Work first = world.recv(got[0], 1, {.tag = 5}).work();
      const Work second = world.recv_any_tag(got[1], 1).work();
      const Work third = world.recv(got[2], 1, {.tag = 5}).work();
      co_await world.barrier();
      co_await when_all(first, second, third);
      CHECK(got == std::array{1, 2, 3});
    } else {
      co_await world.barrier();
      for (int value = 1; value <= 3; ++value) co_await world.send(value, 0, {.tag = 5});
    }
  });
}

}  // namespace
}  // namespace tutti::test
