#pragma once

#include <tutti/tensor.hpp>

#include <concepts>
#include <type_traits>

namespace tutti {

/// Strided memory in two dimensions, described as Eigen does: a matrix, an array, a map, a block or a transpose.
/// The strides are the distances, in elements, between neighbouring rows and between neighbouring columns.
template <class Matrix>
concept StridedMatrix = requires(Matrix& matrix) {
  requires std::is_pointer_v<decltype(matrix.data())>;
  requires Element<std::remove_pointer_t<decltype(matrix.data())>>;
  { matrix.rows() } -> std::integral;
  { matrix.cols() } -> std::integral;
  { matrix.rowStride() } -> std::integral;
  { matrix.colStride() } -> std::integral;
};

/// A view of shape {rows, cols} of `matrix`, whose elements must outlive it and its views. Read-only if they are const.
///
/// A temporary is taken only if it is itself a view, which shows in that its type has no default constructor.
template <StridedMatrix Matrix>
  requires(std::is_lvalue_reference_v<Matrix> || !std::is_default_constructible_v<Matrix>)
Tensor borrow_matrix(Matrix&& matrix) {
  return Tensor::borrow(matrix.data(), {matrix.rows(), matrix.cols()},
                        dtype_of<std::remove_pointer_t<decltype(matrix.data())>>,
                        Strides{matrix.rowStride(), matrix.colStride()});
}

}  // namespace tutti
