#include "backend/chunked/chunked_calls.hpp"

#include "base/raise.hpp"
#include "kernels/scan.hpp"

namespace tutti::chunked {
namespace {

/// The least size of a chunk's message to one peer. In a large group, smaller ones would cost more than they carry.
constexpr std::int64_t least_share_bytes = 64 << 10;

DType operand_dtype(const Collective& call) noexcept {
  return call.reduction.op() == ReduceOp::premul_sum ? kernels::accumulator_of(call.dtype) : call.dtype;
}

/// How many elements of `call` fit in `bytes`, with no struct divided.
std::int64_t elements_in(std::int64_t bytes, const Collective& call) noexcept {
  const std::int64_t count = bytes / static_cast<std::int64_t>(size_of(operand_dtype(call)));
  return count - (count % call.reduction.width());
}

ReduceOp op_for_library(ReduceOp op) noexcept {
  return op == ReduceOp::avg || op == ReduceOp::premul_sum ? ReduceOp::sum : op;
}

std::int64_t longest(const Ranges& ranges) { return std::ranges::max(ranges, {}, &Range::count).count; }

Ranges chunk_of(Ranges ranges, std::int64_t skipped, std::int64_t limit) {
  for (Range& range : ranges) range = range.part(skipped, limit);
  return ranges;
}

/// Makes `place` hold `range` of the input of `call`. It may be that memory already.
void read_input(const Collective& call, Range range, std::byte* place) noexcept {
  if (call.input.dense(range.first, range.count) != place) call.input.read(range.first, range.count, place);
}

/// Runs `arithmetic`, whose only exceptions are those of a custom reduction.
void run_arithmetic(const auto& arithmetic) try { arithmetic(); } catch (const std::exception& error) {
  raise(errc::aborted, "the custom reduction threw: {}", error.what());
} catch (...) {
  raise(errc::aborted, "the custom reduction threw");
}

/// Finishes the reduction of `call`, for a group of `size`, from operands in rank order or from their sum.
void combine(const Collective& call, int size, std::span<const std::byte* const> sources,
             std::span<std::byte* const> sinks, std::int64_t count) {
  run_arithmetic(
      [&] { kernels::combine(call.reduction, operand_dtype(call), call.dtype, size, sources, sinks, count); });
}

}  // namespace

Steps ChunkedCalls::steps_of(const Collective& call, bool is_staged) {
  is_staged_ = is_staged;
  const auto at_root = [&] { return rank_ == call.root ? shares(call, {}) : Ranges(size_); };
  switch (call.kind) {
    case CallKind::barrier: return barrier();
    case CallKind::broadcast: return broadcast(call);
    case CallKind::all_reduce:
    case CallKind::reduce: return size_ == 1 ? reduce_shares(call, shares(call, {})) : reduce(call);
    case CallKind::reduce_scatter: return reduce_shares(call, shares(call, call.input_counts));
    case CallKind::all_gather:
      return move_shares(call, Ranges(size_, {.count = call.input.count()}), shares(call, call.output_counts));
    case CallKind::all_to_all:
      return move_shares(call, shares(call, call.input_counts), shares(call, call.output_counts));
    case CallKind::gather: return move_shares(call, only(call.root, call.count), at_root());
    case CallKind::scatter: return move_shares(call, at_root(), only(call.root, call.count));
    case CallKind::scan:
    case CallKind::exclusive_scan: return scan(call);
    case CallKind::send:
    case CallKind::recv: break;
  }
  raise(errc::unsupported, "{} is not a collective", name_of(call.kind));
}

Steps ChunkedCalls::barrier() const {
  if (size_ > 1) co_yield Step{};
}

Steps ChunkedCalls::broadcast(const Collective& call) {
  const std::int64_t most = elements_in(library_.chunk_bytes, call);
  const bool is_root = rank_ == call.root;
  for (std::int64_t done = 0; done < call.count; done += most) {
    const Range range = Range{.count = call.count}.part(done, most);
    const DenseBlocks output(call.output, call.dtype, Ranges(1, range), output_, is_staged_);
    if (is_root) read_input(call, range, output.blocks()[0]);
    if (size_ > 1) co_yield Step{.kind = CallKind::broadcast, .output = &output.blocks(), .root = call.root};
    if (!is_root || !call.is_in_place) output.unpack();
  }
}

// A chunk takes a part of every share. In the caller's memory that leaves gaps, which only all_to_all can skip.
Steps ChunkedCalls::move_shares(const Collective& call, Ranges sends, Ranges receives) {
  const std::int64_t most = elements_in(share_bytes(), call);
  const std::int64_t length = std::max({longest(sends), longest(receives), call.longest_share});
  const CallKind kind = size_ > 1 && (length <= most || is_staged_) ? call.kind : CallKind::all_to_all;
  for (std::int64_t done = 0; done < length; done += most) {
    const DenseBlocks output(call.output, call.dtype, chunk_of(receives, done, most), output_, is_staged_);
    Ranges sent = chunk_of(sends, done, most);
    if (kind == CallKind::all_gather || kind == CallKind::all_to_all)
      read_input(call, std::exchange(sent[rank_], {}), output.blocks()[rank_]);
    const DenseBlocks input(call.input, call.dtype, kind == CallKind::all_gather ? Ranges() : sent, input_, is_staged_);
    input.pack();
    if (size_ > 1) co_yield Step{.kind = kind, .input = &input.blocks(), .output = &output.blocks(), .root = call.root};
    output.unpack();
  }
}

Steps ChunkedCalls::reduce(const Collective& call) {
  const std::int64_t most = elements_in(library_.chunk_bytes, call);
  for (std::int64_t done = 0; done < call.count; done += most) {
    const Range range = Range{.count = call.count}.part(done, most);
    Steps chunk = suits_library(call, range) ? reduce_in_library(call, range) : compose_reduction(call, range);
    while (const Step* step = chunk.next()) co_yield *step;
  }
}

Steps ChunkedCalls::reduce_in_library(const Collective& call, Range range) {
  const Ranges whole(1, range);
  const DenseBlocks output(call.output, call.dtype, whole, output_, is_staged_ || !gets_result(call));
  std::byte* const result = output.blocks()[0];
  const bool is_in_place = library_.reduces_in_place && call.kind == CallKind::all_reduce;
  if (is_in_place) contribute_at(call, range, result);
  const Blocks input = is_in_place ? Blocks() : contributions(call, whole);
  co_yield Step{.kind = call.kind,
                .input = is_in_place ? &output.blocks() : &input,
                .output = &output.blocks(),
                .root = call.root,
                .dtype = call.dtype,
                .op = op_for_library(call.reduction.op()),
                .count = range.count};
  if (!gets_result(call)) co_return;
  if (call.reduction.op() == ReduceOp::avg) combine(call, size_, {&result, 1}, {&result, 1}, range.count);
  output.unpack();
}

// Each rank reduces one part of the chunk from everyone's operands, and sends on the result. That sends as many bytes
// as a ring does. The results take the scratch of the operands that were sent, which is still in the cache.
Steps ChunkedCalls::compose_reduction(const Collective& call, Range range) {
  const Ranges parts = parts_of(call, range);
  DenseBlocks output(call.output, call.dtype, parts, input_, is_staged_ || !gets_result(call));
  const Blocks& results = output.blocks();
  const Operands operands = operands_for(call, parts);
  co_yield operands.exchange();

  const std::array sinks{results[rank_], gets_result(call) ? output.skip_copy_of(rank_) : nullptr};
  combine(call, size_, operands.sources, {sinks.data(), sinks[1] != nullptr ? 2U : 1U}, parts[rank_].count);

  const std::vector<std::size_t> zeros(size_);
  const Blocks nothing{.base = operands.received.base, .offsets = zeros, .lengths = zeros};
  if (gets_result(call)) {
    const CallKind kind = call.kind == CallKind::all_reduce ? CallKind::all_gather : CallKind::all_to_all;
    co_yield Step{.kind = kind, .input = &nothing, .output = &results};
    output.unpack();
  } else {
    Blocks to_root{.base = results[rank_], .offsets = zeros, .lengths = zeros};
    to_root.lengths[call.root] = results.lengths[rank_];
    co_yield Step{.kind = CallKind::all_to_all, .input = &to_root, .output = &nothing};
  }
}

Steps ChunkedCalls::reduce_shares(const Collective& call, Ranges shares) {
  const std::int64_t most = elements_in(share_bytes(), call);
  const Range own{.count = shares[rank_].count};
  const std::int64_t length = longest(shares);
  for (std::int64_t done = 0; done < length; done += most) {
    const Range part = own.part(done, most);
    const Operands operands = operands_for(call, chunk_of(shares, done, most));
    if (size_ > 1) co_yield operands.exchange();
    const DenseBlocks output(call.output, call.dtype, Ranges(1, part), output_, /*is_staged=*/false);
    combine(call, size_, operands.sources, std::array{output.blocks()[0]}, part.count);
    output.unpack();
  }
}

// Each rank works out every rank's result for one part of a chunk, as the native backend does.
// A chunk's arithmetic grows with the group, so a large group takes smaller chunks, down to 4 KiB for each rank.
Steps ChunkedCalls::scan(const Collective& call) {
  const std::int64_t bytes = std::max(2 * library_.chunk_bytes / size_, size_ * std::int64_t{4 << 10});
  const std::int64_t most = elements_in(std::min(bytes, library_.chunk_bytes), call);
  for (std::int64_t done = 0; done < call.count; done += most) {
    const Ranges parts = parts_of(call, Range{.count = call.count}.part(done, most));
    const Operands operands = operands_for(call, parts);
    if (size_ > 1) co_yield operands.exchange();
    const DenseBlocks output(call.output, call.dtype, parts, output_, is_staged_);
    const Blocks results = results_.blocks_for(Ranges(size_, parts[rank_]), size_of(call.dtype));
    std::vector<std::byte*> sinks(size_);
    for (int rank = 0; rank < size_; ++rank) sinks[rank] = rank == rank_ ? output.blocks()[rank] : results[rank];
    const bool is_exclusive = call.kind == CallKind::exclusive_scan;
    run_arithmetic([&] {
      kernels::scan(call.reduction, operand_dtype(call), call.dtype, is_exclusive, operands.sources, sinks,
                    parts[rank_].count);
    });
    if (size_ > 1) co_yield Step{.kind = CallKind::all_to_all, .input = &results, .output = &output.blocks()};
    output.unpack();
  }
}

/// A library takes the ranks in an order of its own, and rounds at every hop.
bool ChunkedCalls::suits_library(const Collective& call, Range range) const {
  const ReduceOp op = op_for_library(call.reduction.op());
  if (op == ReduceOp::custom || kernels::accumulator_of(call.dtype) != call.dtype) return false;
  return !library_.reduces || library_.reduces(call.dtype, op, range.count * size_of(call.dtype));
}

// The library never sees this rank's own operands, so they stay in the caller's memory if they can be used as they are.
ChunkedCalls::Operands ChunkedCalls::operands_for(const Collective& call, Ranges parts) {
  const Range own = parts[rank_];
  const std::byte* in_input = call.reduction.factor() ? nullptr : call.input.dense(own.first, own.count);
  if (in_input != nullptr) parts[rank_] = {};
  Operands operands{.sent = contributions(call, parts),
                    .received = received_.blocks_for(Ranges(size_, own), size_of(operand_dtype(call))),
                    .sources = std::vector<const std::byte*>(size_)};
  for (int rank = 0; rank < size_; ++rank) operands.sources[rank] = operands.received[rank];
  operands.sources[rank_] = in_input != nullptr ? in_input : operands.sent[rank_];
  return operands;
}

Blocks ChunkedCalls::contributions(const Collective& call, const Ranges& ranges) {
  const std::optional<double> factor = call.reduction.factor();
  const DenseBlocks input(call.input, call.dtype, ranges, input_, is_staged_ && !factor);
  input.pack();
  if (!factor) return input.blocks();
  Blocks products = products_.blocks_for(ranges, size_of(operand_dtype(call)));
  for (int i = 0; i < std::ssize(ranges); ++i)
    kernels::premultiply(call.dtype, *factor, input.blocks()[i], products[i], ranges[i].count);
  return products;
}

void ChunkedCalls::contribute_at(const Collective& call, Range range, std::byte* place) {
  read_input(call, range, place);
  if (const std::optional<double> factor = call.reduction.factor())
    kernels::premultiply(call.dtype, *factor, place, place, range.count);
}

Ranges ChunkedCalls::parts_of(const Collective& call, Range range) const {
  const std::int64_t width = call.reduction.width();
  const std::int64_t each = ((range.count / width) + size_ - 1) / size_ * width;
  Ranges parts(size_);
  for (int rank = 0; rank < size_; ++rank) parts[rank] = range.part(rank * each, each);
  return parts;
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

std::int64_t ChunkedCalls::share_bytes() const noexcept {
  return std::max(library_.chunk_bytes / size_, least_share_bytes);
}

}  // namespace tutti::chunked
