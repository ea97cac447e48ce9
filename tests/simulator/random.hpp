#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/hash.hpp"

namespace tutti::simulator {

/// The only source of chance. It uses none of the standard distributions, which differ between libraries.
class Random {
 public:
  explicit Random(std::uint64_t seed) noexcept : seed_(mix(0, seed)) {}

  std::uint64_t bits() noexcept { return mix(seed_, ++draws_); }
  int below(std::integral auto end) noexcept { return static_cast<int>(bits() % static_cast<std::uint64_t>(end)); }
  /// A number from `least` to `most`, both included.
  int between(int least, int most) noexcept { return least + below(most - least + 1); }
  bool one_in(int tries) noexcept { return below(tries) == 0; }
  Duration up_to(Duration most) noexcept { return Duration(bits() % (most.count() + 1)); }

  template <class T>
  T pick(std::initializer_list<T> choices) noexcept {
    return choices.begin()[below(choices.size())];
  }

  /// `count` different numbers below `end`, in any order.
  std::vector<int> sample(int count, int end) {
    std::vector<int> numbers(end);
    std::iota(numbers.begin(), numbers.end(), 0);
    for (int at = 0; at < count; ++at) std::swap(numbers[at], numbers[between(at, end - 1)]);
    numbers.resize(count);
    return numbers;
  }

 private:
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

}  // namespace tutti::simulator
