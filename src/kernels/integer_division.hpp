#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

namespace tutti::kernels {

/// The `Kernel` for `Step::average` (`with_right`) and `Step::quotient` on integers, for an operand of at least 1.
/// The instruction sets share it, since those of x86 cannot divide vectors of integers.
template <class T, bool with_right>
void divide_integers(const std::byte* left, const std::byte* right, std::byte* sink, std::byte* second_sink,
                     std::size_t source_bytes, double operand) noexcept {
  using Unsigned = std::make_unsigned_t<T>;
  const auto divisor = static_cast<std::common_type_t<T, int>>(operand);
  for (std::size_t offset = 0; offset < source_bytes; offset += sizeof(T)) {
    Unsigned a = 0;
    Unsigned b = 0;
    std::memcpy(&a, left + offset, sizeof(T));
    if (with_right) std::memcpy(&b, right + offset, sizeof(T));
    const auto result = static_cast<T>(static_cast<T>(a + b) / divisor);
    std::memcpy(sink + offset, &result, sizeof(T));
    if (second_sink != nullptr) std::memcpy(second_sink + offset, &result, sizeof(T));
  }
}

}  // namespace tutti::kernels
