#include "backend/nccl/translation.hpp"

#include "call/call.hpp"
#include "kernels/reduce.hpp"

namespace tutti::nccl {
namespace {

/// NCCL's type for `dtype`, or for the parts of a complex one. Empty if NCCL has none.
std::optional<ncclDataType_t> type_of(DType dtype) noexcept {
  switch (dtype) {
    case DType::boolean:
    case DType::u8: return ncclUint8;
    case DType::i8: return ncclInt8;
    case DType::i32: return ncclInt32;
    case DType::u32: return ncclUint32;
    case DType::i64: return ncclInt64;
    case DType::u64: return ncclUint64;
    case DType::f16: return ncclFloat16;
    case DType::bf16: return ncclBfloat16;
    case DType::f32:
    case DType::complex64: return ncclFloat32;
    case DType::f64:
    case DType::complex128: return ncclFloat64;
    default: return std::nullopt;
  }
}

/// NCCL's operator for `op`, if it has one. For `premul_sum` the result says only that; the real operator is made per
/// call.
std::optional<ncclRedOp_t> operator_of(DType dtype, ReduceOp op) noexcept {
  if (dtype == DType::boolean) {
    if (op == ReduceOp::sum || op == ReduceOp::bor) op = ReduceOp::max;
    if (op == ReduceOp::product || op == ReduceOp::band) op = ReduceOp::min;
  }
  switch (op) {
    case ReduceOp::sum:
    case ReduceOp::premul_sum: return ncclSum;
    case ReduceOp::avg: return ncclAvg;
    case ReduceOp::product: return ncclProd;
    case ReduceOp::min: return ncclMin;
    case ReduceOp::max: return ncclMax;
    default: return std::nullopt;
  }
}

/// The bits of `factor` as an element of `type`.
std::uint64_t scalar_of(double factor, ncclDataType_t type) noexcept {
  std::uint64_t bits = 0;
  const auto store = [&](auto value) { std::memcpy(&bits, &value, sizeof value); };
  const float single = kernels::nearest_float(factor);
  switch (type) {
    case ncclFloat16: store(Float16(single)); break;
    case ncclBfloat16: store(BFloat16(single)); break;
    case ncclFloat32: store(single); break;
    default: store(factor);
  }
  return bits;
}

}  // namespace

bool can_run(CallKind kind, DType dtype, ReduceOp op) noexcept {
  if (is_scan(kind)) return false;
  return !reduces(kind) || (type_of(dtype) && operator_of(dtype, op));
}

struct Translation::Arithmetic {
  ncclDataType_t type;
  ncclRedOp_t op;
  std::size_t parts;  // How many of `type` make one element.
};

Translation::Arithmetic Translation::arithmetic_of(const Collective& call) const {
  const bool is_complex = call.dtype == DType::complex64 || call.dtype == DType::complex128;
  Arithmetic how{.type = type_of(call.dtype).value_or(ncclUint8),
                 .op = operator_of(call.dtype, call.reduction.op()).value_or(ncclSum),
                 .parts = is_complex ? 2U : 1U};
  if (const std::optional<double> factor = call.reduction.factor()) {
    std::uint64_t scalar = scalar_of(*factor, how.type);
    check(api().ncclRedOpCreatePreMulSum(&how.op, &scalar, how.type, ncclScalarHostImmediate, comm_), "premultiply");
  }
  return how;
}

/// Adds a reduction in a group of one. Before NCCL 2.29.7, its kernel may skip the last elements unless they fill its
/// blocks evenly, or fit in one.
void Translation::add_scaling(const Collective& call, const Arithmetic& how, const std::byte* input,
                              std::byte* output) const {
  constexpr std::size_t block_bytes = 16'384;
  const std::size_t bytes = call.output.count() * size_of(call.dtype);
  for (const std::size_t piece : {bytes - (bytes % block_bytes), bytes % block_bytes}) {
    const std::size_t count = piece / size_of(call.dtype) * how.parts;
    check(api().ncclAllReduce(input, output, count, how.type, how.op, comm_, stream_), "all_reduce");
    input += piece;
    output += piece;
  }
}

void Translation::add_reduction(const Collective& call, const Arithmetic& how, const std::byte* input,
                                std::byte* output) const {
  const auto [type, op, parts] = how;
  const std::size_t count = call.count * parts;
  if (call.kind == CallKind::all_reduce) {
    return check(api().ncclAllReduce(input, output, count, type, op, comm_, stream_), "all_reduce");
  }
  if (call.kind == CallKind::reduce) {
    return check(api().ncclReduce(input, output, count, type, op, call.root, comm_, stream_), "reduce");
  }
  if (call.input_counts.empty()) {
    return check(api().ncclReduceScatter(input, output, count, type, op, comm_, stream_), "reduce_scatter");
  }
  for (int rank = 0; rank < size_; ++rank) {
    const std::int64_t share = call.input_counts[rank];
    std::byte* result = rank == rank_ ? output : nullptr;
    check(api().ncclReduce(input, result, share * parts, type, op, rank, comm_, stream_), "reduce_scatter");
    input += share * size_of(call.dtype);
  }
}

/// Adds a gather, scatter or all_to_all as sends and receives. Both ends know that an empty part is not sent.
void Translation::add_exchange(const Collective& call, const std::byte* input, std::byte* output) const {
  const bool gathers = call.kind == CallKind::gather;
  const bool scatters = call.kind == CallKind::scatter;
  for (int peer = 0; peer < size_; ++peer) {
    const bool sends = gathers ? peer == call.root : !scatters || rank_ == call.root;
    const bool receives = scatters ? peer == call.root : !gathers || rank_ == call.root;
    const std::size_t sent = sends ? share_of(call, call.input_counts, peer) * size_of(call.dtype) : 0;
    const std::size_t received = receives ? share_of(call, call.output_counts, peer) * size_of(call.dtype) : 0;
    if (peer != rank_ || input != output) {
      if (sent > 0) check(api().ncclSend(input, sent, ncclUint8, peer, comm_, stream_), "send");
      if (received > 0) check(api().ncclRecv(output, received, ncclUint8, peer, comm_, stream_), "receive");
    }
    input += sent;
    output += received;
  }
}

// What is only moved goes as bytes, so that every dtype can.
void Translation::add(const Collective& call, const std::byte* input, std::byte* output) const {
  const std::size_t bytes = call.count * size_of(call.dtype);
  const auto broadcast = [&](const std::byte* from, std::byte* to, std::size_t length, int root) {
    check(api().ncclBroadcast(root == rank_ ? from : to, to, length, ncclUint8, root, comm_, stream_), "broadcast");
  };
  switch (call.kind) {
    case CallKind::all_reduce:
    case CallKind::reduce:
    case CallKind::reduce_scatter: {
      const Arithmetic how = arithmetic_of(call);
      size_ == 1 ? add_scaling(call, how, input, output) : add_reduction(call, how, input, output);
      if (call.reduction.factor()) check(api().ncclRedOpDestroy(how.op, comm_), "drop an operator");
      return;
    }
    case CallKind::broadcast: return broadcast(input, output, bytes, call.root);
    case CallKind::all_gather:
      if (call.output_counts.empty()) {
        return check(api().ncclAllGather(input, output, bytes, ncclUint8, comm_, stream_), "all_gather");
      }
      for (int rank = 0; rank < size_; ++rank) {
        const std::size_t share = call.output_counts[rank] * size_of(call.dtype);
        broadcast(input, output, share, rank);
        output += share;
      }
      return;
    case CallKind::gather:
    case CallKind::scatter:
    case CallKind::all_to_all: return add_exchange(call, input, output);
    case CallKind::send: return check(api().ncclSend(input, bytes, ncclUint8, call.root, comm_, stream_), "send");
    case CallKind::scan:
    case CallKind::exclusive_scan: raise(errc::unsupported, "NCCL has no scan");
    case CallKind::recv: return check(api().ncclRecv(output, bytes, ncclUint8, call.root, comm_, stream_), "receive");
    case CallKind::barrier: return;  // On a GPU it comes as an all_reduce.
  }
}

}  // namespace tutti::nccl
