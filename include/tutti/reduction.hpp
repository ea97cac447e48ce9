#pragma once

#include <tutti/dtype.hpp>

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace tutti {

/// How the ranks' elements are combined. Integers wrap. `avg` divides the sum, toward zero for integers. `min` and
/// `max` propagate NaN. On `bool`, `sum` and `max` are OR, and `product` and `min` are AND.
/// `premul_sum` and `custom` need an argument: see `Reduction`.
enum class ReduceOp : std::uint8_t { sum, avg, product, min, max, band, bor, bxor, premul_sum, custom };

/// The enumerator's name.
TUTTI_API std::string_view name_of(ReduceOp op) noexcept;

/// A `ReduceOp` with its argument, if it has one.
class Reduction {
 public:
  /// Computes `out[i] = f(left[i], right[i])` for `count` elements. `out` may be `left` or `right`.
  using Function = void (*)(void* out, const void* left, const void* right, std::int64_t count, const void* context);

  /// One that needs no argument.
  constexpr Reduction(ReduceOp op = ReduceOp::sum) noexcept : op_(op) {}

  /// The sum of each rank's input times its own `factor`. For floating-point dtypes.
  static constexpr Reduction premul_sum(double factor) noexcept {
    Reduction reduction(ReduceOp::premul_sum);
    reduction.factor_ = factor;
    return reduction;
  }

  /// The caller's own function over elements of `dtype`. It must be associative, and must not call Tutti.
  /// `context` is borrowed, like a tensor's memory.
  static constexpr Reduction custom(DType dtype, Function function, const void* context = nullptr) noexcept {
    Reduction reduction(ReduceOp::custom);
    reduction.dtype_ = dtype;
    reduction.function_ = function;
    reduction.context_ = context;
    return reduction;
  }

  /// A custom reduction from `T combine(T left, T right)`. A function object with state is borrowed.
  template <Element T, class Combine>
    requires std::is_empty_v<std::remove_cvref_t<Combine>> ||
             (std::is_lvalue_reference_v<Combine> && std::is_object_v<std::remove_reference_t<Combine>>)
  static Reduction custom(Combine&& combine) noexcept {
    using Object = std::remove_cvref_t<Combine>;
    if constexpr (std::is_empty_v<Object>) {
      static const Object stateless = combine;
      return custom(dtype_of<T>, [](void* out, const void* left, const void* right, std::int64_t count, const void*) {
        apply<T, Object>(out, left, right, count, &stateless);
      });
    } else {
      return custom(dtype_of<T>, &apply<T, Object>, &combine);
    }
  }

  /// `premul_sum` or `custom` if it was made by the function of that name.
  [[nodiscard]] constexpr ReduceOp op() const noexcept { return op_; }
  /// Set by `premul_sum`.
  [[nodiscard]] constexpr std::optional<double> factor() const noexcept { return factor_; }
  /// The dtype, the function and the context that `custom` was given.
  [[nodiscard]] constexpr DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] constexpr Function function() const noexcept { return function_; }
  [[nodiscard]] constexpr const void* context() const noexcept { return context_; }

 private:
  template <class T, class Object>
  static void apply(void* out, const void* left, const void* right, std::int64_t count, const void* context) {
    const auto& combine = *static_cast<const Object*>(context);
    for (std::int64_t i = 0; i < count; ++i) {
      static_cast<T*>(out)[i] =
          static_cast<T>(combine(static_cast<const T*>(left)[i], static_cast<const T*>(right)[i]));
    }
  }

  ReduceOp op_;
  DType dtype_{};
  std::optional<double> factor_;
  Function function_ = nullptr;
  const void* context_ = nullptr;
};

}  // namespace tutti
