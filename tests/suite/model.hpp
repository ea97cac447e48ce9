#pragma once

// What a collective must do, worked out serially. Any rank can work out any other's part from the seed.

#include <tutti/call_kind.hpp>
#include <tutti/reduction.hpp>
#include <tutti/tensor.hpp>

#include <array>
#include <functional>
#include <string>
#include <vector>

namespace tutti::test {

using Tensors = std::vector<Tensor>;
using Sizes = std::vector<std::int64_t>;

inline constexpr std::array collective_kinds{CallKind::all_reduce, CallKind::reduce,         CallKind::broadcast,
                                             CallKind::all_gather, CallKind::reduce_scatter, CallKind::gather,
                                             CallKind::scatter,    CallKind::all_to_all};
inline constexpr int dtype_count = static_cast<int>(DType::complex128) + 1;

/// Pseudo-random elements. The floating-point ones are integers whose sums are exact in any order.
Tensor sample(std::uint64_t seed, const Shape& shape, DType dtype = DType::i32);

/// The reduction of `operands`, in a fixed tree. `premul_sum` uses `factor_of`, and `custom` uses `compose`.
Tensor reduced(const Tensors& operands, ReduceOp op = ReduceOp::sum);

/// The sum of `sample(seed + rank, ...)` over the ranks.
Tensor sum_of_samples(std::uint64_t seed, int ranks, const Shape& shape, DType dtype = DType::i32);

Tensor concatenated(const Tensors& parts, int dim = 0);

/// A view of a contiguous tensor on the CPU that does not keep its memory alive.
inline Tensor borrowed(const Tensor& tensor) {
  return Tensor::borrow(tensor.mutable_data(), tensor.shape(), tensor.dtype());
}

/// Describes how two tensors differ. Empty if they have the same dtype, shape and bits.
std::string difference(const Tensor& got, const Tensor& expected);

/// Whether the manual defines this pair.
bool is_defined(ReduceOp op, DType dtype);

inline double factor_of(int rank) { return 0.5 * (rank + 1); }

/// Composes two maps `x -> high * x + low`. It is associative but not commutative, so the order of ranks shows.
std::uint64_t compose(std::uint64_t first, std::uint64_t second);

/// Where a tensor's elements lie. The last three are in `Group::zeros` memory.
enum class Memory : std::uint8_t { dense, offset, column, transposed, reversed, shared, shared_offset, shared_column };
inline constexpr int memory_count = static_cast<int>(Memory::shared_column) + 1;

/// A two-dimensional view in storage that is full of other values.
class Buffer {
 public:
  using Allocate = std::function<Tensor(const Shape&, DType)>;

  Buffer(const Shape& shape, DType dtype, Memory memory, const Allocate& shared);

  [[nodiscard]] const Tensor& tensor() const noexcept { return view_; }

  [[nodiscard]] const Tensor& storage() const noexcept { return storage_; }
  /// This buffer's view, but of `copy`, which is a copy of its storage.
  [[nodiscard]] Tensor view_of(const Tensor& copy) const {
    return copy.as_strided(view_.shape(), view_.strides(), offset_);
  }

  /// Describes what is wrong. Empty if the view holds `expected`, and the storage around it is as it was.
  [[nodiscard]] std::string difference_from(const Tensor& expected) const;

 private:
  Tensor storage_;
  Tensor view_;
  std::int64_t offset_ = 0;
};

/// The ways to make a call. One that a kind lacks means `tensor`.
enum class Form : std::uint8_t { tensor, list, functional, dynamic };

/// One collective, on tensors of shape {rows, width}. Only the form and the memory may differ between ranks.
struct Trial {
  CallKind kind = CallKind::all_reduce;
  DType dtype = DType::i32;
  ReduceOp op = ReduceOp::sum;
  int root = 0;
  std::int64_t rows = 5;  ///< In each part.
  std::int64_t width = 1;
  bool is_uneven = false;   ///< Parts have from 0 to twice `rows`, where the kind allows it.
  bool is_inexact = false;  ///< Floating-point elements are such that the order of a reduction changes its result.
  Form form = Form::tensor;
  Memory input = Memory::dense;
  Memory output = Memory::dense;
  bool is_borrowed = false;  ///< The call is given views that do not own their memory.
  std::uint64_t key = 0;
  std::uint64_t seed = 0;
};

std::string to_string(const Trial& trial);

/// Draws a trial that is the same on every rank, but for its memory.
Trial random_trial(std::uint64_t seed, int rank, int size);

/// A rank's input, and what its output must be: one tensor, one for each rank, or none.
Tensors inputs_of(const Trial& trial, int rank, int size);
Tensors outputs_of(const Trial& trial, int rank, int size);

}  // namespace tutti::test
