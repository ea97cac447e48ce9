#include "backend/gloo/chunked_calls.hpp"

#include <array>

#include "base/raise.hpp"
#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"

namespace tutti::gloo_backend {
namespace {

/// The least size of a chunk's message to one peer. In a large group, smaller ones would cost more than they carry.
constexpr std::int64_t smallest_step_bytes = 64 << 10;

std::int64_t elements_in(std::int64_t bytes, DType dtype) noexcept {
  return bytes / static_cast<std::int64_t>(size_of(dtype));
}

std::int64_t longest(const Ranges& ranges) { return std::ranges::max(ranges, {}, &Range::count).count; }

Ranges parts_of(Ranges ranges, std::int64_t skipped, std::int64_t limit) {
  for (Range& range : ranges) range = range.part(skipped, limit);
  return ranges;
}

void copy_bytes(const std::byte* from, std::byte* to, std::size_t bytes) noexcept {
  if (from != to) kernels::copy(from, to, bytes);
}

DType operand_dtype(const Collective& call) noexcept {
  return call.reduction.op() == ReduceOp::premul_sum ? kernels::accumulator_of(call.dtype) : call.dtype;
}

/// Whether Gloo's ring may reduce `call`. It takes the ranks in an order that varies along the buffer, and rounds at
/// every hop.
bool suits_ring(const Collective& call) noexcept {
  return call.reduction.op() != ReduceOp::custom && kernels::accumulator_of(call.dtype) == call.dtype;
}

/// Finishes the reduction of `call`, for a group of `size`, from operands in rank order or from their sum.
void combine(const Collective& call, int size, std::span<const std::byte* const> sources, std::byte* output,
             std::int64_t count) {
  const std::array sinks{output};
  const ReduceOp op = call.reduction.op();
  if (op != ReduceOp::custom) {
    kernels::reduce({.op = op == ReduceOp::premul_sum ? ReduceOp::sum : op,
                     .source_dtype = operand_dtype(call),
                     .sink_dtype = call.dtype,
                     .divisor = size},
                    sources, sinks, count);
    return;
  }
  try {
    kernels::reduce_custom(call.reduction, sources, sinks, count);
  } catch (const std::exception& error) {
    raise(errc::aborted, "the custom reduction threw: {}", error.what());
  } catch (...) {
    raise(errc::aborted, "the custom reduction threw");
  }
}

}  // namespace

void ChunkedCalls::run(const Collective& call) {
  if (size_ == 1) {
    if (call.is_in_place && !reduces(call.kind)) return;
    const Ranges all = only(0, call.input.count());
    reduces(call.kind) ? reduce_shares(call, all) : move_shares(call, all, all);
    return;
  }
  const Ranges at_root = rank_ == call.root ? shares(call, {}) : Ranges(size_);
  switch (call.kind) {
    case CallKind::barrier: collectives::barrier(connections_.context()); break;
    case CallKind::broadcast: broadcast(call); break;
    case CallKind::all_reduce:
    case CallKind::reduce: reduce(call); break;
    case CallKind::reduce_scatter: reduce_shares(call, shares(call, call.input_counts)); break;
    case CallKind::all_gather:
      move_shares(call, Ranges(size_, {.count = call.input.count()}), shares(call, call.output_counts));
      break;
    case CallKind::all_to_all:
      move_shares(call, shares(call, call.input_counts), shares(call, call.output_counts));
      break;
    case CallKind::gather: move_shares(call, only(call.root, call.count), at_root); break;
    case CallKind::scatter: move_shares(call, at_root, only(call.root, call.count)); break;
    case CallKind::send:
    case CallKind::recv: raise(errc::unsupported, "{} is not a collective", name_of(call.kind));
  }
}

// A chunk takes a part of every share, and only alltoallv can leave gaps between them; so the other collectives serve
// calls of one chunk. The ranks of an all_to_all may count different numbers of chunks, but each pair agrees on those
// in which it exchanges data.
void ChunkedCalls::move_shares(const Collective& call, const Ranges& sends, const Ranges& receives) {
  const std::int64_t step = share_step(call.dtype);
  const std::int64_t length = std::max(longest(sends), longest(receives));
  const CallKind pattern = length <= step && size_ > 1 ? call.kind : CallKind::all_to_all;
  for (std::int64_t done = 0; done < length; done += step) {
    connections_.check();
    const DenseBlocks input(call.input, call.dtype, parts_of(sends, done, step), input_);
    const DenseBlocks output(call.output, call.dtype, parts_of(receives, done, step), output_);
    const collectives::Blocks& from = input.blocks();
    const collectives::Blocks& to = output.blocks();
    input.pack();
    if (pattern == CallKind::gather) {
      collectives::gather(connections_.context(), from, to, call.root);
    } else if (pattern == CallKind::scatter) {
      collectives::scatter(connections_.context(), from, to, call.root);
    } else {
      copy_bytes(from[rank_], to[rank_], to.lengths[rank_]);
      pattern == CallKind::all_gather ? collectives::all_gather(connections_.context(), to)
                                      : collectives::all_to_all(connections_.context(), from, to);
    }
    output.unpack();
  }
}

void ChunkedCalls::reduce_shares(const Collective& call, const Ranges& shares) {
  const std::int64_t step = share_step(operand_dtype(call));
  const Range own{.count = shares[rank_].count};
  for (std::int64_t done = 0; done < longest(shares); done += step) {
    connections_.check();
    const DenseBlocks output(call.output, call.dtype, {own.part(done, step)}, output_);
    reduce_own_part(call, parts_of(shares, done, step), output.blocks()[0]);
    output.unpack();
  }
}

void ChunkedCalls::broadcast(const Collective& call) {
  const std::int64_t step = elements_in(chunk_bytes, call.dtype);
  for (std::int64_t done = 0; done < call.count; done += step) {
    connections_.check();
    const Range range = Range{.count = call.count}.part(done, step);
    const DenseBlocks output(call.output, call.dtype, {range}, output_);
    std::byte* data = output.blocks()[0];
    if (rank_ == call.root && call.input.dense(range.first, range.count) != data) {
      call.input.read(range.first, range.count, data);
    }
    collectives::broadcast(connections_.context(), data, output.blocks().lengths[0], call.root);
    if (!call.is_in_place) output.unpack();
  }
}

void ChunkedCalls::reduce(const Collective& call) {
  const std::int64_t step = elements_in(chunk_bytes, operand_dtype(call));
  const bool gets_result = call.kind == CallKind::all_reduce || rank_ == call.root;
  for (std::int64_t done = 0; done < call.count; done += step) {
    connections_.check();
    const Range range = Range{.count = call.count}.part(done, step);
    const DenseBlocks output(call.output, call.dtype, {gets_result ? range : Range{}}, output_);
    std::byte* data = gets_result ? output.blocks()[0] : output_.reserve(range.count * size_of(call.dtype));
    suits_ring(call) ? reduce_by_ring(call, range, data) : reduce_by_owners(call, range, data);
    if (gets_result && suits_ring(call) && call.reduction.op() == ReduceOp::avg) {
      combine(call, size_, std::array<const std::byte*, 1>{data}, data, range.count);
    }
    output.unpack();
  }
}

void ChunkedCalls::reduce_by_ring(const Collective& call, Range range, std::byte* output) {
  const ReduceOp op = call.reduction.op();
  const collectives::Ring ring{.op = op == ReduceOp::avg || op == ReduceOp::premul_sum ? ReduceOp::sum : op,
                               .dtype = call.dtype,
                               .input = operands(call, {range})[0],
                               .output = output,
                               .count = range.count};
  call.kind == CallKind::all_reduce ? collectives::all_reduce(connections_.context(), ring)
                                    : collectives::reduce(connections_.context(), ring, call.root);
}

// Each rank reduces one part of the range from everyone's operands, and sends on the result. That sends as many
// bytes as the ring does.
void ChunkedCalls::reduce_by_owners(const Collective& call, Range range, std::byte* output) {
  const std::int64_t step = (range.count + size_ - 1) / size_;
  Ranges parts;
  collectives::Blocks results{.base = output};
  for (int rank = 0; rank < size_; ++rank) {
    const Range part = parts.emplace_back(range.part(rank * step, step));
    results.offsets.push_back((part.first - range.first) * size_of(call.dtype));
    results.lengths.push_back(part.count * size_of(call.dtype));
  }
  reduce_own_part(call, parts, results[rank_]);
  if (call.kind == CallKind::all_reduce) {
    collectives::all_gather(connections_.context(), results);
    return;
  }
  const std::vector<std::size_t> zeros(size_);
  collectives::Blocks to_root{.base = results[rank_], .offsets = zeros, .lengths = zeros};
  to_root.lengths[call.root] = results.lengths[rank_];
  if (rank_ != call.root) results.lengths = zeros;
  collectives::all_to_all(connections_.context(), to_root, results);
}

void ChunkedCalls::reduce_own_part(const Collective& call, const Ranges& parts, std::byte* output) {
  const collectives::Blocks mine = operands(call, parts);
  const collectives::Blocks theirs = received_.blocks_for(Ranges(size_, parts[rank_]), size_of(operand_dtype(call)));
  collectives::all_to_all(connections_.context(), mine, theirs);
  std::vector<const std::byte*> sources(size_);
  for (int rank = 0; rank < size_; ++rank) sources[rank] = rank == rank_ ? mine[rank] : theirs[rank];
  combine(call, size_, sources, output, parts[rank_].count);
}

collectives::Blocks ChunkedCalls::operands(const Collective& call, const Ranges& ranges) {
  const DenseBlocks input(call.input, call.dtype, ranges, input_);
  input.pack();
  if (call.reduction.op() != ReduceOp::premul_sum) return input.blocks();
  collectives::Blocks products = products_.blocks_for(ranges, size_of(operand_dtype(call)));
  for (int i = 0; i < std::ssize(ranges); ++i) {
    kernels::premultiply(call.dtype, *call.reduction.factor(), input.blocks()[i], products[i], ranges[i].count);
  }
  return products;
}

Ranges ChunkedCalls::shares(const Collective& call, const std::vector<std::int64_t>& counts) const {
  Ranges ranges(size_);
  std::int64_t first = 0;
  for (int rank = 0; rank < size_; ++rank) {
    ranges[rank] = {first, counts.empty() ? call.count : counts[rank]};
    first += ranges[rank].count;
  }
  return ranges;
}

Ranges ChunkedCalls::only(int rank, std::int64_t count) const {
  Ranges ranges(size_);
  ranges[rank].count = count;
  return ranges;
}

std::int64_t ChunkedCalls::share_step(DType dtype) const noexcept {
  return elements_in(std::max(chunk_bytes / size_, smallest_step_bytes), dtype);
}

}  // namespace tutti::gloo_backend
