#include "backend/gloo/collectives.hpp"

#include <gloo/allgatherv.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/scatter.h>

#include <algorithm>
#include <array>

#include "backend/gloo/internals.hpp"
#include "kernels/reduce.hpp"

namespace tutti::gloo_backend {
namespace {

using chunked::Blocks;
using chunked::Step;

std::unique_ptr<gloo::transport::UnboundBuffer> buffer_over(gloo::Context& context, const Blocks& blocks) {
  std::size_t end = 0;
  for (int rank = 0; rank < context.size; ++rank) end = std::max(end, blocks.offsets[rank] + blocks.lengths[rank]);
  return context.createUnboundBuffer(blocks.base, end);
}

template <class Options>
void describe(Options& options, const Step& ring) {
  const std::size_t bytes = ring.count * size_of(ring.dtype);
  if (!ring.is_in_place()) options.setInput((*ring.input)[0], bytes);
  options.setOutput((*ring.output)[0], bytes);
  options.set_elements(ring.count, size_of(ring.dtype));
  options.setReduceFunction([&ring](void* out, const void* left, const void* right, std::size_t count) {
    const std::array sources{static_cast<const std::byte*>(left), static_cast<const std::byte*>(right)};
    const std::array sinks{static_cast<std::byte*>(out)};
    kernels::reduce({.op = ring.op, .source_dtype = ring.dtype, .sink_dtype = ring.dtype}, sources, sinks,
                    static_cast<std::int64_t>(count));
  });
}

void barrier(const SharedContext& context) {
  gloo::BarrierOptions options(context);
  gloo::barrier(options);
}

void broadcast(const SharedContext& context, std::byte* data, std::size_t bytes, int root) {
  gloo::BroadcastOptions options(context);
  options.setOutput(data, bytes);
  options.setRoot(root);
  gloo::broadcast(options);
}

void all_reduce(const SharedContext& context, const Step& ring) {
  internals::AllReduceOptions options(context);
  describe(options, ring);
  gloo::allreduce(options);
}

void reduce(const SharedContext& context, const Step& ring) {
  internals::ReduceOptions options(context);
  describe(options, ring);
  options.setRoot(ring.root);
  gloo::reduce(options);
}

void all_gather(const SharedContext& context, const Blocks& blocks) {
  gloo::AllgathervOptions options(context);
  options.setOutput(blocks.base, blocks.lengths);
  gloo::allgatherv(options);
}

void gather(const SharedContext& context, const Blocks& input, const Blocks& output, int root) {
  gloo::GatherOptions options(context);
  options.setInput(input[root], input.lengths[root]);
  if (context->rank == root) options.setOutput(output.base, input.lengths[root] * context->size);
  options.setRoot(root);
  gloo::gather(options);
}

void scatter(const SharedContext& context, const Blocks& input, const Blocks& output, int root) {
  gloo::ScatterOptions options(context);
  if (context->rank == root) {
    std::vector<std::byte*> blocks(context->size);
    for (int rank = 0; rank < context->size; ++rank) blocks[rank] = input[rank];
    options.setInputs(std::move(blocks), output.lengths[root]);
  }
  options.setOutput(output[root], output.lengths[root]);
  options.setRoot(root);
  gloo::scatter(options);
}

void all_to_all(const SharedContext& context, const Blocks& input, const Blocks& output) {
  internals::AllToAllOptions options(context);
  options.elementSize = 1;
  options.in = buffer_over(*context, input);
  options.inOffsetPerRank = input.offsets;
  options.inLengthPerRank = input.lengths;
  options.out = buffer_over(*context, output);
  options.outOffsetPerRank = output.offsets;
  options.outLengthPerRank = output.lengths;
  options.inLengthPerRank[context->rank] = options.outLengthPerRank[context->rank] = 0;
  gloo::alltoallv(options);
}

}  // namespace

void run(const SharedContext& context, const Step& step) {
  switch (step.kind) {
    case CallKind::barrier: return barrier(context);
    case CallKind::broadcast: return broadcast(context, (*step.output)[0], step.output->lengths[0], step.root);
    case CallKind::all_reduce: return all_reduce(context, step);
    case CallKind::reduce: return reduce(context, step);
    case CallKind::all_gather: return all_gather(context, *step.output);
    case CallKind::gather: return gather(context, *step.input, *step.output, step.root);
    case CallKind::scatter: return scatter(context, *step.input, *step.output, step.root);
    default: return all_to_all(context, *step.input, *step.output);
  }
}

}  // namespace tutti::gloo_backend
