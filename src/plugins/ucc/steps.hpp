#pragma once

#include <ucc/api/ucc.h>

#include <vector>

#include "backend/chunked/step.hpp"

namespace tutti::plugin::ucc {

/// Whether UCC's own reduction of `bytes` among `ranks` gives what Tutti defines.
bool has_reduction(DType dtype, ReduceOp op, std::size_t bytes, int ranks) noexcept;

/// Describes steps as UCC's collectives, and holds the arrays that those read until they end.
class Arguments {
 public:
  ucc_coll_args_t of(const chunked::Step& step, int rank, int size);

 private:
  chunked::Layout<std::uint64_t> input_;
  chunked::Layout<std::uint64_t> output_;
};

}  // namespace tutti::plugin::ucc
