#include <tutti/flat_tensors.hpp>

#include <algorithm>
#include <cstring>

#include "tensor/geometry.hpp"
#include "unit/checks.hpp"

namespace tutti {
namespace {

using checks::iota;
using checks::pick;
using Ints = std::vector<int>;

Ints values_of(const FlatTensors& flat) {
  Ints values(flat.count());
  flat.read(0, flat.count(), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

FlatTensors join(const std::vector<Tensor>& tensors) {
  FlatTensors flat;
  for (const Tensor& tensor : tensors) flat.append(tensor);
  return flat;
}

/// Checks `write`, `read` and `dense` on one range. `addresses` are those of the elements, which lie in `arena`.
void check_range(std::mt19937_64& random, const FlatTensors& flat, const std::vector<std::byte*>& addresses,
                 std::size_t element_bytes, std::span<std::byte> arena) {
  const std::int64_t first = pick(random, 0, flat.count());
  const std::int64_t count =
      pick(random, 0, std::min<std::int64_t>(flat.count() - first, random() % 2 == 0 ? 4 : 1000));
  std::vector<std::byte> packed(count * element_bytes);
  for (std::byte& byte : packed) byte = static_cast<std::byte>(random());
  std::vector<std::byte> expected(arena.begin(), arena.end());
  bool unbroken = true;
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(&expected[addresses[first + i] - arena.data()], &packed[i * element_bytes], element_bytes);
    unbroken = unbroken && addresses[first + i] == addresses[first] + (i * element_bytes);
  }

  flat.write(first, count, packed.data());
  REQUIRE(std::memcmp(arena.data(), expected.data(), arena.size()) == 0);
  std::vector<std::byte> read_back(packed.size());
  flat.read(first, count, read_back.data());
  REQUIRE((read_back == packed));
  if (count != 0) REQUIRE((flat.dense(first, count) == (unbroken ? addresses[first] : nullptr)));
}

TEST_CASE("any range of any views packs and unpacks, and leaves the gaps alone") {
  std::mt19937_64 random(13);
  for (int round = 0; round < 400; ++round) {
    const DType dtype = std::array{DType::u8, DType::f16, DType::f32, DType::i64, DType::complex128}[round % 5];
    std::vector<Tensor> models;
    std::int64_t needed = 1;
    for (auto left = pick(random, 1, 4); left > 0; --left) {
      models.push_back(checks::random_view(random, checks::random_shape(random), dtype));
      const OffsetRange offsets = checked_offsets(models.back().shape(), models.back().strides(), dtype);
      needed += offsets.highest - offsets.lowest + 2;
    }

    // The views lie in one arena, some touching, so that a range can be dense across two of them.
    const Tensor arena = Tensor::zeros({needed}, dtype);
    FlatTensors flat;
    std::vector<std::byte*> addresses;
    std::int64_t used = 0;
    for (const Tensor& model : models) {
      const OffsetRange offsets = checked_offsets(model.shape(), model.strides(), dtype);
      const Tensor view = arena.as_strided(model.shape(), model.strides(), used - offsets.lowest);
      used += offsets.highest - offsets.lowest + pick(random, 1, 2);
      flat.append(view);
      flat.append(arena.narrow(0, 0, 0));
      std::ranges::copy(checks::addresses_of(view), std::back_inserter(addresses));
    }
    REQUIRE(flat.count() == std::ssize(addresses));
    const std::span bytes(static_cast<std::byte*>(arena.mutable_data()), arena.nbytes());
    for (int range = 0; range < 10; ++range) check_range(random, flat, addresses, size_of(dtype), bytes);
  }
}

TEST_CASE("no elements is a valid FlatTensors") {
  const FlatTensors none;
  none.read(0, 0, nullptr);
  none.write(0, 0, nullptr);
  CHECK(none.count() == 0);
  CHECK(none.clone().count() == 0);
  CHECK(!none.is_borrowed());
  CHECK(!none.may_overlap(none));
}

TEST_CASE("appending changes no earlier copy") {
  FlatTensors flat(iota({2, 2}).transpose(0, 1));
  const FlatTensors before = flat;
  flat.append(iota({1}));
  flat.append(flat);
  flat.append(before);
  CHECK(values_of(before) == Ints{0, 2, 1, 3});
  CHECK(values_of(flat) == Ints{0, 2, 1, 3, 0, 0, 2, 1, 3, 0, 0, 2, 1, 3});
  CHECK_REJECTS("cannot append f32 elements to i32", flat.append(Tensor::zeros({1}, DType::f32)));

  const FlatTensors moved = std::move(flat);
  CHECK(moved.count() == 14);
  CHECK(flat.count() == 0);  // NOLINT(bugprone-use-after-move): the class promises this.
}

TEST_CASE("a FlatTensors keeps every owner alive, even of tensors that touch") {
  Ints memory{1, 2, 3, 4, 5, 6};
  std::vector<std::weak_ptr<int>> watches;
  const auto owned = [&](int first, int stride) {
    const auto owner = std::make_shared<int>();
    watches.push_back(owner);
    return Tensor::adopt(owner, &memory[first], {2}, DType::i32, {stride});
  };
  FlatTensors flat = join({owned(0, 1), owned(2, 1), owned(5, -1)});
  CHECK(values_of(flat) == Ints{1, 2, 3, 4, 6, 5});
  CHECK(std::ranges::none_of(watches, &std::weak_ptr<int>::expired));
  flat = FlatTensors();
  CHECK(std::ranges::all_of(watches, &std::weak_ptr<int>::expired));
}

TEST_CASE("a FlatTensors is borrowed if an element is, and its clone is not") {
  Ints memory{7, 8};
  const Tensor borrowed = Tensor::borrow(memory);
  CHECK(!join({borrowed.narrow(0, 0, 0), iota({2})}).is_borrowed());
  const FlatTensors flat = join({iota({2}), borrowed, iota({1})});
  const FlatTensors clone = flat.clone();
  memory[0] = 0;
  CHECK(flat.is_borrowed());
  CHECK(!clone.is_borrowed());
  CHECK((clone.dense(0, 5) != nullptr));
  CHECK(values_of(clone) == Ints{0, 1, 7, 8, 0});
}

TEST_CASE("two FlatTensors overlap if any of their pieces do") {
  std::mt19937_64 random(14);
  const Tensor arena = iota({60});
  for (int round = 0; round < 2000; ++round) {
    std::array<FlatTensors, 2> flats;
    std::array<std::uint64_t, 2> covered{};
    for (int side = 0; side < 2; ++side) {
      for (auto left = pick(random, 0, 4); left > 0; --left) {
        const std::int64_t length = pick(random, 0, 9);
        const std::int64_t start = pick(random, 0, 50);
        flats[side].append(arena.narrow(0, start, length));
        covered[side] |= ((std::uint64_t{1} << length) - 1) << start;
      }
    }
    REQUIRE(flats[0].may_overlap(flats[1]) == ((covered[0] & covered[1]) != 0));
  }
  CHECK(FlatTensors(arena.as_strided({2}, {-10}, 10)).may_overlap(FlatTensors(arena.narrow(0, 0, 1))));
}

TEST_CASE("a FlatTensors takes a hundred thousand pieces") {
  const int count = 100000;
  const Tensor arena = iota({count, 2});
  std::array<FlatTensors, 2> columns;
  for (int row = count - 1; row >= 0; --row) {
    for (int column = 0; column < 2; ++column) columns[column].append(arena.select(0, row).select(0, column));
  }
  CHECK(!columns[0].may_overlap(columns[1]));
  CHECK(*reinterpret_cast<int*>(columns[1].dense(count - 4, 1)) == 7);
}

}  // namespace
}  // namespace tutti
