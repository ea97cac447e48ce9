#include <doctest/doctest.h>
#include <tutti/cuda.hpp>
#include <tutti/dlpack.hpp>
#include <tutti/testing.hpp>

#include "interop/producer.hpp"
#include "support/outcome.hpp"

namespace tutti::test {
namespace {

std::vector<int> elements_of(const DLTensor& source) { return borrow_dlpack(source).to_vector<int>(); }

TEST_CASE("an import shares the memory, and deletes it once, with the last view") {
  Producer producer({2, 3});
  Tensor tensor = from_dlpack(&producer.managed);
  CHECK(tensor.data() == producer.memory.data());
  CHECK(tensor.strides() == Strides{3, 1});
  CHECK_FALSE(tensor.is_borrowed());
  Tensor row = tensor.select(0, 1);
  tensor = {};
  row.at<int>(2) = -1;
  CHECK(producer.memory[5] == -1);
  CHECK(producer.deletions == 0);
  row = {};
  CHECK(producer.deletions == 1);

  producer.managed.deleter = nullptr;
  CHECK(from_dlpack(&producer.managed).numel() == 6);
  CHECK(borrow_dlpack(producer.managed.dl_tensor).is_borrowed());
}

TEST_CASE("an import follows strides, the offset and lanes") {
  Producer strided({2, 2}, {-1, 6});
  strided.managed.dl_tensor.byte_offset = 3 * sizeof(int);
  CHECK(elements_of(strided.managed.dl_tensor) == std::vector{3, 9, 2, 8});
  strided.managed.dl_tensor.dtype.lanes = 2;
  CHECK(borrow_dlpack(strided.managed.dl_tensor).shape() == Shape{2, 2, 2});
  CHECK(elements_of(strided.managed.dl_tensor) == std::vector{3, 4, 15, 16, 1, 2, 13, 14});

  Producer dense({2, 3});
  dense.managed.dl_tensor.dtype.lanes = 4;
  CHECK(elements_of(dense.managed.dl_tensor) == dense.memory);
}

TEST_CASE("tensors with no dimensions or no elements go both ways") {
  Producer scalar({});
  scalar.managed.dl_tensor.byte_offset = 7 * sizeof(int);
  CHECK(from_dlpack(to_dlpack(from_dlpack(&scalar.managed))).at<int>() == 7);
  CHECK(scalar.deletions == 1);

  Producer empty({3, 0});
  empty.managed.dl_tensor.data = nullptr;
  CHECK(from_dlpack(to_dlpack(from_dlpack(&empty.managed))).shape() == Shape{3, 0});
  CHECK(empty.deletions == 1);
}

TEST_CASE("a tensor that is refused is named, and deleted once") {
  const auto refusal = [](void (*spoil)(DLTensor&)) {
    Producer producer({2, 3}, {3, 1});
    spoil(producer.managed.dl_tensor);
    std::string outcome = outcome_of([&] { from_dlpack(&producer.managed); });
    CHECK(producer.deletions == 1);
    return outcome;
  };
  CHECK_SAYS(refusal([](DLTensor& t) { t.dtype.bits = 4; }), "unsupported", "type code 0 with 4 bits");
  CHECK_SAYS(refusal([](DLTensor& t) { t.dtype.code = kDLOpaqueHandle; }), "unsupported", "type code 3");
  CHECK_SAYS(refusal([](DLTensor& t) { t.device.device_type = kDLROCM; }), "unsupported", "device type 10");
  CHECK_SAYS(refusal([](DLTensor& t) { t.ndim = 9; }), "unsupported", "ndim=9");
  CHECK_SAYS(refusal([](DLTensor& t) { t.ndim = -1; }), "invalid_argument", "ndim=-1");
  CHECK_SAYS(refusal([](DLTensor& t) { t.dtype.lanes = 0; }), "invalid_argument", "lanes=0");
  CHECK_SAYS(refusal([](DLTensor& t) { t.shape = nullptr; }), "invalid_argument", "shape is null");
  CHECK_SAYS(refusal([](DLTensor& t) { t.shape[0] = -2; }), "invalid_argument", "negative size");
  CHECK_SAYS(refusal([](DLTensor& t) { t.strides[0] = INT64_MAX; }), "invalid_argument", "too large");
  CHECK_SAYS(refusal([](DLTensor& t) { t.strides[0] = INT64_MAX, t.dtype.lanes = 2; }), "invalid_argument",
             "overflows");
  CHECK_SAYS(refusal([](DLTensor& t) { t.data = nullptr, t.byte_offset = 64; }), "invalid_argument", "data is null");
  CHECK_SAYS(refusal([](DLTensor& t) { t.byte_offset = 2; }), "invalid_argument", "not aligned");
  CHECK_SAYS(refusal([](DLTensor& t) { t.byte_offset = UINT64_MAX - 3; }), "invalid_argument", "byte_offset=");
  CHECK_REFUSED(invalid_argument, "source is null", from_dlpack(static_cast<DLManagedTensor*>(nullptr)));
}

TEST_CASE("an export describes the view, and keeps the storage until its deleter runs") {
  Tensor tensor = Tensor::zeros({4, 6}, DType::f32).narrow(1, 2, 3).transpose(0, 1);
  const std::weak_ptr<void> storage = tensor.owner();
  const void* first = tensor.data();
  DLManagedTensor* exported = to_dlpack(std::exchange(tensor, {}));
  const DLTensor& described = exported->dl_tensor;
  CHECK(described.data == first);
  CHECK(described.byte_offset == 0);
  CHECK(described.device.device_type == kDLCPU);
  REQUIRE(described.ndim == 2);
  CHECK(Shape(std::span(described.shape, 2)) == Shape{3, 4});
  CHECK(Strides(std::span(described.strides, 2)) == Strides{1, 6});
  CHECK_FALSE(storage.expired());
  exported->deleter(exported);
  CHECK(storage.expired());
}

TEST_CASE("every dtype has DLPack's code, and comes back as itself") {
  std::string codes;
  for (auto dtype = DType{}; size_of(dtype) != 0; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    DLManagedTensor* exported = to_dlpack(Tensor::zeros({1}, dtype));
    const DLDataType type = exported->dl_tensor.dtype;
    codes += fmt::format("{}={}/{} ", name_of(dtype), type.code, type.bits * type.lanes);
    CHECK(from_dlpack(exported).dtype() == dtype);
  }
  CHECK(codes ==
        "bool=6/8 i8=0/8 u8=1/8 i16=0/16 u16=1/16 i32=0/32 u32=1/32 i64=0/64 u64=1/64 f16=2/16 bf16=4/16 f32=2/32 "
        "f64=2/64 complex64=5/64 complex128=5/128 f8_e4m3=10/8 f8_e5m2=12/8 ");
}

TEST_CASE("only a versioned tensor carries read-only memory") {
  Producer<VersionedTensor> producer({4});
  producer.managed.version = {1, 99};
  CHECK_FALSE(from_dlpack(&producer.managed).is_read_only());
  producer.managed.flags = 1;
  producer.deletions = 0;
  {
    const Tensor tensor = from_dlpack(&producer.managed);
    CHECK_REFUSED(invalid_argument, "read-only", tensor.narrow(0, 1, 2).mutable_data());
    CHECK_REFUSED(invalid_argument, "read-only", to_dlpack(tensor));
    auto* exported = to_dlpack<VersionedTensor>(tensor);
    CHECK(exported->version.major == 1);
    CHECK(exported->flags == 1);
    CHECK(from_dlpack(exported).data() == producer.memory.data());
    CHECK_FALSE(from_dlpack(to_dlpack<VersionedTensor>(tensor.clone())).is_read_only());
    CHECK(producer.deletions == 0);
  }
  CHECK(producer.deletions == 1);

  producer.managed.version = {2, 0};
  CHECK_REFUSED(unsupported, "version 2.0", from_dlpack(&producer.managed));
  CHECK(producer.deletions == 2);
}

asio::awaitable<DLManagedTensor*> sum_over_ranks(tutti::Group world, DLManagedTensor* gradients) {
  const tutti::Tensor tensor = tutti::from_dlpack(gradients);
  co_await world.all_reduce(tensor);
  co_return tutti::to_dlpack(tensor);
}

TEST_CASE("a collective works in the producer's own memory") {
  testing::run(2, [](Group world) -> asio::awaitable<void> {
    Producer producer(std::vector<std::int64_t>(1, 3), std::vector<std::int64_t>(1, 2));
    DLManagedTensor* sum = co_await sum_over_ranks(world, &producer.managed);
    CHECK(std::vector(producer.memory.begin(), producer.memory.begin() + 6) == std::vector{0, 1, 4, 3, 8, 5});
    CHECK(producer.deletions == 0);
    sum->deleter(sum);
    CHECK(producer.deletions == 1);
  });
}

TEST_SUITE("gpu" * doctest::skip()) {
  TEST_CASE("a GPU tensor goes both ways with its device") {
    testing::run(2, [](Group world) -> asio::awaitable<void> {
      const std::vector<int> ones(3, 1);
      const Tensor tensor = co_await cuda::to_device(ones, world.device());
      DLManagedTensor* sum = co_await sum_over_ranks(world, to_dlpack(tensor));
      CHECK(sum->dl_tensor.device.device_type == kDLCUDA);
      CHECK(sum->dl_tensor.device.device_id == world.rank());
      CHECK(from_dlpack(sum).data() == tensor.data());
      const Tensor host = co_await cuda::to_host(tensor);
      CHECK(host.to_vector<int>() == std::vector<int>(3, 2));
    });
  }

  TEST_CASE("the host's memory does not pass for a GPU's") {
    Producer producer({4});
    producer.managed.dl_tensor.device.device_type = kDLCUDA;
    CHECK_REFUSED(invalid_argument, "not in a GPU", from_dlpack(&producer.managed));
    CHECK(producer.deletions == 1);
    producer.managed.dl_tensor.device.device_type = kDLCUDAHost;
    CHECK(from_dlpack(&producer.managed).device() == Device());
  }
}

}  // namespace
}  // namespace tutti::test
