// Times Tutti through `co_await`, as `peer.hpp` does other libraries. `calls.hpp` describes the other arguments.
//
//   tutti run -n 2 tutti_peer calls - 0.1 all_reduce 1024 0 unchanged vector
//
// With `computing` in place of `calls`, a decode step leaves out its sums.
#include <tutti/tutti.hpp>

#include "calls.hpp"
#include "cli/bench/batches.hpp"
#include "layers.hpp"
#include "probe.hpp"

namespace {

using asio::awaitable;
using bench::Kind;
using Clock = std::chrono::steady_clock;

awaitable<double> largest(tutti::Group world, double value) {
  co_await world.all_reduce(std::span(&value, 1), {.op = tutti::ReduceOp::max});
  co_return value;
}

awaitable<void> repeat_bursts(tutti::Group world, const bench::Work& work, std::int64_t runs) {
  const std::size_t count = work.output.size() / work.call.nonblocking;
  std::vector<tutti::Work> calls;
  for (std::int64_t turn = 0; turn < runs; ++turn) {
    calls.clear();
    for (int call = 0; call < work.call.nonblocking; ++call)
      calls.push_back(world.all_reduce(work.output.subspan(call * count, count)));
    for (const tutti::Work& call : calls) co_await call;
  }
}

awaitable<void> repeat_functional(tutti::Group world, const bench::Work& work, std::int64_t runs) {
  for (std::int64_t turn = 0; turn < runs; ++turn) {
    const tutti::Tensor sum = co_await tutti::all_reduce(work.input, world);
    if (work.is_checking) std::ranges::copy(sum.span<float>(), work.output.begin());
  }
}

// In these, `whole` is the output as a tensor, which peers may write to if it is shared.

awaitable<void> repeat_messages(tutti::Group world, const bench::Work& work, const tutti::Tensor& whole,
                                std::int64_t runs) {
  const int partner = work.partner();
  for (std::int64_t turn = 0; turn < runs; ++turn) {
    if (work.call.kind == Kind::exchange) {
      tutti::Batch batch = world.batch();
      batch.recv(work.output, partner);
      batch.send(work.input, partner);
      co_await batch.submit();
      continue;
    }
    for (int leg = 0; leg < (work.call.kind == Kind::send ? 1 : 2) && partner != work.rank; ++leg) {
      if (work.rank % 2 == leg) {
        co_await world.send(work.output, partner);
      } else {
        co_await world.recv(whole, partner);
      }
    }
  }
}

tutti::Work start_collective(const tutti::Group& world, const bench::Work& work, const tutti::Tensor& whole,
                             std::int64_t turn) {
  switch (work.call.kind) {
    case Kind::keyed: return world.all_reduce(work.output, {.key = static_cast<std::uint64_t>(turn)});
    case Kind::barrier: return world.barrier();
    case Kind::broadcast:
    case Kind::broadcast_in_turn: return world.broadcast(whole, work.root(turn));
    case Kind::all_gather: return world.all_gather(work.output, work.input);
    case Kind::reduce_scatter: return world.reduce_scatter(work.output, work.input);
    case Kind::all_to_all: return world.all_to_all(work.output, work.input);
    default: return world.all_reduce(whole);
  }
}

awaitable<void> repeat_collective(tutti::Group world, const bench::Work& work, const tutti::Tensor& whole,
                                  std::int64_t runs) {
  for (std::int64_t turn = 0; turn < runs; ++turn) {
    work.lead_up_to(turn);
    co_await start_collective(world, work, whole, turn);
  }
}

awaitable<void> repeat(const tutti::Group& world, const bench::Work& work, const tutti::Tensor& whole,
                       std::int64_t runs) {
  if (work.call.nonblocking > 0) return repeat_bursts(world, work, runs);
  if (work.call.kind == Kind::functional) return repeat_functional(world, work, runs);
  return work.call.kind >= Kind::send ? repeat_messages(world, work, whole, runs)
                                      : repeat_collective(world, work, whole, runs);
}

awaitable<void> check(tutti::Group world, bench::Work& work, const tutti::Tensor& whole) {
  work.begin_check();
  co_await repeat(world, work, whole, 1);
  work.end_check();
}

/// `count` floats from `Group::zeros`, or else in `storage`.
tutti::Tensor allocate(const tutti::Group& world, const bench::Call& call, std::size_t count,
                       std::vector<float>& storage) {
  if (call.is_shared) return world.zeros({count}, tutti::DType::f32);
  storage.resize(count);
  return tutti::Tensor::borrow(storage);
}

awaitable<double> time_work(tutti::Group world, bench::Call call, double seconds) {
  bench::Work work(call, world.rank(), world.size());
  std::array<std::vector<float>, 2> storage;
  const tutti::Tensor input = allocate(world, call, work.input_count(), storage[0]);
  const tutti::Tensor output = allocate(world, call, work.output_count(), storage[1]);
  work.use(input.span<float>(), output.span<float>());
  co_await check(world, work, output);
  tutti::cli::Batches batches(seconds);
  while (!batches.is_done()) {
    const std::int64_t run_length = call.input == bench::Input::refilled ? 1 : batches.calls();
    double total = 0;
    for (std::int64_t done = 0; done < batches.calls(); done += run_length) {
      if (call.input == bench::Input::refilled) work.refill();
      co_await world.barrier();
      const Clock::time_point start = Clock::now();
      co_await repeat(world, work, output, run_length);
      total += bench::seconds_since(start);
    }
    batches.record(co_await largest(world, total));
  }
  co_await check(world, work, output);
  co_return batches.median_seconds();
}

awaitable<double> time_with_receive_posted(tutti::Group world, bench::Call call, double seconds) {
  std::array<int, 1> request{};
  const std::array<int, 1> last_request{};
  const auto posted = world.recv(request, (world.rank() + 1) % world.size(), {.tag = 1});
  const double time = co_await time_work(world, call, seconds);
  co_await world.send(last_request, (world.rank() + world.size() - 1) % world.size(), {.tag = 1});
  co_await posted;
  co_return time;
}

/// Returns the seconds that `steps` decode steps take on the slowest rank.
awaitable<double> time_steps(tutti::Group world, bench::Layers& layers, std::int64_t steps, bool sums) {
  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  for (std::int64_t step = 0; step < steps; ++step) {
    layers.restart();
    for (int layer = 0; layer < bench::Layers::count; ++layer) {
      const std::span<float> result = layers.multiply();
      if (sums) {
        co_await world.all_reduce(result);
      } else {
        layers.restart();  // Partial sums alone would dwindle into subnormals, which are slow.
      }
    }
  }
  co_return co_await largest(world, bench::seconds_since(start));
}

awaitable<double> time_decode(tutti::Group world, bench::Call call, double seconds, bool sums) {
  bench::Layers layers(call.bytes / sizeof(float), world.rank(), world.size());
  co_await time_steps(world, layers, 1, sums);
  tutti::cli::Batches batches(seconds);
  while (!batches.is_done()) batches.record(co_await time_steps(world, layers, batches.calls(), sums));
  if (sums && !layers.is_right()) throw std::runtime_error("the result of a decode step is wrong");
  co_return batches.median_seconds();
}

awaitable<double> time_call(const tutti::Group& world, const bench::Call& call, double seconds, bool sums) {
  if (call.kind == Kind::decode) return time_decode(world, call, seconds, sums);
  return call.kind == Kind::receive_posted ? time_with_receive_posted(world, call, seconds)
                                           : time_work(world, call, seconds);
}

awaitable<void> time_calls(tutti::Group world, std::span<char*> words) {
  constexpr auto modes = std::to_array<std::string_view>({"calls", "computing"});
  const bool sums = bench::index_of(words.empty() ? "" : words.front(), modes) == 0;
  const bench::Arguments arguments(words.subspan(1));
  bench::Probe probe(arguments.probe, world.rank());
  if (world.rank() == 0) std::puts(sums ? "Tutti" : "Computing alone");
  for (const bench::Call& call : arguments.calls) {
    const double before = probe.measure();
    const double seconds = co_await time_call(world, call, arguments.seconds, sums);
    const double after = probe.measure();
    if (world.rank() == 0) bench::print_time(call, seconds, before, after);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return tutti::run([&](tutti::Group world) { return time_calls(std::move(world), {argv + 1, argv + argc}); });
}
