#include "unit/checks.hpp"

#include <algorithm>
#include <numeric>

namespace tutti::checks {

doctest::String message_of(errc code, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.code() == code ? error.message().c_str() : "(another code)";
  }
  return "(no error)";
}

Tensor iota(const Shape& shape) {
  Tensor tensor = Tensor::empty(shape, DType::i32);
  const std::span<int> values = tensor.span<int>();
  std::iota(values.begin(), values.end(), 0);
  return tensor;
}

std::int64_t pick(std::mt19937_64& random, std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(high - low + 1));
}

Shape random_shape(std::mt19937_64& random) {
  Shape shape;
  for (auto left = pick(random, 0, 4); left > 0; --left) shape.push_back(pick(random, 1, 5));
  return shape;
}

Tensor random_view(std::mt19937_64& random, const Shape& shape, DType dtype) {
  std::vector<std::size_t> innermost_first(shape.size());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  if (pick(random, 0, 1) == 0) std::ranges::shuffle(innermost_first, random);
  Strides strides = shape;
  std::int64_t spanned = 1;
  std::int64_t offset = 0;
  for (const std::size_t dim : innermost_first) {
    if (pick(random, 0, 3) == 0) spanned += pick(random, 1, 3);
    const bool backward = pick(random, 0, 5) == 0;
    strides[dim] = backward ? -spanned : spanned;
    if (backward) offset += (shape[dim] - 1) * spanned;
    spanned *= shape[dim];
  }
  return Tensor::zeros({spanned}, dtype).as_strided(shape, strides, offset);
}

std::vector<std::byte*> addresses_of(const Tensor& tensor) {
  std::vector<std::byte*> addresses;
  for (std::int64_t index = 0; index < tensor.numel(); ++index) {
    std::int64_t offset = 0;
    std::int64_t rest = index;
    for (int dim = tensor.ndim() - 1; dim >= 0; --dim) {
      offset += rest % tensor.shape()[dim] * tensor.strides()[dim];
      rest /= tensor.shape()[dim];
    }
    addresses.push_back(static_cast<std::byte*>(tensor.mutable_data()) +
                        (offset * static_cast<std::int64_t>(size_of(tensor.dtype()))));
  }
  return addresses;
}

}  // namespace tutti::checks
