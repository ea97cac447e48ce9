#include <sys/mman.h>
#include <unistd.h>
#include <tutti/tensor.hpp>

#include <algorithm>
#include <numeric>

#include "unit/checks.hpp"

namespace tutti {
namespace {

using checks::iota;
using Ints = std::vector<int>;

template <class Range>
concept Borrowable = requires(Range&& range) { Tensor::borrow(std::forward<Range>(range)); };
static_assert(Borrowable<Ints&> && Borrowable<const Ints&> && Borrowable<std::span<int>>);
static_assert(!Borrowable<Ints> && !Borrowable<const Ints>, "a temporary would dangle");
static_assert(!std::is_constructible_v<Shape, int, int, int, int, int, int, int, int, int>);
static_assert(!std::is_constructible_v<Shape, double> && std::ranges::contiguous_range<Shape>);

TEST_CASE("a shape comes from integers or a range") {
  const std::size_t n = 3;
  Shape shape{2, n};
  CHECK(shape == Shape(Ints{2, 3}));
  CHECK(shape != Shape{2, 3, 0});
  shape.push_back(4);
  CHECK(shape == Shape{2, 3, 4});
  CHECK(Shape{}.empty());
  CHECK_REJECTS("at most 8 dimensions", Shape(Ints(9, 1)));
}

TEST_CASE("a new tensor describes itself") {
  const Tensor tensor = Tensor::zeros({2, 3}, DType::f64);
  CHECK(tensor.dtype() == DType::f64);
  CHECK(tensor.device() == Device{});
  CHECK(tensor.strides() == Strides{3, 1});
  CHECK(tensor.ndim() == 2);
  CHECK(tensor.size(-1) == 3);
  CHECK(tensor.numel() == 6);
  CHECK(tensor.nbytes() == 48);
  CHECK((tensor.is_contiguous() && !tensor.is_borrowed() && !tensor.is_read_only()));
  CHECK(Tensor::zeros({}, DType::u8).numel() == 1);
  CHECK(Tensor::zeros({1, 0, 2}, DType::u8).numel() == 0);
  CHECK(Tensor().shape() == Shape{0});
  CHECK(!Tensor().is_borrowed());
  CHECK(Tensor().clone().to_vector<float>().empty());
  CHECK_REJECTS("dim 2 is out of range [-2, 1]", tensor.size(2));
  CHECK_REJECTS("no dimensions", iota({}).size(0));
}

TEST_CASE("storage is aligned, and zeros are zero even in reused memory") {
  for (const std::int64_t bytes : {1, 100, 4096, (1 << 20) - 1, 1 << 20, (5 << 20) + 1, 32 << 20}) {
    const Tensor used = Tensor::empty({bytes}, DType::u8);
    std::ranges::fill(Tensor::empty({bytes}, DType::u8).span<std::uint8_t>(), 0xFF);
    const Tensor zeros = Tensor::zeros({bytes}, DType::u8);
    CHECK(reinterpret_cast<std::uintptr_t>(used.data()) % 64 == 0);
    CHECK(reinterpret_cast<std::uintptr_t>(zeros.data()) % 64 == 0);
    CHECK(std::ranges::count(zeros.span<std::uint8_t>(), 0) == bytes);
  }
}

TEST_CASE("over 2^31 zeros take up memory only where they are touched") {
  const std::int64_t rows = (std::int64_t{1} << 21) + 1;
  const Tensor big = Tensor::zeros({rows, 1024}, DType::u8);
  big.at<std::uint8_t>(rows - 1, 1023) = 7;
  CHECK(big.numel() == rows * 1024);
  CHECK(big.reshape({-1}).narrow(0, -2, 2).to_vector<std::uint8_t>() == std::vector<std::uint8_t>{0, 7});

  const std::int64_t page_bytes = ::sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> resident(big.nbytes() / page_bytes);
  REQUIRE(::mincore(big.mutable_data(), resident.size() * page_bytes, resident.data()) == 0);
  CHECK(std::ranges::count_if(resident, [](unsigned char page) { return (page & 1) != 0; }) < std::ssize(resident) / 2);
}

TEST_CASE("impossible tensors are refused") {
  const std::int64_t huge = std::int64_t{1} << 60;
  CHECK_REJECTS("shape [2, -3] has a negative size", Tensor::zeros({2, -3}, DType::f32));
  CHECK_REJECTS("too large", Tensor::empty({huge}, DType::f64));
  CHECK_REJECTS("too large", Tensor::empty({0, huge, huge}, DType::u8));
  CHECK_REJECTS("dtype 99", Tensor::zeros({1}, static_cast<DType>(99)));
  CHECK(checks::message_of(errc::exhausted, [&] { Tensor::empty({huge}, DType::u8); }) ==
        doctest::Contains("1152921504606846976 bytes"));

  std::vector<float> memory(4);
  CHECK_REJECTS("data is null", Tensor::borrow(static_cast<void*>(nullptr), {1}, DType::f32));
  CHECK_REJECTS("not aligned", Tensor::borrow(reinterpret_cast<char*>(memory.data()) + 1, {1}, DType::f32));
  CHECK_REJECTS("strides [1] need", Tensor::borrow(memory.data(), {2, 2}, DType::f32, {1}));
  CHECK_REJECTS("too large", Tensor::borrow(memory.data(), {2, 2}, DType::f32, {huge, -huge}));
  CHECK_REJECTS("too large", Tensor::borrow(memory.data(), {1}, DType::f32, {INT64_MIN}));
  CHECK_REJECTS("does not fit the 4 elements", Tensor::borrow(memory, {3}));
}

TEST_CASE("borrowing shares the caller's memory, and copy_of does not") {
  Ints values{1, 2, 3, 4};
  const Tensor borrowed = Tensor::borrow(values, {2, 2});
  const Tensor copy = Tensor::copy_of(values);
  borrowed.at<int>(1, 0) = 9;
  CHECK(values == Ints{1, 2, 9, 4});
  CHECK(copy.to_vector<int>() == Ints{1, 2, 3, 4});
  CHECK((borrowed.is_borrowed() && borrowed.owner() == nullptr && borrowed.transpose(0, 1).is_borrowed()));
  CHECK((!copy.is_borrowed() && !copy.is_read_only()));
  CHECK(Tensor::borrow(&values[3], {2}, DType::i32, {-2}).to_vector<int>() == Ints{4, 2});
  CHECK(Tensor::borrow(std::string_view("ab")).to_vector<char>() == std::vector{'a', 'b'});
  CHECK(Tensor::borrow(std::span<int>()).reshape({3, 0}).select(0, 2).numel() == 0);
}

TEST_CASE("const memory is read-only through every view") {
  const Ints values{1, 2};
  for (const Tensor& tensor :
       {Tensor::borrow(values), Tensor::borrow(values, {1, 2}).select(0, 0),
        Tensor::borrow(values.data(), {2}, DType::i32), Tensor::borrow(values.data(), {2}, DType::i32, {1})}) {
    CHECK(tensor.span<const int>()[1] == 2);
    CHECK(tensor.at<const int>(0) == 1);
    CHECK(!tensor.clone().is_read_only());
    CHECK_REJECTS("read-only", tensor.span<int>());
    CHECK_REJECTS("read-only", tensor.at<int>(0));
    CHECK_REJECTS("read-only", tensor.mutable_data());
    CHECK_REJECTS("read-only", tensor.copy_from(iota({2})));
  }
}

TEST_CASE("the last view releases an adopted owner") {
  auto owner = std::make_shared<Ints>(6, 5);
  const std::weak_ptr<Ints> watch = owner;
  int* data = owner->data();
  Tensor column = Tensor::adopt(std::move(owner), data, {2, 3}, DType::i32).select(1, 2);
  CHECK(!column.is_borrowed());
  CHECK(column.to_vector<int>() == Ints{5, 5});
  CHECK(!watch.expired());
  column = Tensor();
  CHECK(watch.expired());
}

TEST_CASE("element access is checked") {
  const Tensor tensor = iota({2, 3});
  CHECK(tensor.at<int>(1, std::size_t{2}) == 5);
  CHECK(tensor.select(0, 1).select(0, 1).at<int>() == 4);
  CHECK_REJECTS("dtype is i32, not f32", tensor.span<float>());
  CHECK_REJECTS("dtype is i32, not u32", tensor.to_vector<unsigned>());
  CHECK_REJECTS("call contiguous()", tensor.transpose(0, 1).span<int>());
  CHECK_REJECTS("indices [2, 0] are outside shape [2, 3]", tensor.at<int>(2, 0));
  CHECK_REJECTS("indices [0, -1]", tensor.at<int>(0, -1));
  CHECK_REJECTS("indices [0] need", tensor.at<int>(0));
  const std::vector<std::uint8_t> bytes{0, 2};
  CHECK(Tensor::borrow(bytes.data(), {2}, DType::boolean).to_vector<bool>() == std::vector{false, true});
}

TEST_CASE("contiguous copies only when it must") {
  const Tensor tensor = iota({2, 3});
  CHECK(tensor.contiguous().data() == tensor.data());
  CHECK(tensor.clone().data() != tensor.data());
  CHECK(tensor.transpose(0, 1).contiguous().span<int>()[1] == 3);
}

TEST_CASE("copy_from moves elements between any two layouts") {
  std::mt19937_64 random(10);
  for (int round = 0; round < 300; ++round) {
    const Shape shape = round % 50 == 0 ? Shape{37, 61} : checks::random_shape(random);
    const Tensor from = checks::random_view(random, shape, DType::i32);
    const Tensor to = checks::random_view(random, shape, DType::i32);
    int next = 0;
    for (std::byte* address : checks::addresses_of(from)) *reinterpret_cast<int*>(address) = ++next;
    to.copy_from(from);
    Ints found, expected(next);
    for (std::byte* address : checks::addresses_of(to)) found.push_back(*reinterpret_cast<int*>(address));
    std::iota(expected.begin(), expected.end(), 1);
    REQUIRE(found == expected);
  }
}

TEST_CASE("copy_from reads an overlapping source as it was") {
  const Tensor line = iota({5});
  line.narrow(0, 1, 4).copy_from(line.narrow(0, 0, 4));
  CHECK(line.to_vector<int>() == Ints{0, 0, 1, 2, 3});
  const Tensor square = iota({3, 3});
  square.copy_from(square.transpose(0, 1));
  CHECK(square.to_vector<int>() == Ints{0, 3, 6, 1, 4, 7, 2, 5, 8});

  CHECK_REJECTS("source has shape [3, 3], not [5]", line.copy_from(square));
  CHECK_REJECTS("source has dtype f32, not i32", line.copy_from(Tensor::zeros({5}, DType::f32)));
  CHECK_REJECTS("overlaps itself", iota({1}).expand({5}).copy_from(line));
}

}  // namespace
}  // namespace tutti
