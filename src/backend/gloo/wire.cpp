#include "backend/gloo/wire.hpp"

#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/gather.h>
#include <gloo/reduce.h>
#include <gloo/scatter.h>

#include <algorithm>
#include <array>

#include "backend/gloo/mesh.hpp"
#include "kernels/reduce.hpp"

namespace tutti::gloo_backend::wire {
namespace {

/// Gloo's setters take the size of an element from a pointer's type, and blocks only if they lie end to end. Its
/// algorithms need neither, so these set the fields directly.
struct AllReduceOptions : gloo::AllreduceOptions {
  using AllreduceOptions::AllreduceOptions;

  void set_elements(const Ring& ring) {
    impl_.elements = ring.count;
    impl_.elementSize = size_of(ring.dtype);
  }
};

struct ReduceOptions : gloo::ReduceOptions {
  using gloo::ReduceOptions::ReduceOptions;

  void set_elements(const Ring& ring) {
    elements = ring.count;
    elementSize = size_of(ring.dtype);
  }
};

struct AllToAllOptions : gloo::AlltoallvOptions {
  AllToAllOptions(const Mesh& mesh, const Blocks& input, const Blocks& output) : AlltoallvOptions(mesh.context()) {
    elementSize = 1;
    in = buffer_over(input);
    inOffsetPerRank = input.offsets;
    inLengthPerRank = input.lengths;
    out = buffer_over(output);
    outOffsetPerRank = output.offsets;
    outLengthPerRank = output.lengths;
    inLengthPerRank[context->rank] = outLengthPerRank[context->rank] = 0;
  }

  [[nodiscard]] std::unique_ptr<gloo::transport::UnboundBuffer> buffer_over(const Blocks& blocks) const {
    std::size_t end = 0;
    for (int rank = 0; rank < context->size; ++rank) end = std::max(end, blocks.offsets[rank] + blocks.lengths[rank]);
    return context->createUnboundBuffer(blocks.base, end);
  }
};

template <class Options>
void describe(Options& options, const Ring& ring) {
  const std::size_t bytes = ring.count * size_of(ring.dtype);
  if (ring.input != ring.output) options.setInput(ring.input, bytes);
  options.setOutput(ring.output, bytes);
  options.set_elements(ring);
  options.setReduceFunction([&ring](void* out, const void* left, const void* right, std::size_t count) {
    const std::array sources{static_cast<const std::byte*>(left), static_cast<const std::byte*>(right)};
    const std::array sinks{static_cast<std::byte*>(out)};
    kernels::reduce({.op = ring.op, .source_dtype = ring.dtype, .sink_dtype = ring.dtype}, sources, sinks,
                    static_cast<std::int64_t>(count));
  });
}

}  // namespace

void barrier(const Mesh& mesh) {
  gloo::BarrierOptions options(mesh.context());
  gloo::barrier(options);
}

void broadcast(const Mesh& mesh, std::byte* data, std::size_t bytes, int root) {
  gloo::BroadcastOptions options(mesh.context());
  options.setOutput(data, bytes);
  options.setRoot(root);
  gloo::broadcast(options);
}

void all_reduce(const Mesh& mesh, const Ring& ring) {
  AllReduceOptions options(mesh.context());
  describe(options, ring);
  gloo::allreduce(options);
}

void reduce(const Mesh& mesh, const Ring& ring, int root) {
  ReduceOptions options(mesh.context());
  describe(options, ring);
  options.setRoot(root);
  gloo::reduce(options);
}

void all_gather(const Mesh& mesh, const Blocks& blocks) {
  gloo::AllgathervOptions options(mesh.context());
  options.setOutput(blocks.base, blocks.lengths);
  gloo::allgatherv(options);
}

void gather(const Mesh& mesh, const Blocks& input, const Blocks& output, int root) {
  const gloo::Context& context = *mesh.context();
  gloo::GatherOptions options(mesh.context());
  options.setInput(input[root], input.lengths[root]);
  if (context.rank == root) options.setOutput(output.base, input.lengths[root] * context.size);
  options.setRoot(root);
  gloo::gather(options);
}

void scatter(const Mesh& mesh, const Blocks& input, const Blocks& output, int root) {
  const gloo::Context& context = *mesh.context();
  gloo::ScatterOptions options(mesh.context());
  if (context.rank == root) {
    std::vector<std::byte*> blocks(context.size);
    for (int rank = 0; rank < context.size; ++rank) blocks[rank] = input[rank];
    options.setInputs(std::move(blocks), output.lengths[root]);
  }
  options.setOutput(output[root], output.lengths[root]);
  options.setRoot(root);
  gloo::scatter(options);
}

void all_to_all(const Mesh& mesh, const Blocks& input, const Blocks& output) {
  AllToAllOptions options(mesh, input, output);
  gloo::alltoallv(options);
}

}  // namespace tutti::gloo_backend::wire
