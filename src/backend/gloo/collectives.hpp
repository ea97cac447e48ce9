#pragma once

#include <tutti/dtype.hpp>
#include <tutti/reduction.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace gloo {
class Context;
}  // namespace gloo

/// Gloo's collectives on dense memory. They block, and throw what Gloo or the context throws. Only `all_to_all` and
/// `barrier` take a group of one. An input may be its output exactly; Gloo writes to no other input.
namespace tutti::gloo_backend::collectives {

using SharedContext = std::shared_ptr<gloo::Context>;

/// A block of bytes for each rank, anywhere after `base`.
struct Blocks {
  std::byte* base = nullptr;
  std::vector<std::size_t> offsets{};
  std::vector<std::size_t> lengths{};

  [[nodiscard]] std::byte* operator[](int rank) const noexcept { return base + offsets[rank]; }
};

/// A reduction along Gloo's ring, which rounds to `dtype` at each hop. `op` is any built-in but avg and premul_sum.
struct Ring {
  ReduceOp op{};
  DType dtype{};
  std::byte* input = nullptr;
  /// Needed on every rank. Away from the root of `reduce`, it is left with partial results.
  std::byte* output = nullptr;
  std::int64_t count = 0;
};

void barrier(const SharedContext& context);
void broadcast(const SharedContext& context, std::byte* data, std::size_t bytes, int root);
void all_reduce(const SharedContext& context, const Ring& ring);
void reduce(const SharedContext& context, const Ring& ring, int root);

/// Gathers in place. The blocks lie end to end from their base.
void all_gather(const SharedContext& context, const Blocks& blocks);

/// In `gather` and `scatter`, only the root uses the argument that has a block per rank, and its blocks lie end to end
/// from their base.
void gather(const SharedContext& context, const Blocks& input, const Blocks& output, int root);
void scatter(const SharedContext& context, const Blocks& input, const Blocks& output, int root);

/// Exchanges every block but this rank's own. A rank that has nothing to send or receive need not call it.
void all_to_all(const SharedContext& context, const Blocks& input, const Blocks& output);

}  // namespace tutti::gloo_backend::collectives
