// Calls on memory that peers can map: they copy once or not at all, and a failure leaves no peer with wrong data.

#include "support/manual_world.hpp"

#include <deque>
#include <numeric>

#include "support/outcome.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t long_count = 100'000;

enum class Storage : std::uint8_t { heap, whole, view, container };

/// Tensors of one rank in one kind of storage.
struct Tensors {
  Tensors(const Group& own, Storage its) : group(own), storage(its), resource(own) {}

  /// Element i is `first + i`.
  Tensor make(std::int64_t count, std::int32_t first = 0) {
    Tensor tensor = Tensor::zeros({count}, DType::i32);
    if (storage == Storage::whole) tensor = group.zeros({count}, DType::i32);
    if (storage == Storage::view) tensor = group.zeros({count + 10}, DType::i32).narrow(0, 3, count);
    if (storage == Storage::container) tensor = Tensor::borrow(containers.emplace_back(count, &resource));
    std::iota(tensor.span<std::int32_t>().begin(), tensor.span<std::int32_t>().end(), first);
    return tensor;
  }

  Group group;
  Storage storage;
  SharedMemoryResource resource;
  std::deque<std::pmr::vector<std::int32_t>> containers;
};

/// The outputs of every kind of long call on 3 ranks, and the most payload bytes that one of them sent.
std::pair<std::vector<std::vector<std::int32_t>>, std::uint64_t> run_long_calls(
    const std::array<Storage, 3>& storages) {
  const ManualWorld world(3);
  std::deque<Tensors> all;
  std::vector<Tensor> outputs;
  std::vector<Work> calls;
  for (const Group& group : world.ranks) {
    Tensors& tensors = all.emplace_back(group, storages[group.rank()]);
    const auto input = [&](int parts) { return tensors.make(parts * long_count, 1000 * group.rank()); };
    const auto output = [&](int parts) { return outputs.emplace_back(input(parts)); };
    calls.push_back(group.all_reduce(output(1)));
    calls.push_back(group.reduce(output(1), 1));
    calls.push_back(group.broadcast(output(1), 2));
    calls.push_back(group.all_gather(output(3), input(1)));
    calls.push_back(group.reduce_scatter(output(1), input(3)));
    calls.push_back(group.all_to_all(output(3), input(3)));
    calls.push_back(group.gather(output(3), input(1), 0));
    calls.push_back(group.scatter(output(1), input(3), 1));
    calls.push_back(group.recv(output(2), (group.rank() + 1) % 3).work());
    calls.push_back(group.send(input(1), (group.rank() + 2) % 3));
  }
  drive(calls);
  when_all(calls).wait();
  std::vector<std::vector<std::int32_t>> results;
  results.reserve(outputs.size());
  for (const Tensor& output : outputs) results.push_back(output.to_vector<std::int32_t>());
  std::uint64_t most_sent = 0;
  for (const Group& group : world.ranks) most_sent = std::max(most_sent, group.counters().bytes_sent);
  return {results, most_sent};
}

TEST_CASE("long calls on shared memory of any kind give what others do, and send none of their data") {
  using enum Storage;
  const auto [expected, copied] = run_long_calls({heap, heap, heap});
  CHECK(expected[0][1] == 3003);
  CHECK(copied > 8 * long_count * sizeof(std::int32_t));
  for (const Storage storage : {whole, view, container}) {
    CAPTURE(static_cast<int>(storage));
    const auto [results, sent] = run_long_calls({storage, storage, storage});
    CHECK((results == expected));
    CHECK(sent < copied / 10);  // The ranks that reduce for a root keep no output to lend.
    CHECK((run_long_calls({storage, heap, whole}).first == expected));
    CHECK((run_long_calls({whole, storage, heap}).first == expected));
  }
}

TEST_CASE("a peer that reads lent memory after its owner has failed gets an error, and no data") {
  const ManualWorld world(2);
  Tensors lender(world.ranks[0], Storage::container);
  const Tensor message = lender.make(long_count);
  const Tensor buffer = Tensor::zeros({long_count}, DType::i32);
  const Work received = world.ranks[1].recv(buffer, 0).work();
  {
    const Work sent = world.ranks[0].send(message, 1);
    for (int pass = 0; pass < 4; ++pass) CHECK_FALSE(received.ready());  // It clears the send.
    for (int pass = 0; pass < 8; ++pass) CHECK_FALSE(sent.ready());      // It lends every chunk.
  }
  std::ranges::fill(message.span<std::int32_t>(), -1);
  CHECK(code_of(received) == errc::aborted);
}

TEST_CASE("a lease that has ended is not taken to last because its page has become small numbers") {
  const ManualWorld world(2);
  const Group& owner = world.ranks[0];
  const Tensor buffer = Tensor::zeros({long_count}, DType::i64);
  const Work received = world.ranks[1].recv(buffer, 0).work();
  {
    const Tensor before = owner.zeros({long_count}, DType::i64);
    const Work sent = owner.send(owner.zeros({long_count}, DType::i64), 1);
    for (int pass = 0; pass < 4; ++pass) CHECK_FALSE(received.ready());
    for (int pass = 0; pass < 8; ++pass) CHECK_FALSE(sent.ready());
    owner.abort();
    CHECK(code_of(sent) == errc::aborted);
  }
  const Tensor over_both = owner.zeros({2 * long_count}, DType::i64);
  std::ranges::fill(over_both.span<std::int64_t>(), 1);
  CHECK(code_of(received) == errc::aborted);
}

TEST_CASE("a failed call leaves alone another group's that reads the same shared input") {
  const ManualWorld world(3);
  const Group failing = world.ranks[0].new_group({0, 1}).wait();
  const Group sound = world.ranks[0].new_group({0, 2}).wait();
  const Group peer = world.ranks[2].new_group({0, 2}).wait();
  const Tensor input = Tensors(sound, Storage::whole).make(long_count, 5);
  const Tensor output = Tensors(peer, Storage::whole).make(long_count);
  const Work doomed = failing.broadcast(input, 0);
  const std::vector calls{sound.broadcast(input, 0), peer.broadcast(output, 0)};
  for (int pass = 0; pass < 4; ++pass) static_cast<void>(calls[0].ready());
  failing.abort();
  CHECK(code_of(doomed) == errc::aborted);
  drive(calls);
  when_all(calls).wait();
  CHECK((output.to_vector<std::int32_t>() == input.to_vector<std::int32_t>()));
}

TEST_CASE("a shared-memory resource serves any size and alignment, and outlives its world") {
  std::optional<SharedMemoryResource> resource;
  {
    const ManualWorld world(1);
    resource.emplace(world.ranks[0]);
  }
  for (const std::size_t bytes : {0, 1, 8192, 1 << 20}) {
    for (const std::size_t alignment : {1, 64, 1 << 17}) {
      void* block = resource->allocate(bytes, alignment);
      CHECK(reinterpret_cast<std::uintptr_t>(block) % alignment == 0);
      std::memset(block, 1, bytes);
      resource->deallocate(block, bytes, alignment);
    }
  }
  CHECK_THROWS_AS(static_cast<void>(resource->allocate(std::size_t{1} << 50)), std::bad_alloc);
  CHECK_SAYS(outcome_of([] { SharedMemoryResource{Group()}; }), "invalid_argument", "empty");
}

}  // namespace
}  // namespace tutti::test
