// Prints the milliseconds that an all_reduce of 8 B takes once one of 512 MiB has been launched, and then those of that
// one.
#include <tutti/tutti.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

asio::awaitable<void> time_both(tutti::Group world) {
  const tutti::Tensor large = tutti::Tensor::zeros({128 << 20}, tutti::DType::f32);
  double small = 0;
  co_await world.all_reduce(large);
  co_await world.all_reduce(small);
  const Clock::time_point start = Clock::now();
  const tutti::Work long_call = world.all_reduce(large);
  co_await world.scope(0).barrier();  // Both ranks have made the call, so it goes first.
  const Clock::time_point middle = Clock::now();
  co_await world.all_reduce(small);
  const Milliseconds short_time = Clock::now() - middle;
  co_await long_call;
  if (world.rank() == 0) fmt::print("{:.3f} {:.1f}\n", short_time.count(), Milliseconds(Clock::now() - start).count());
}

}  // namespace

int main() { return tutti::run(time_both); }
