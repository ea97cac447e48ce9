#include "plugins/ucc/steps.hpp"

#include <optional>

namespace tutti::plugin::ucc {
namespace {

/// Below this, UCC's default all_reduce has each rank add up its peers' values in an order of its own.
constexpr std::size_t least_scattered_bytes = 4096;

std::optional<ucc_reduction_op_t> operator_of(ReduceOp op) noexcept {
  switch (op) {
    case ReduceOp::sum: return UCC_OP_SUM;
    case ReduceOp::product: return UCC_OP_PROD;
    case ReduceOp::min: return UCC_OP_MIN;
    case ReduceOp::max: return UCC_OP_MAX;
    case ReduceOp::band: return UCC_OP_BAND;
    case ReduceOp::bor: return UCC_OP_BOR;
    case ReduceOp::bxor: return UCC_OP_BXOR;
    default: return std::nullopt;
  }
}

/// UCC's `min` and `max` drop a NaN on one side. Its signed arithmetic is C's, so only unsigned is sure to wrap.
std::optional<ucc_datatype_t> type_of(DType dtype, ReduceOp op) noexcept {
  const bool compares = op == ReduceOp::min || op == ReduceOp::max;
  switch (dtype) {
    case DType::i32: return compares ? UCC_DT_INT32 : UCC_DT_UINT32;
    case DType::i64: return compares ? UCC_DT_INT64 : UCC_DT_UINT64;
    case DType::u32: return UCC_DT_UINT32;
    case DType::u64: return UCC_DT_UINT64;
    case DType::f32: return compares ? std::nullopt : std::optional(UCC_DT_FLOAT32);
    case DType::f64: return compares ? std::nullopt : std::optional(UCC_DT_FLOAT64);
    default: return std::nullopt;
  }
}

ucc_coll_buffer_info_t buffer_of(std::byte* data, std::size_t count, ucc_datatype_t type = UCC_DT_UINT8) noexcept {
  return {.buffer = data, .count = count, .datatype = type, .mem_type = UCC_MEMORY_TYPE_HOST};
}

/// The result points into `layout`, which this sets.
ucc_coll_buffer_info_v_t buffers_of(const chunked::Blocks& blocks, chunked::Layout<std::uint64_t>& layout,
                                    std::optional<int> skipped = {}) {
  layout.set(blocks, skipped);
  return {.buffer = blocks.base,
          .counts = layout.lengths.data(),
          .displacements = layout.offsets.data(),
          .datatype = UCC_DT_UINT8,
          .mem_type = UCC_MEMORY_TYPE_HOST};
}

}  // namespace

bool has_reduction(DType dtype, ReduceOp op, std::size_t bytes, int ranks) noexcept {
  const bool rounds = dtype == DType::f32 || dtype == DType::f64;
  return operator_of(op) && type_of(dtype, op) && (!rounds || ranks <= 2 || bytes > least_scattered_bytes);
}

ucc_coll_args_t Arguments::of(const chunked::Step& step, int rank, int size) {
  const chunked::Blocks* in = step.input;
  const chunked::Blocks* out = step.output;
  ucc_coll_args_t args{};
  args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
  args.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
  args.root = step.root;
  switch (step.kind) {
    case CallKind::barrier: args.coll_type = UCC_COLL_TYPE_BARRIER; break;
    case CallKind::broadcast:
      args.coll_type = UCC_COLL_TYPE_BCAST;
      args.src.info = buffer_of((*out)[0], out->lengths[0]);
      break;
    case CallKind::all_reduce:
    case CallKind::reduce:
      args.coll_type = step.kind == CallKind::reduce ? UCC_COLL_TYPE_REDUCE : UCC_COLL_TYPE_ALLREDUCE;
      if (step.is_in_place()) args.flags |= UCC_COLL_ARGS_FLAG_IN_PLACE;
      args.op = operator_of(step.op).value();
      args.src.info = buffer_of((*in)[0], step.count, type_of(step.dtype, step.op).value());
      args.dst.info = buffer_of((*out)[0], step.count, args.src.info.datatype);
      break;
    case CallKind::all_gather:
      // The allgatherv of UCC 1.8 crashes in a context that has no out-of-band collective.
      args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
      args.src.info_v = buffers_of({.base = (*out)[rank],
                                    .offsets = std::vector<std::size_t>(size),
                                    .lengths = std::vector(size, out->lengths[rank])},
                                   input_, rank);
      args.dst.info_v = buffers_of(*out, output_, rank);
      break;
    case CallKind::gather:
      args.coll_type = UCC_COLL_TYPE_GATHER;
      args.src.info = buffer_of((*in)[step.root], in->lengths[step.root]);
      args.dst.info = buffer_of(out->base, in->lengths[step.root] * size);
      break;
    case CallKind::scatter:
      args.coll_type = UCC_COLL_TYPE_SCATTERV;  // UCC's transport for UCX has no plain scatter.
      args.src.info_v = buffers_of(*in, input_);
      args.dst.info = buffer_of((*out)[step.root], out->lengths[step.root]);
      break;
    default:
      args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
      args.src.info_v = buffers_of(*in, input_, rank);
      args.dst.info_v = buffers_of(*out, output_, rank);
  }
  return args;
}

}  // namespace tutti::plugin::ucc
