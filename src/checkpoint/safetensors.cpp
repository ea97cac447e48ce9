#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "tensor/geometry.hpp"

namespace tutti::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The format's own limit.
constexpr std::uint64_t max_header_bytes = 100'000'000;

struct StoredName {
  DType dtype;
  std::string_view name;
};

constexpr auto stored_names = std::to_array<StoredName>({{DType::boolean, "BOOL"},
                                                         {DType::i8, "I8"},
                                                         {DType::u8, "U8"},
                                                         {DType::i16, "I16"},
                                                         {DType::u16, "U16"},
                                                         {DType::i32, "I32"},
                                                         {DType::u32, "U32"},
                                                         {DType::i64, "I64"},
                                                         {DType::u64, "U64"},
                                                         {DType::f16, "F16"},
                                                         {DType::bf16, "BF16"},
                                                         {DType::f32, "F32"},
                                                         {DType::f64, "F64"},
                                                         {DType::complex64, "C64"},
                                                         {DType::f8_e4m3, "F8_E4M3"},
                                                         {DType::f8_e5m2, "F8_E5M2"}});

std::uint64_t bytes_of(const StoredTensor& tensor) {
  return checked_numel(tensor.shape, tensor.dtype) * size_of(tensor.dtype);
}

std::map<std::string, StoredTensor> tensors_in(const nlohmann::json& header, std::uint64_t data_start,
                                               std::uint64_t data_bytes) {
  std::map<std::string, StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
    if (name == "__metadata__") continue;
    const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
    if (end > data_bytes) reject("it is truncated within the tensor '{}'", name);
    const auto sizes = entry.at("shape").get<std::vector<std::int64_t>>();
    const auto* known = std::ranges::find(stored_names, entry.at("dtype").get<std::string>(), &StoredName::name);
    if (known == stored_names.end() || sizes.size() > Shape::max_dims) continue;
    const StoredTensor tensor{.dtype = known->dtype, .shape = sizes, .start = data_start + begin};
    if (begin > end || end - begin != bytes_of(tensor))
      reject("the bytes of the tensor '{}' do not fit its shape", name);
    tensors.emplace(name, tensor);
  }
  return tensors;
}

}  // namespace

std::string_view stored_name_of(DType dtype) noexcept {
  const auto* known = std::ranges::find(stored_names, dtype, &StoredName::dtype);
  return known == stored_names.end() ? "" : known->name;
}

std::string make_header(const std::vector<std::pair<std::string, StoredTensor>>& tensors) {
  nlohmann::json header = nlohmann::json::object();
  std::uint64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::uint64_t begin = std::exchange(end, end + bytes_of(tensor));
    header[name] = {{"dtype", stored_name_of(tensor.dtype)},
                    {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                    {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that the data is aligned.
  if (text.size() > max_header_bytes) raise(errc::exhausted, "one rank has too many tensors for a safetensors file");
  return ByteWriter().text(text).bytes();
}

std::map<std::string, StoredTensor> read_header(FileReader& file) {
  const auto length = ByteReader(file.read(0, sizeof(std::uint64_t))).value<std::uint64_t>();
  if (length > max_header_bytes) raise_damaged(file.path(), "it does not start as a safetensors file does");
  const std::string text = file.read(sizeof length, length);
  try {
    return tensors_in(nlohmann::json::parse(text), sizeof length + length, file.size() - sizeof length - length);
  } catch (const nlohmann::json::exception& error) {
    raise_damaged(file.path(), fmt::format("its header cannot be read: {}", error.what()));
  } catch (const Error& error) {
    raise_damaged(file.path(), error.message());
  }
}

}  // namespace tutti::checkpoint
