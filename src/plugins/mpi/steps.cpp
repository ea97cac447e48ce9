#include "plugins/mpi/steps.hpp"

#include <optional>

#include "plugins/mpi/session.hpp"

namespace tutti::plugin::mpi {
namespace {

struct Arithmetic {
  MPI_Datatype type;
  MPI_Op op;
};

/// MPI leaves open what `min` and `max` make of a NaN, and what a signed integer does on overflow. Some of its versions
/// saturate narrow integers, and compare unsigned ones as signed.
std::optional<Arithmetic> arithmetic_of(DType dtype, ReduceOp op) noexcept {
  const bool is_wide = size_of(dtype) == 8;
  const bool is_signed = dtype == DType::i32 || dtype == DType::i64;
  const bool is_integer = is_signed || dtype == DType::u32 || dtype == DType::u64;
  MPI_Datatype bits = is_wide ? MPI_UINT64_T : MPI_UINT32_T;
  const auto only_if = [](bool holds, MPI_Datatype type, MPI_Op its_op) {
    return holds ? std::optional(Arithmetic{type, its_op}) : std::nullopt;
  };
  switch (op) {
    case ReduceOp::sum:
    case ReduceOp::product: {
      MPI_Op its_op = op == ReduceOp::sum ? MPI_SUM : MPI_PROD;
      if (dtype == DType::complex64) return only_if(op == ReduceOp::sum, MPI_C_FLOAT_COMPLEX, its_op);
      if (dtype == DType::complex128) return only_if(op == ReduceOp::sum, MPI_C_DOUBLE_COMPLEX, its_op);
      if (dtype == DType::f32 || dtype == DType::f64) return Arithmetic{is_wide ? MPI_DOUBLE : MPI_FLOAT, its_op};
      return only_if(is_integer, bits, its_op);
    }
    case ReduceOp::min:
    case ReduceOp::max:
      return only_if(is_signed, is_wide ? MPI_INT64_T : MPI_INT32_T, op == ReduceOp::min ? MPI_MIN : MPI_MAX);
    case ReduceOp::band: return only_if(is_integer, bits, MPI_BAND);
    case ReduceOp::bor: return only_if(is_integer, bits, MPI_BOR);
    case ReduceOp::bxor: return only_if(is_integer, bits, MPI_BXOR);
    default: return std::nullopt;
  }
}

int length_of(const chunked::Blocks& blocks, int rank) noexcept { return static_cast<int>(blocks.lengths[rank]); }

/// One message of a step. Without blocks it is empty.
struct Message {
  const chunked::Blocks* blocks;
  int index;
};

/// What `from` sends to `to` in `step`, as the sender or else the receiver sees it. Empty if there is nothing.
std::optional<Message> message_in(const chunked::Step& step, int from, int to, bool is_sender) noexcept {
  const auto only_if = [](bool holds, const chunked::Blocks* blocks, int index) {
    return holds && blocks->lengths[index] > 0 ? std::optional(Message{blocks, index}) : std::nullopt;
  };
  const chunked::Blocks* side = is_sender ? step.input : step.output;
  const int peer = is_sender ? to : from;
  switch (step.kind) {
    case CallKind::barrier: return Message{nullptr, 0};
    case CallKind::broadcast: return only_if(from == step.root, step.output, 0);
    case CallKind::all_gather: return only_if(from != to, step.output, from);
    case CallKind::gather: return only_if(to == step.root, side, peer);
    case CallKind::scatter: return only_if(from == step.root, side, peer);
    default: return only_if(from != to, side, peer);
  }
}

}  // namespace

bool has_reduction(DType dtype, ReduceOp op) noexcept { return arithmetic_of(dtype, op).has_value(); }

MPI_Request Collectives::start(const chunked::Step& step, MPI_Comm communicator, int rank) {
  MPI_Request request = MPI_REQUEST_NULL;
  const chunked::Blocks* in = step.input;
  const chunked::Blocks* out = step.output;
  const int root = step.root;
  switch (step.kind) {
    case CallKind::barrier: check(MPI_Ibarrier(communicator, &request), "MPI_Ibarrier"); break;
    case CallKind::broadcast:
      check(MPI_Ibcast((*out)[0], length_of(*out, 0), MPI_BYTE, root, communicator, &request), "MPI_Ibcast");
      break;
    case CallKind::all_reduce:
    case CallKind::reduce: {
      auto [type, op] = arithmetic_of(step.dtype, step.op).value();
      const auto count = static_cast<int>(step.count);
      const void* input = step.is_in_place() ? MPI_IN_PLACE : (*in)[0];
      step.kind == CallKind::reduce
          ? check(MPI_Ireduce(input, (*out)[0], count, type, op, root, communicator, &request), "MPI_Ireduce")
          : check(MPI_Iallreduce(input, (*out)[0], count, type, op, communicator, &request), "MPI_Iallreduce");
      break;
    }
    case CallKind::all_gather:
      output_.set(*out);
      check(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, out->base, output_.lengths.data(), output_.offsets.data(),
                            MPI_BYTE, communicator, &request),
            "MPI_Iallgatherv");
      break;
    case CallKind::gather: {
      const int length = length_of(*in, root);
      check(MPI_Igather((*in)[root], length, MPI_BYTE, out->base, length, MPI_BYTE, root, communicator, &request),
            "MPI_Igather");
      break;
    }
    case CallKind::scatter: {
      const int length = length_of(*out, root);
      check(MPI_Iscatter(in->base, length, MPI_BYTE, (*out)[root], length, MPI_BYTE, root, communicator, &request),
            "MPI_Iscatter");
      break;
    }
    default:
      input_.set(*in, rank);
      output_.set(*out, rank);
      check(MPI_Ialltoallv(in->base, input_.lengths.data(), input_.offsets.data(), MPI_BYTE, out->base,
                           output_.lengths.data(), output_.offsets.data(), MPI_BYTE, communicator, &request),
            "MPI_Ialltoallv");
  }
  return request;
}

void start_messages(const chunked::Step& step, MPI_Comm base, std::span<const Member> members, int rank,
                    std::vector<MPI_Request>& requests) {
  const auto size = static_cast<int>(members.size());
  for (const bool is_sender : {false, true}) {
    for (int distance = step.kind == CallKind::broadcast ? 1 : 0; distance < size; ++distance) {
      const int peer = (rank + distance) % size;
      const int to = is_sender ? peer : rank;
      const std::optional<Message> message = message_in(step, is_sender ? rank : peer, to, is_sender);
      if (!message) continue;
      std::byte* data = message->blocks != nullptr ? (*message->blocks)[message->index] : nullptr;
      const int length = message->blocks != nullptr ? length_of(*message->blocks, message->index) : 0;
      MPI_Request* request = &requests.emplace_back(MPI_REQUEST_NULL);
      is_sender
          ? check(MPI_Isend(data, length, MPI_BYTE, members[peer].rank, members[to].tag, base, request), "MPI_Isend")
          : check(MPI_Irecv(data, length, MPI_BYTE, members[peer].rank, members[to].tag, base, request), "MPI_Irecv");
    }
  }
}

}  // namespace tutti::plugin::mpi
