#pragma once

#include <tutti/dtype.hpp>

#include <concepts>
#include <functional>
#include <ranges>
#include <type_traits>

namespace tutti {

class AsyncTensor;
class Input;
class Output;
class Tensor;

namespace detail {

/// A type that stands for a tensor, or refers to something else, and whose own bytes are no data.
template <class T>
concept StandsForTensor =
    !std::same_as<std::unwrap_reference_t<std::remove_cv_t<T>>, std::remove_cv_t<T>> ||
    std::convertible_to<T&, Tensor> || std::convertible_to<T&, AsyncTensor> ||
    requires(T& value) { value.operator Input(); } || requires(T& value) { value.operator Output(); };

}  // namespace detail

/// A class that calls move as its bytes. `n` of them are a `u8` tensor of shape {n, sizeof(T)}.
template <class T>
concept Struct = std::is_class_v<T> && std::is_trivially_copyable_v<T> && !std::is_empty_v<T> && !Element<T> &&
                 !std::ranges::range<T> && !detail::StandsForTensor<T>;

/// A vector, array or span of structs.
template <class R>
concept StructRange =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && Struct<std::ranges::range_value_t<R>>;

/// A variable that a call takes for a range of one. A struct must be an aggregate, which a view of other memory seldom
/// is.
template <class T>
concept Scalar = Element<T> || (Struct<T> && std::is_aggregate_v<T>);

}  // namespace tutti
