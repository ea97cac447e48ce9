// The layout algebra, held to brute-force enumeration.
#include <tutti/layout.hpp>

#include <algorithm>
#include <numeric>
#include <set>

#include "mesh/checks.hpp"

namespace tutti::test {
namespace {

using Numbers = std::vector<std::int64_t>;

Layout random_layout(RandomInts& random, int most_axes) {
  constexpr std::array strides{0, 1, 1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16};
  std::vector<Layout::Axis> axes(random.between(1, most_axes));
  for (Layout::Axis& axis : axes) {
    axis.resize(random.between(0, 2));
    for (Layout::Mode& mode : axis) {
      mode = {.size = random.between(1, 4), .stride = strides[random.between(0, strides.size() - 1)]};
    }
  }
  return Layout(std::move(axes));
}

/// The ranks of `layout`, found by nested loops over the modes.
Numbers enumerate(const Layout& layout) {
  Numbers ranks{0};
  for (const Layout::Axis& axis : layout.axes()) {
    for (const auto [size, stride] : axis) {
      Numbers longer;
      for (const std::int64_t rank : ranks) {
        for (std::int64_t i = 0; i < size; ++i) longer.push_back(rank + (i * stride));
      }
      ranks = std::move(longer);
    }
  }
  return ranks;
}

/// Lays a copy of `ranks` at each lowest free rank. Empty unless those cover the world exactly once.
std::vector<Numbers> lay_copies(const Numbers& ranks, std::int64_t world_size) {
  std::vector<Numbers> copies;
  std::vector<char> is_taken(world_size);
  for (std::int64_t start = 0; start < world_size; ++start) {
    if (is_taken[start] != 0) continue;
    for (std::int64_t& rank : copies.emplace_back(ranks)) {
      rank += start;
      if (rank >= world_size || std::exchange(is_taken[rank], 1) != 0) return {};
    }
  }
  return copies;
}

/// Whether some modes, cut at the multiples in `sizes`, count `ranks`. It tries every size for the last mode.
bool is_layout(const Numbers& ranks, Numbers sizes) {
  while (!sizes.empty() && sizes.back() == 1) sizes.pop_back();
  if (sizes.empty()) return true;
  for (std::int64_t size = 2; size <= sizes.back(); ++size) {
    if (sizes.back() % size != 0) continue;
    Numbers outer;
    bool fits = true;
    for (std::int64_t i = 0; i < std::ssize(ranks); ++i) {
      if (i % size == 0) outer.push_back(ranks[i]);
      fits = fits && ranks[i] == outer.back() + (i % size * ranks[1]);
    }
    Numbers rest = sizes;
    rest.back() /= size;
    if (fits && is_layout(outer, rest)) return true;
  }
  return false;
}

TEST_SUITE_BEGIN("once");

TEST_CASE("a layout's figures and rearrangements agree with its enumeration") {
  RandomInts random(1);
  for (int round = 0; round < 500; ++round) {
    const Layout layout = random_layout(random, 3);
    INFO(to_string(layout));
    const Numbers ranks = enumerate(layout);
    CHECK(layout.all_ranks_from_zero() == ranks);
    CHECK(layout.numel() == std::ssize(ranks));
    CHECK(layout.cosize() == std::ranges::max(ranks) + 1);
    const int index = random.between(0, static_cast<int>(ranks.size()) - 1);
    CHECK(layout(index) == ranks[index]);
    CHECK(layout.is_injective() == (std::set(ranks.begin(), ranks.end()).size() == ranks.size()));

    const Layout fewest = layout.coalesce();
    for (const Layout& flat : {layout.nest(), fewest}) {
      CHECK(flat.sizes() == Numbers{layout.numel()});
      CHECK(enumerate(flat) == ranks);
    }
    CHECK(fewest == layout.nest());
    CHECK(fewest.coalesce().axes() == fewest.axes());

    const int cut = random.between(0, layout.ndim() - 1);
    CHECK(layout.splice(cut, cut + 1, layout.axis(cut)).axes() == layout.axes());
    CHECK(layout.splice(cut, cut + 1, Layout()).numel() * layout.sizes()[cut] == layout.numel());
    const Layout other = random_layout(random, 2);
    CHECK((layout == other) == (layout.sizes() == other.sizes() && ranks == enumerate(other)));
  }
}

TEST_CASE("a layout tiles a world exactly when copies of it can be laid there") {
  RandomInts random(2);
  int tiled = 0;
  for (int round = 0; round < 1500; ++round) {
    const Layout layout = random_layout(random, 2);
    const int world_size = random.between(1, 4) * std::array{1, 12, 48}[random.between(0, 2)];
    INFO(to_string(layout), " in ", world_size);
    const std::vector<Numbers> copies = lay_copies(enumerate(layout), world_size);
    REQUIRE(layout.tiles(world_size) == !copies.empty());
    if (copies.empty()) {
      CHECK_REJECTED("exactly once", layout.global_ranks(world_size));
      continue;
    }
    ++tiled;
    CHECK(layout.is_orthogonal());
    CHECK(layout.global_ranks(world_size) == copies);

    std::vector<int> rank_map(world_size);
    std::iota(rank_map.rbegin(), rank_map.rend(), 100);
    Numbers starts;
    std::vector<int> mapped;
    for (const Numbers& copy : copies) {
      starts.push_back(copy.front());
      for (const std::int64_t rank : copy) mapped.push_back(rank_map[rank]);
    }
    CHECK(enumerate(layout.complement(world_size)) == starts);
    CHECK(layout.remap_to_tensor(rank_map).to_vector<int>() == mapped);
  }
  CHECK(tiled > 300);
}

TEST_CASE("a composition is the composed function, and is refused only if no layout is") {
  RandomInts random(3);
  int composed = 0;
  int refused = 0;
  for (int round = 0; round < 6000; ++round) {
    const Layout outer = random_layout(random, 3);
    const Layout inner = random_layout(random, 2);
    if (inner.cosize() > outer.numel()) continue;
    INFO(to_string(outer), " after ", to_string(inner));
    const Numbers table = enumerate(outer);
    Numbers ranks = enumerate(inner);
    for (std::int64_t& rank : ranks) rank = table[rank];
    if (is_layout(ranks, inner.sizes())) {
      ++composed;
      CHECK(outer.composition(inner).sizes() == inner.sizes());
      CHECK(enumerate(outer.composition(inner)) == ranks);
    } else {
      ++refused;
      CHECK_REJECTED("is not a layout", outer.composition(inner));
    }
  }
  CHECK(composed > 1000);
  CHECK(refused > 100);
}

TEST_CASE("a layout too large to list still has its algebra, and overflow is refused") {
  constexpr std::int64_t big = std::int64_t{1} << 31;
  const Layout huge = Layout::row_major({big, big});
  CHECK(huge.is_injective());
  CHECK(huge.axis(0).complement(big * big) == huge.axis(1));
  CHECK(huge.composition(Layout::strided({big}, {big})) == huge.axis(0));
  check_error(error_of([&] { std::ignore = huge.all_ranks_from_zero(); }), errc::exhausted, "the most is 16777216");

  CHECK_REJECTED("63 bits", Layout::row_major({big, big, 2}));
  CHECK_REJECTED("63 bits", Layout::strided({big}, {big * 4}));
  CHECK_REJECTED("63 bits", Layout::strided({2, 2}, {big * big, big * big}));
  CHECK_REJECTED("63 bits", Layout::strided({2}, {big * big}).complement(4));
}

TEST_CASE("a layout names what is wrong") {
  const Layout layout({{{2, 8}}, {{2, 4}, {2, 1}}});
  CHECK(fmt::format("{}", layout) == "[2:8, (2:4, 2:1)]");
  CHECK_REJECTED("0:1 needs a size of at least 1", Layout::row_major({0}));
  CHECK_REJECTED("2:-1", Layout::strided({2}, {-1}));
  CHECK_REJECTED("index 8 of the layout [2:8, (2:4, 2:1)] must be from 0 to 7", layout(8));
  CHECK_REJECTED("2", layout.axis(2));
  CHECK_REJECTED("from 0 to 2", layout.splice(1, 3, layout));
  CHECK_REJECTED("world_size=0", layout.complement(0));
  CHECK_REJECTED("has only 0 to 7", layout.composition(Layout::row_major({9})));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
