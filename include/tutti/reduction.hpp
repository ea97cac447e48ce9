#pragma once

#include <tutti/structs.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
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

/// A value and where it is from, for `Reduction::argmin` and `Reduction::argmax`.
template <class Value, class Index = std::int64_t>
struct Indexed {
  Value value;
  Index index;

  bool operator==(const Indexed&) const = default;
};

/// A `ReduceOp` with its argument, if it has one.
class Reduction {
 public:
  /// Computes `out[i] = f(left[i], right[i])` for `count` elements. `out` may be `left` or `right`.
  using Function = void (*)(void* out, const void* left, const void* right, std::int64_t count, const void* context);

  /// The largest struct that can be reduced.
  static constexpr std::int64_t max_struct_bytes = 4096;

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

  /// `custom` over structs of `bytes` each, which a `u8` tensor may also hold. The function counts in structs, and
  /// must not assume that they are aligned.
  static constexpr Reduction of_structs(std::int64_t bytes, Function function, const void* context = nullptr) noexcept {
    Reduction reduction = custom(DType::u8, function, context);
    reduction.width_ = bytes;
    return reduction;
  }

  /// A custom reduction from `T combine(T left, T right)`, where `T` is an element or a struct. A function object with
  /// state is borrowed.
  template <class T, class Combine>
    requires(Element<T> || Struct<T>) &&
            (std::is_empty_v<std::remove_cvref_t<Combine>> ||
             (std::is_lvalue_reference_v<Combine> && std::is_object_v<std::remove_reference_t<Combine>>))
  static Reduction custom(Combine&& combine) noexcept {
    using Object = std::remove_cvref_t<Combine>;
    if constexpr (std::is_empty_v<Object>) {
      static const Object stateless = combine;
      const Function function = [](void* out, const void* left, const void* right, std::int64_t count, const void*) {
        apply<T, Object>(out, left, right, count, &stateless);
      };
      return of<T>(function, nullptr);
    } else {
      return of<T>(&apply<T, Object>, &combine);
    }
  }

  /// The `Indexed` with the least or the greatest value. Of equal values, the lowest index wins, and a NaN beats any
  /// number.
  template <class Value, class Index = std::int64_t>
  static Reduction argmin() noexcept {
    return custom<Indexed<Value, Index>>(
        [](const auto& a, const auto& b) { return choose(a, b, a.value < b.value, b.value < a.value); });
  }
  template <class Value, class Index = std::int64_t>
  static Reduction argmax() noexcept {
    return custom<Indexed<Value, Index>>(
        [](const auto& a, const auto& b) { return choose(a, b, b.value < a.value, a.value < b.value); });
  }

  /// `premul_sum` or `custom` if it was made by the function of that name.
  [[nodiscard]] constexpr ReduceOp op() const noexcept { return op_; }
  /// Set by `premul_sum`.
  [[nodiscard]] constexpr std::optional<double> factor() const noexcept { return factor_; }
  /// The dtype, the function and the context that `custom` was given.
  [[nodiscard]] constexpr DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] constexpr Function function() const noexcept { return function_; }
  [[nodiscard]] constexpr const void* context() const noexcept { return context_; }
  /// How many elements of the dtype make one operand: the bytes of a struct, or else 1. A call's data may be cut only
  /// at multiples of it.
  [[nodiscard]] constexpr std::int64_t width() const noexcept { return width_; }

 private:
  template <class T>
  static Reduction of(Function function, const void* context) noexcept {
    if constexpr (Element<T>) {
      return custom(dtype_of<T>, function, context);
    } else {
      return of_structs(sizeof(T), function, context);
    }
  }

  template <class T>
  static T load(const void* array, std::int64_t index) noexcept {
    std::array<std::byte, sizeof(T)> bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init): written at once.
    std::memcpy(bytes.data(), static_cast<const std::byte*>(array) + (index * sizeof(T)), sizeof(T));
    return std::bit_cast<T>(bytes);
  }

  template <class T, class Object>
  static void apply(void* out, const void* left, const void* right, std::int64_t count, const void* context) {
    const auto& combine = *static_cast<const Object*>(context);
    for (std::int64_t i = 0; i < count; ++i) {
      if constexpr (Element<T>) {
        static_cast<T*>(out)[i] =
            static_cast<T>(combine(static_cast<const T*>(left)[i], static_cast<const T*>(right)[i]));
      } else {
        const T result = combine(load<T>(left, i), load<T>(right, i));
        std::memcpy(static_cast<std::byte*>(out) + (i * sizeof(T)), &result, sizeof(T));
      }
    }
  }

  template <class T>
  static T choose(const T& a, const T& b, bool is_a_better, bool is_b_better) noexcept {
    const auto is_nan = [](const auto& value) { return !(value == value); };  // NOLINT(misc-redundant-expression)
    if (is_nan(a.value) != is_nan(b.value)) return is_nan(a.value) ? a : b;
    return is_a_better || (!is_b_better && a.index <= b.index) ? a : b;
  }

  ReduceOp op_;
  DType dtype_{};
  std::optional<double> factor_;
  Function function_ = nullptr;
  const void* context_ = nullptr;
  std::int64_t width_ = 1;
};

}  // namespace tutti
