#include <doctest/doctest.h>
#include <tutti/matrix.hpp>
#include <tutti/testing.hpp>

#include <Eigen/Core>

#include "support/outcome.hpp"

namespace tutti::test {
namespace {

using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Matrix>
concept Borrowable = requires { borrow_matrix(std::declval<Matrix>()); };

static_assert(Borrowable<Eigen::MatrixXf&> && Borrowable<Eigen::Block<Eigen::MatrixXf>>);
static_assert(!Borrowable<Eigen::MatrixXf> && !Borrowable<const Eigen::Matrix3d>, "They would dangle.");
static_assert(!Borrowable<decltype(Eigen::MatrixXf() + Eigen::MatrixXf())>, "It has no memory.");

/// A matrix whose element (row, col) is 10 row + col.
template <class Matrix>
Matrix numbered(int rows, int cols) {
  Matrix matrix(rows, cols);
  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < cols; ++col) matrix(row, col) = static_cast<float>((10 * row) + col);
  }
  return matrix;
}

void check_view(auto&& matrix) {
  const Tensor tensor = borrow_matrix(matrix);
  REQUIRE(tensor.shape() == Shape{matrix.rows(), matrix.cols()});
  CHECK(tensor.is_borrowed());
  for (int row = 0; row < matrix.rows(); ++row) {
    for (int col = 0; col < matrix.cols(); ++col) CHECK(&tensor.at<float>(row, col) == &matrix(row, col));
  }
}

TEST_CASE_TEMPLATE("a borrowed matrix has each element where Eigen has it", Matrix, Eigen::MatrixXf, RowMajor) {
  auto matrix = numbered<Matrix>(4, 5);
  check_view(matrix);
  check_view(matrix.block(1, 2, 3, 2));
  check_view(matrix.row(2));
  check_view(matrix.col(3));
  check_view(matrix.transpose());
  check_view(matrix.diagonal());
  check_view(Eigen::Map<Matrix, 0, Eigen::Stride<7, 2>>(matrix.data(), 3, 3));
  check_view(Matrix(0, 3));
  CHECK(borrow_matrix(matrix).is_contiguous() == bool{Matrix::IsRowMajor});
}

TEST_CASE("a matrix keeps its element type and its constness") {
  const Eigen::Array<std::complex<double>, 2, 3> constant = decltype(constant)::Zero();
  const Tensor tensor = borrow_matrix(constant.rightCols(2));
  CHECK(tensor.dtype() == DType::complex128);
  CHECK_REFUSED(invalid_argument, "read-only", tensor.mutable_data());
}

TEST_CASE("a collective on a block leaves the rest of the matrix alone") {
  testing::run(3, [](Group world) -> asio::awaitable<void> {
    Eigen::MatrixXf weights = Eigen::MatrixXf::Ones(4, 6);
    co_await world.all_reduce(tutti::borrow_matrix(weights.block(1, 2, 2, 3)));

    Eigen::MatrixXf expected = Eigen::MatrixXf::Ones(4, 6);
    expected.block(1, 2, 2, 3).setConstant(3);
    CHECK(weights.cwiseEqual(expected).all());
  });
}

TEST_CASE("ranks may store one matrix in different orders") {
  testing::run(2, [](Group world) -> asio::awaitable<void> {
    auto by_columns = numbered<Eigen::MatrixXf>(150, 90);
    auto by_rows = numbered<RowMajor>(150, 90);
    const Tensor tensor = world.rank() == 0 ? borrow_matrix(by_columns) : borrow_matrix(by_rows);
    co_await world.all_reduce(tensor);
    if (world.rank() == 0) CHECK(by_columns.cwiseEqual(2 * by_rows).all());
    if (world.rank() == 1) CHECK(by_rows.cwiseEqual(2 * by_columns).all());
  });
}

}  // namespace
}  // namespace tutti::test
