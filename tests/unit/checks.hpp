#pragma once

#include <doctest/doctest.h>
#include <tutti/tensor.hpp>

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

namespace tutti::checks {

/// The message of the `Error` that `call` throws, if it has `code`; otherwise a description of what happened.
doctest::String message_of(errc code, const std::function<void()>& call);

/// The `i32` values 0, 1, 2 ... in row-major order.
Tensor iota(const Shape& shape);

/// A number from `low` to `high`, both included.
std::int64_t pick(std::mt19937_64& random, std::int64_t low, std::int64_t high);

/// A shape of 0 to 4 dimensions, with sizes from 1 to 5.
Shape random_shape(std::mt19937_64& random);

/// A view of `shape` into new, zeroed storage, with gaps and with its dimensions in any order and direction.
Tensor random_view(std::mt19937_64& random, const Shape& shape, DType dtype);

/// The address of each element, in row-major order, worked out one by one.
std::vector<std::byte*> addresses_of(const Tensor& tensor);

}  // namespace tutti::checks

/// Checks that an expression throws `errc::invalid_argument` with `text` in its message.
#define CHECK_REJECTS(text, ...)                                                                             \
  CHECK(tutti::checks::message_of(tutti::errc::invalid_argument, [&] { static_cast<void>(__VA_ARGS__); }) == \
        doctest::Contains(text))
