#pragma once

#include <tutti/backend.hpp>

#include "backend/nccl/api.hpp"

namespace tutti::nccl {

/// Whether NCCL has this call, or it can be made of calls that NCCL has.
bool can_run(CallKind kind, DType dtype, ReduceOp op) noexcept;

/// Turns calls into NCCL's, between `ncclGroupStart` and `ncclGroupEnd`. NCCL takes a bad argument for a fault of the
/// communicator, so they must have been validated.
class Translation {
 public:
  Translation(ncclComm_t comm, int rank, int size, Stream stream) noexcept
      : comm_(comm), rank_(rank), size_(size), stream_(stream) {}

  /// Makes NCCL's calls for `call`, whose `input` and `output` are given as dense blocks.
  void add(const Collective& call, const std::byte* input, std::byte* output) const;

 private:
  struct Arithmetic;

  void check(ncclResult_t result, std::string_view action) const { nccl::check(result, action, rank_); }
  [[nodiscard]] Arithmetic arithmetic_of(const Collective& call) const;
  void add_reduction(const Collective& call, const Arithmetic& how, const std::byte* input, std::byte* output) const;
  void add_scaling(const Collective& call, const Arithmetic& how, const std::byte* input, std::byte* output) const;
  void add_exchange(const Collective& call, const std::byte* input, std::byte* output) const;

  ncclComm_t comm_;
  int rank_;
  int size_;
  Stream stream_;
};

}  // namespace tutti::nccl
