// A steady stream of short reductions in shared memory allocates nothing and makes no system call.
// One thread plays both ranks, so no call ever has to wait. The kernel ends the test at the first system call.
#include <tutti/init.hpp>
#include <tutti/store.hpp>

#include <asio/io_context.hpp>
#include <cstdio>
#include <cstdlib>

#include "hosts/seccomp.hpp"

namespace {

thread_local long allocations = 0;

bool sums_are_right(const tutti::Group& first, const tutti::Group& second, int calls) {
  std::array<int, 256> ours{};
  std::array<int, 256> theirs{};
  for (int call = 0; call < calls; ++call) {
    const std::size_t count = call % 2 == 0 ? 2 : ours.size();
    ours[count - 1] = call;
    theirs[count - 1] = 7;
    const tutti::Work one = first.all_reduce(std::span(ours).first(count));
    second.all_reduce(std::span(theirs).first(count)).wait();
    one.wait();
    if (ours[count - 1] != call + 7 || theirs[count - 1] != call + 7) return false;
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
  const std::array ranks{joining[0].wait(), joining[1].wait()};
  const bool has_warmed_up = sums_are_right(ranks[0], ranks[1], 100);

  allocations = 0;
  if (!tutti::test::allow_only_leaving()) return skipped;
  const bool is_right = has_warmed_up && sums_are_right(ranks[0], ranks[1], 20'000);
  if (!is_right || allocations > 0) {
    std::fprintf(stderr, "right: %d, allocations: %ld\n", is_right ? 1 : 0, allocations);
  }
  ::_exit(is_right && allocations == 0 ? 0 : 1);
}
