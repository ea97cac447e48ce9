// Times a library whose calls block, by the method of `tutti bench`. `calls.hpp` describes the arguments.
#pragma once

#include "calls.hpp"
#include "cli/bench/batches.hpp"
#include "layers.hpp"
#include "probe.hpp"

namespace bench {

/// This rank's seconds for `runs` runs, which all ranks start together.
double time_batch(auto& library, std::int64_t runs, const auto& run) {
  library.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t turn = 0; turn < runs; ++turn) run(turn);
  return seconds_since(start);
}

double time_work(auto& library, const Call& call, double seconds) {
  Work work(call, library.rank(), library.ranks());
  std::vector<float> input(work.input_count());
  std::vector<float> output(work.output_count());
  work.use(input, output);
  const auto run = [&](std::int64_t turn) {
    work.lead_up_to(turn);
    library.run(work, turn);
  };
  const auto check = [&] {
    work.begin_check();
    run(0);
    work.end_check();
  };
  check();
  tutti::cli::Batches batches(seconds);
  while (!batches.is_done()) {
    const std::int64_t run_length = call.input == Input::refilled ? 1 : batches.calls();
    double total = 0;
    for (std::int64_t done = 0; done < batches.calls(); done += run_length) {
      if (call.input == Input::refilled) work.refill();
      total += time_batch(library, run_length, run);
    }
    batches.record(library.largest(total));
  }
  check();
  return batches.median_seconds();
}

double time_decode(auto& library, const Call& call, double seconds) {
  Layers layers(call.bytes / sizeof(float), library.rank(), library.ranks());
  Work sum({.kind = Kind::all_reduce}, library.rank(), library.ranks());
  const auto step = [&](std::int64_t /*turn*/) {
    layers.restart();
    for (int layer = 0; layer < Layers::count; ++layer) {
      sum.use({}, layers.multiply());
      library.run(sum, 0);
    }
  };
  step(0);
  tutti::cli::Batches batches(seconds);
  while (!batches.is_done()) batches.record(library.largest(time_batch(library, batches.calls(), step)));
  if (!layers.is_right()) throw std::runtime_error("the result of a decode step is wrong");
  return batches.median_seconds();
}

/// Times and prints each call that `words` name. Throws if an argument or a result is wrong.
void time_calls(auto& library, std::span<char*> words) {
  const Arguments arguments(words);
  Probe probe(arguments.probe, library.rank());
  if (library.rank() == 0) std::puts(library.name().c_str());
  for (const Call& call : arguments.calls) {
    const double before = probe.measure();
    const auto time = [&] {
      return call.kind == Kind::decode ? time_decode(library, call, arguments.seconds)
                                       : time_work(library, call, arguments.seconds);
    };
    const double seconds = call.kind == Kind::receive_posted ? library.with_receive_posted(time) : time();
    const double after = probe.measure();
    if (library.rank() == 0) print_time(call, seconds, before, after);
  }
  library.barrier();
}

}  // namespace bench
