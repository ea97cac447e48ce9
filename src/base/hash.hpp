#pragma once

#include <cstdint>
#include <ranges>

namespace tutti {

/// Folds `value` into `seed`. Ranks compare these hashes, so they cannot depend on the standard library.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) noexcept {
  std::uint64_t bits = (seed ^ (seed >> 29U)) * 0xBF58476D1CE4E5B9U + value + 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 32U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

template <std::ranges::sized_range Integers>
constexpr std::uint64_t mix_all(std::uint64_t seed, const Integers& values) noexcept {
  for (const auto value : values) seed = mix(seed, static_cast<std::uint64_t>(value));
  return mix(seed, std::ranges::size(values));
}

}  // namespace tutti
