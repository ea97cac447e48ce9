#include <tutti/placement.hpp>

#include <tutti/format.hpp>

#include <algorithm>

#include "tensor/geometry.hpp"
#include "unit/checks.hpp"

namespace tutti {
namespace {

using checks::addresses_of;
using checks::iota;
using checks::pick;
using Ints = std::vector<int>;
using Sizes = std::vector<std::int64_t>;

Sizes sizes_of(const std::vector<Tensor>& parts, int dim = 0) {
  Sizes sizes;
  for (const Tensor& part : parts) sizes.push_back(part.size(dim));
  return sizes;
}

/// A random shape of `numel` elements.
Shape random_factors(std::mt19937_64& random, std::int64_t numel) {
  Shape shape;
  for (auto left = pick(random, 0, 4); left > 0; --left) {
    std::int64_t size = pick(random, 1, std::min<std::int64_t>(numel, 12));
    while (numel % size != 0) --size;
    shape.push_back(size);
    numel /= size;
  }
  shape.push_back(numel);
  return shape;
}

/// Whether any strides give `shape` these addresses: a step along a dimension must always cover the same distance.
bool has_strides(const std::vector<std::byte*>& addresses, const Shape& shape) {
  std::int64_t step = std::ssize(addresses);
  for (const std::int64_t size : shape) {
    step /= size;
    for (std::int64_t index = 0; index < std::ssize(addresses); ++index) {
      if (index / step % size == 0) continue;
      if (addresses[index] - addresses[index - step] != addresses[step] - addresses[0]) return false;
    }
  }
  return true;
}

TEST_CASE("narrow and select pick entries") {
  const Tensor tensor = iota({3, 4});
  CHECK(tensor.narrow(1, 1, 2).to_vector<int>() == Ints{1, 2, 5, 6, 9, 10});
  CHECK(tensor.narrow(-2, -1, 1).to_vector<int>() == Ints{8, 9, 10, 11});
  CHECK(tensor.narrow(0, 3, 0).shape() == Shape{0, 4});
  CHECK(tensor.select(1, -1).to_vector<int>() == Ints{3, 7, 11});
  CHECK(tensor.narrow(0, 1, 1).narrow(1, 1, 2).is_contiguous());
  CHECK(!tensor.narrow(1, 0, 1).is_contiguous());
  CHECK_REJECTS("start 2 and length 2 do not fit dim 0 of shape [3, 4]", tensor.narrow(0, 2, 2));
  CHECK_REJECTS("start -4", tensor.narrow(0, -4, 1));
  CHECK_REJECTS("length -1", tensor.narrow(0, 0, -1));
  CHECK_REJECTS("do not fit", tensor.narrow(0, INT64_MAX, INT64_MAX));
  CHECK_REJECTS("index 4 is outside dim 1", tensor.select(1, 4));
  CHECK_REJECTS("dim -3 is out of range", tensor.select(-3, 0));
}

TEST_CASE("transpose, permute and unsqueeze rearrange dimensions") {
  const Tensor tensor = iota({2, 3, 4});
  CHECK(tensor.transpose(0, -1).strides() == Strides{1, 4, 12});
  CHECK(tensor.permute({2, 0, -2}).shape() == Shape{4, 2, 3});
  CHECK(tensor.permute({2, 0, 1}).at<int>(3, 1, 0) == 15);
  CHECK(tensor.unsqueeze(1).shape() == Shape{2, 1, 3, 4});
  CHECK(tensor.unsqueeze(-1).shape() == Shape{2, 3, 4, 1});
  CHECK(tensor.unsqueeze(0).strides() == Strides{24, 12, 4, 1});
  CHECK(tensor.transpose(0, 1).unsqueeze(2).at<int>(2, 1, 0, 3) == 23);
  CHECK(iota({}).unsqueeze(0).shape() == Shape{1});
  CHECK_REJECTS("order [0, 2, -1] repeats dim 2", tensor.permute({0, 2, -1}));
  CHECK_REJECTS("order [0, 1] needs", tensor.permute({0, 1}));
  CHECK_REJECTS("dim 4 is out of range [-4, 3]", tensor.unsqueeze(4));
  CHECK_REJECTS("at most 8", iota({1, 1, 1, 1, 1, 1, 1, 1}).unsqueeze(0));
}

TEST_CASE("expand repeats without copying") {
  const Tensor column = iota({2, 1});
  CHECK(column.expand({2, -1, 2}).to_vector<int>() == Ints{0, 0, 1, 1, 0, 0, 1, 1});
  CHECK(column.expand({2, 0}).numel() == 0);
  CHECK(column.expand({2, 6}).reshape({2, 2, 3}).strides() == Strides{1, 0, 0});
  CHECK_REJECTS("changes dim 0", column.expand({3, 1}));
  CHECK_REJECTS("fewer dimensions", column.expand({2}));
  CHECK_REJECTS("negative size", column.expand({-1, 2, 1}));
  CHECK_REJECTS("too large", column.expand({2, INT64_MAX}));
}

TEST_CASE("as_strided stays within the view") {
  const Tensor middle = iota({10}).narrow(0, 2, 6);
  CHECK(middle.as_strided({3}, {2}, 1).to_vector<int>() == Ints{3, 5, 7});
  const Tensor backward = middle.as_strided({6}, {-1}, 5);
  CHECK(backward.to_vector<int>() == Ints{7, 6, 5, 4, 3, 2});
  CHECK(backward.as_strided({2}, {1}, -5).to_vector<int>() == Ints{2, 3});
  CHECK(middle.as_strided({0}, {1}, INT64_MAX).numel() == 0);
  CHECK_REJECTS("offset 2 reach outside", middle.as_strided({3}, {2}, 2));
  CHECK_REJECTS("reach outside", middle.as_strided({1}, {1}, -1));
  CHECK_REJECTS("reach outside", middle.as_strided({2}, {-1}, 0));
  CHECK_REJECTS("reach outside", middle.as_strided({2}, {1}, INT64_MAX));
  CHECK_REJECTS("reach outside", iota({0}).as_strided({}, {}, 0));
}

TEST_CASE("a count that asks for too many views is refused at once") {
  const auto refusal = [](const std::function<void()>& call) { return checks::message_of(errc::exhausted, call); };
  const std::int64_t huge = std::int64_t{1} << 40;
  const Tensor repeated = iota({1}).expand({huge});
  CHECK(refusal([&] { std::ignore = iota({0}).chunk(huge); }) == doctest::Contains("1099511627776 views"));
  CHECK(refusal([&] { std::ignore = iota({3, 0}).chunk(INT64_MAX, 1); }) == doctest::Contains("the most is 4194304"));
  CHECK(refusal([&] { std::ignore = repeated.chunk(huge); }) == doctest::Contains("chunk"));
  CHECK(refusal([&] { std::ignore = repeated.split(Sizes(Tensor::max_views + 1)); }) == doctest::Contains("split"));
  CHECK(refusal([&] { split_into_shards(iota({5}), 0, INT32_MAX); }) == doctest::Contains("split_into_shards"));
  CHECK(refusal([&] { fill_empty_shards({iota({5})}, 0, INT32_MAX); }) == doctest::Contains("fill_empty_shards"));
  CHECK(sizes_of(repeated.chunk(2)) == Sizes{huge / 2, huge / 2});
}

TEST_CASE("chunk and split cut a dimension") {
  CHECK(sizes_of(iota({7}).chunk(3)) == Sizes{3, 3, 1});
  CHECK(sizes_of(iota({5}).chunk(4)) == Sizes{2, 2, 1});
  CHECK(sizes_of(iota({2}).chunk(INT64_MAX)) == Sizes{1, 1});
  CHECK(sizes_of(iota({0}).chunk(3)) == Sizes{0, 0, 0});
  const Tensor tensor = iota({2, 3});
  CHECK(tensor.chunk(2, -1)[1].to_vector<int>() == Ints{2, 5});
  CHECK(sizes_of(tensor.split(Sizes{1, 0, 2}, 1), 1) == Sizes{1, 0, 2});
  CHECK(tensor.split(Sizes{1, 0, 2}, 1)[2].to_vector<int>() == Ints{1, 2, 4, 5});
  CHECK_REJECTS("count is 0", tensor.chunk(0));
  CHECK_REJECTS("sizes [1]", tensor.split(Sizes{1}));
  CHECK_REJECTS("sizes [2, 1]", tensor.split(Sizes{2, 1}));
  CHECK_REJECTS("sizes [-1, 3]", tensor.split(Sizes{-1, 3}));
}

TEST_CASE("reshape infers one size") {
  const Tensor tensor = iota({2, 6});
  CHECK(tensor.reshape({-1, 4}).shape() == Shape{3, 4});
  CHECK(iota({1, 1}).reshape({}).ndim() == 0);
  CHECK(iota({1, 0, 2}).reshape({-1, 5}).shape() == Shape{0, 5});
  CHECK_REJECTS("shape [-1, 5] does not fit the 12 elements", tensor.reshape({-1, 5}));
  CHECK_REJECTS("more than one -1", tensor.reshape({-1, -1}));
  CHECK_REJECTS("shape [-1, -2] has a negative size", tensor.reshape({-1, -2}));
  CHECK_REJECTS("cannot be inferred", iota({0}).reshape({0, -1}));
}

TEST_CASE("reshape succeeds exactly when some strides fit") {
  std::mt19937_64 random(11);
  int viewed = 0;
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    const Tensor tensor = checks::random_view(random, checks::random_shape(random), DType::u8);
    const Shape shape = random_factors(random, tensor.numel());
    INFO(fmt::format("shape {} and strides {} to {}", tensor.shape(), tensor.strides(), shape));
    if (has_strides(addresses_of(tensor), shape)) {
      REQUIRE((addresses_of(tensor.reshape(shape)) == addresses_of(tensor)));
      viewed += tensor.is_contiguous() ? 0 : 1;
    } else {
      CHECK_REJECTS("call contiguous()", tensor.reshape(shape));
      ++refused;
    }
  }
  CHECK(viewed > 100);
  CHECK(refused > 100);
}

TEST_CASE("overlaps_itself is exact for any strides") {
  std::mt19937_64 random(12);
  const Tensor storage = iota({1000});
  for (int round = 0; round < 3000; ++round) {
    const Shape shape = checks::random_shape(random);
    Strides strides = shape;
    for (std::int64_t& stride : strides) stride = pick(random, -12, 12);
    const Tensor view = storage.as_strided(shape, strides, 500);
    std::vector<std::byte*> addresses = addresses_of(view);
    std::ranges::sort(addresses);
    INFO(fmt::format("shape {} and strides {}", shape, strides));
    REQUIRE(overlaps_itself(view) == (std::ranges::adjacent_find(addresses) != addresses.end()));
  }
  CHECK(overlaps_itself(iota({1}).expand({std::int64_t{1} << 50})));
  CHECK(!overlaps_itself(iota({1}).expand({5, 0})));
}

TEST_CASE("may_overlap compares extents") {
  const Tensor tensor = iota({4, 4});
  CHECK(!may_overlap(tensor.narrow(0, 0, 2), tensor.narrow(0, 2, 2)));
  CHECK(may_overlap(tensor.narrow(0, 0, 3), tensor.narrow(0, 2, 2)));
  CHECK(may_overlap(tensor.select(1, 0), tensor.select(1, 1)));
  CHECK(may_overlap(tensor.as_strided({4}, {-1}, 6), tensor.select(0, 0)));
  CHECK(!may_overlap(tensor.as_strided({3}, {-1}, 6), tensor.select(0, 0)));
  CHECK(!may_overlap(tensor, tensor.narrow(0, 1, 0)));
}

}  // namespace
}  // namespace tutti
