#pragma once

#include <tutti/tensor.hpp>

#include <cstdint>

#include "cli/bench/options.hpp"

namespace tutti::cli {

/// One call of a collective, as one rank sees it. The root is rank 0.
struct Call {
  Collective collective = Collective::all_reduce;
  ReduceOp op = ReduceOp::sum;
  int rank = 0;
  int ranks = 1;
  std::uint64_t seed = 0;  ///< Chooses the inputs. The same on every rank.
};

/// Whether the collective's one buffer is both input and output. The others work in one block for each rank.
constexpr bool is_in_place(Collective collective) noexcept {
  return collective == Collective::all_reduce || collective == Collective::reduce ||
         collective == Collective::broadcast;
}

/// Writes small integers that vary with seed, rank and position. Every dtype holds them exactly.
void write_input(const Call& call, const Tensor& input);

/// Sets every element of a contiguous tensor.
void fill(const Tensor& tensor, int value);

/// How many elements of `output` differ from what the call gives when every rank used `write_input`.
std::int64_t count_wrong(const Call& call, const Tensor& output);

}  // namespace tutti::cli
