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
  struct Layout {
    /// `skipped` is a rank whose block is left out, or else negative.
    ucc_coll_buffer_info_v_t set(const chunked::Blocks& blocks, int skipped);

    std::vector<std::uint64_t> lengths;
    std::vector<std::uint64_t> offsets;
  };

  Layout input_;
  Layout output_;
};

}  // namespace tutti::plugin::ucc
