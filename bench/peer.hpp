// Times and checks another library's collectives on floats, by the method of `tutti bench`.
//
// A peer's arguments are SECONDS, and then NAME BYTES NONBLOCKING REFILLS for each call. It prints the library's name,
// and then the microseconds of each call, one to a line.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/batches.hpp"
#include "layers.hpp"

namespace bench {

enum class Kind : std::uint8_t { all_reduce, broadcast, all_gather, reduce_scatter, all_to_all, decode };

struct Call {
  Kind kind = Kind::all_reduce;
  std::size_t bytes = 0;  ///< In the larger buffer. For `decode`, in each layer's result.
  int nonblocking = 0;    ///< If not 0, so many all-reduces of `bytes` each are started together and then waited for.
  bool refills = false;   ///< The input is rewritten before each call, outside the timer.
};

inline Call parse_call(std::span<char*> words) {
  constexpr std::array<std::string_view, 6> names{"all_reduce",     "broadcast",  "all_gather",
                                                  "reduce_scatter", "all_to_all", "decode"};
  const auto* found = std::ranges::find(names, words[0]);
  if (found == names.end()) throw std::invalid_argument(std::string("there is no call named ") + words[0]);
  return {static_cast<Kind>(found - names.begin()), std::stoul(words[1]), std::stoi(words[2]),
          std::stoi(words[3]) != 0};
}

/// A call's buffers, with inputs from which its result is known. The root is rank 0.
class Buffers {
 public:
  Buffers(const Call& call, int rank, int ranks) : kind_(call.kind), rank_(rank), ranks_(ranks) {
    const std::size_t count = call.bytes / sizeof(float);
    block_ = count / ranks;
    if (kind_ == Kind::all_reduce || kind_ == Kind::broadcast) {
      output_.resize(count * std::max(call.nonblocking, 1));
    } else {
      input_.resize(kind_ == Kind::all_gather ? block_ : block_ * ranks);
      output_.resize(kind_ == Kind::reduce_scatter ? block_ : block_ * ranks);
    }
  }

  std::span<float> output() { return output_; }
  std::span<float> input() { return input_.empty() ? output_ : input_; }

  void prepare_check() {
    std::ranges::fill(input_.empty() ? std::span<float>() : output(), -1.0F);
    std::size_t index = 0;
    for (float& element : input()) element = value(rank_, index++);
  }

  [[nodiscard]] bool is_right() const {
    std::size_t index = 0;
    return std::ranges::all_of(output_, [&](float element) { return element == expected(index++); });
  }

 private:
  static float value(std::size_t rank, std::size_t index) { return static_cast<float>(index % 251 + 3 * rank); }

  [[nodiscard]] float sum(std::size_t index) const {
    return static_cast<float>(ranks_) * (value(0, index) + value(ranks_ - 1, index)) / 2;
  }

  [[nodiscard]] float expected(std::size_t index) const {
    switch (kind_) {
      case Kind::broadcast: return value(0, index);
      case Kind::all_gather: return value(index / block_, index % block_);
      case Kind::all_to_all: return value(index / block_, rank_ * block_ + index % block_);
      case Kind::reduce_scatter: return sum(rank_ * block_ + index);
      default: return sum(index);
    }
  }

  Kind kind_;
  std::size_t rank_;
  std::size_t ranks_;
  std::size_t block_ = 0;
  std::vector<float> input_;
  std::vector<float> output_;
};

/// This rank's seconds for `runs` runs, which all ranks start together.
double time_batch(auto& library, std::int64_t runs, const auto& run) {
  library.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < runs; ++i) run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double time_collective(auto& library, const Call& call, double seconds) {
  Buffers buffers(call, library.rank(), library.ranks());
  const auto run = [&, output = buffers.output(), input = buffers.input()] { library.run(call, output, input); };
  const auto check = [&] {
    buffers.prepare_check();
    run();
    if (!buffers.is_right()) throw std::runtime_error("a result of " + std::to_string(call.bytes) + " bytes is wrong");
  };
  check();
  tutti::cli::Batches batches(seconds);
  while (!batches.is_done()) {
    const std::int64_t run_length = call.refills ? 1 : batches.calls();
    double total = 0;
    for (std::int64_t done = 0; done < batches.calls(); done += run_length) {
      if (call.refills) std::ranges::fill(buffers.input(), 1.0F);
      total += time_batch(library, run_length, run);
    }
    batches.record(library.largest(total));
  }
  check();
  return batches.median_seconds();
}

double time_decode(auto& library, const Call& call, double seconds) {
  Layers layers(call.bytes / sizeof(float), library.rank(), library.ranks());
  const auto step = [&] {
    layers.restart();
    for (int layer = 0; layer < Layers::count; ++layer) {
      const std::span<float> result = layers.multiply(layer);
      library.run({.kind = Kind::all_reduce}, result, result);
    }
  };
  step();
  tutti::cli::Batches batches(seconds);
  while (!batches.is_done()) batches.record(library.largest(time_batch(library, batches.calls(), step)));
  if (!layers.is_right()) throw std::runtime_error("the result of a decode step is wrong");
  return batches.median_seconds();
}

/// Times and prints each call that `arguments` name. Throws if an argument or a result is wrong.
void time_calls(auto& library, std::span<char*> arguments) {
  if (arguments.size() % 4 != 1) throw std::invalid_argument("give SECONDS [NAME BYTES NONBLOCKING REFILLS]...");
  const double seconds = std::stod(arguments[0]);
  if (library.rank() == 0) std::puts(library.name().c_str());
  for (std::size_t at = 1; at < arguments.size(); at += 4) {
    const Call call = parse_call(arguments.subspan(at, 4));
    const double time =
        call.kind == Kind::decode ? time_decode(library, call, seconds) : time_collective(library, call, seconds);
    if (library.rank() == 0) std::printf("%.4f\n", time * 1e6);
  }
  library.barrier();
}

}  // namespace bench
