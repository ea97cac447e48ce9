#pragma once

#include "kernels/reduce.hpp"

namespace tutti::kernels {

/// Finishes `reduction` over the ranks' contributions, which are `source_dtype` and have had any factor applied.
/// `avg` divides by `ranks`. Each of `sinks` gets the result.
void combine(const Reduction& reduction, DType source_dtype, DType sink_dtype, int ranks,
             std::span<const std::byte* const> sources, std::span<std::byte* const> sinks, std::int64_t count);

/// Writes to each sink what `combine` gives for the sources up to its own, or if `is_exclusive`, before its own. With
/// none, that is the identity, or for a custom reduction the sink's own source. A sink may be its own source.
void scan(const Reduction& reduction, DType source_dtype, DType sink_dtype, bool is_exclusive,
          std::span<const std::byte* const> sources, std::span<std::byte* const> sinks, std::int64_t count);

}  // namespace tutti::kernels
