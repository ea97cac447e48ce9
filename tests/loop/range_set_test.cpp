#include "base/range_set.hpp"

#include <doctest/doctest.h>

#include <random>
#include <set>

namespace tutti::test {
namespace {

TEST_CASE("a range set holds what a set does, across the ends of the numbers too") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    RangeSet ranges(64);
    std::set<std::uint64_t> expected;
    for (int step = 0; step < 60; ++step) {
      const std::uint64_t number = std::uint64_t{random() % 64} - 32;
      ranges.insert(number);
      expected.insert(number);
    }
    for (std::int64_t number = -40; number < 40; ++number) CHECK(ranges.contains(number) == expected.contains(number));
  }
}

TEST_CASE("a range set that is full forgets the range that it added to longest ago") {
  RangeSet ranges(2);
  for (const std::uint64_t number : {10, 20, 11, 30}) ranges.insert(number);
  CHECK(ranges.contains(10));
  CHECK(!ranges.contains(20));
  for (std::uint64_t number = 31; number < 1000; ++number) ranges.insert(number);
  CHECK(ranges.contains(10));
  CHECK(ranges.contains(30));
}

}  // namespace
}  // namespace tutti::test
