#include <tutti/dtype.hpp>
#include <tutti/reduction.hpp>

#include <array>

#include "base/raise.hpp"

namespace tutti {
namespace {

constexpr auto dtype_names =
    std::to_array<std::string_view>({"bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32",
                                     "f64", "complex64", "complex128", "f8_e4m3", "f8_e5m2"});
static_assert(dtype_names.size() == static_cast<std::size_t>(DType::f8_e5m2) + 1);

constexpr auto op_names = std::to_array<std::string_view>(
    {"sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum", "custom"});
static_assert(op_names.size() == static_cast<std::size_t>(ReduceOp::custom) + 1);

}  // namespace

std::string_view name_of(DType dtype) noexcept {
  const auto index = static_cast<std::size_t>(dtype);
  return index < dtype_names.size() ? dtype_names[index] : "unknown";
}

std::string_view name_of(ReduceOp op) noexcept {
  const auto index = static_cast<std::size_t>(op);
  return index < op_names.size() ? op_names[index] : "unknown";
}

std::optional<DType> parse_dtype(std::string_view name) noexcept {
  for (std::size_t index = 0; index < dtype_names.size(); ++index) {
    if (dtype_names[index] == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

void detail::reject_dtype(DType dtype) { reject("dtype {} is not a DType", static_cast<int>(dtype)); }

}  // namespace tutti
