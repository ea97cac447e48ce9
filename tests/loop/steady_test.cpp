// A steady stream of short calls of every kind in shared memory allocates nothing and makes no system call.
// One thread plays both ranks, so no call ever has to wait. The kernel ends the test at the first system call.
#include <tutti/functional.hpp>
#include <tutti/init.hpp>
#include <tutti/store.hpp>

#include <asio/io_context.hpp>
#include <cstdio>
#include <cstdlib>

#include "hosts/seccomp.hpp"

namespace {

thread_local long allocations = 0;

/// The `new_` ones are the functional forms.
enum class Kind : std::uint8_t {
  all_reduce,
  broadcast,
  reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  message,
  new_all_reduce,
  new_all_gather,
  new_reduce_scatter,
  new_all_to_all,
  coalesced,
  batch
};

/// One rank, with its buffers.
struct Rank {
  /// Starts a call of `kind` on `count` elements, which leaves `value`, or twice that, first in the output of rank 1.
  tutti::Work start(Kind kind, std::size_t count, int value) {
    group.room().wait();
    const int peer = 1 - group.rank();
    const std::span in = std::span(input).first(count);
    const std::span out = std::span(output).first(count);
    std::ranges::fill(in, value);
    std::ranges::fill(out, group.rank() == 0 ? value : 0);
    switch (kind) {
      case Kind::all_reduce: return group.all_reduce(out, {.key = static_cast<std::uint64_t>(value)});
      case Kind::broadcast: return group.broadcast(out, 0);
      case Kind::reduce: return group.reduce(out, 1);
      case Kind::all_gather: return group.all_gather(out, in.first(count / 2));
      case Kind::reduce_scatter: return group.reduce_scatter(out.first(count / 2), in);
      case Kind::all_to_all: return group.all_to_all(out, in);
      case Kind::gather: return group.gather(out, in.first(count / 2), 1);
      case Kind::scatter: return group.scatter(out.first(count / 2), in, 0);
      case Kind::message:
        return peer == 1 ? group.send(tutti::Tensor::borrow(in).unsqueeze(0), 1) : group.recv(out, 0).work();
      case Kind::new_all_reduce: return (result = tutti::all_reduce(in, group))->work();
      case Kind::new_all_gather: return (result = tutti::all_gather(in, group))->work();
      case Kind::new_reduce_scatter: return (result = tutti::reduce_scatter(in, group))->work();
      case Kind::new_all_to_all: return (result = tutti::all_to_all(in, group))->work();
      case Kind::coalesced: return group.all_reduce_coalesced(out);
      case Kind::batch: break;
    }
    tutti::Batch batch = group.batch();
    batch.recv(out, peer);
    batch.barrier();
    batch.send(in, peer);
    return batch.submit();
  }

  int take_first() { return result ? std::exchange(result, std::nullopt)->at<int>(0) : output.front(); }

  tutti::Group group;
  std::array<int, 256> input{};
  std::array<int, 256> output{};
  std::optional<tutti::AsyncTensor> result{};
};

bool results_are_right(std::array<Rank, 2>& ranks, int calls) {
  constexpr int kinds = static_cast<int>(Kind::batch) + 1;
  for (int call = 1; call < calls; ++call) {
    const auto kind = static_cast<Kind>(call % kinds);
    const std::size_t count = call % 2 == 0 ? 2 : ranks[0].input.size();
    const tutti::Work one = ranks[0].start(kind, count, call);
    const tutti::Work other = ranks[1].start(kind, count, call);
    other.wait();
    one.wait();
    ranks[0].take_first();
    const bool is_doubled =
        kind == Kind::reduce_scatter || kind == Kind::new_all_reduce || kind == Kind::new_reduce_scatter;
    if (ranks[1].take_first() != (is_doubled ? 2 * call : call)) return false;
  }
  return true;
}

}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  void* memory = std::malloc(bytes);  // NOLINT(cppcoreguidelines-no-malloc)
  return memory != nullptr ? memory : throw std::bad_alloc();
}

// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)

int main() {  // NOLINT(bugprone-exception-escape): that fails the test.
  constexpr int skipped = 77;
  asio::io_context loop;
  const tutti::Store store = tutti::Store::in_memory(loop.get_executor());
  const auto join = [&](int rank) {
    return tutti::init(loop.get_executor(),
                       {.rank = rank, .world_size = 2, .backend = "native", .transport = "auto", .store = &store});
  };
  const std::array joining{join(0), join(1)};
  std::array ranks{Rank{joining[0].wait()}, Rank{joining[1].wait()}};
  // A service always waits for its next request.
  std::array<int, 2> requests{};
  const std::array posted{ranks[0].group.recv(std::span(requests).first(1), 1, {.tag = 1}),
                          ranks[1].group.recv(std::span(requests).last(1), tutti::any_source, {.tag = 1})};
  const bool has_warmed_up = results_are_right(ranks, 20'000);

  allocations = 0;
  if (!tutti::test::allow_only_leaving()) return skipped;
  const bool is_right = has_warmed_up && results_are_right(ranks, 20'000);
  if (!is_right || allocations > 0) {
    std::fprintf(stderr, "right: %d, allocations: %ld\n", is_right ? 1 : 0, allocations);
  }
  ::_exit(is_right && allocations == 0 ? 0 : 1);
}
