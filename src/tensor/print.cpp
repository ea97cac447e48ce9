#include <tutti/format.hpp>

#include <cstring>

#include "base/text.hpp"

namespace tutti {
namespace {

constexpr std::int64_t most_printed_in_full = 200;
constexpr std::int64_t printed_at_each_end = 3;

template <class T>
std::string element_text(const void* address) {
  if constexpr (std::is_same_v<T, bool>) {
    return *static_cast<const unsigned char*>(address) != 0 ? "true" : "false";
  } else {
    T value{};
    std::memcpy(&value, address, sizeof value);
    if constexpr (requires { value.imag(); }) {
      return fmt::format("{}{:+}i", value.real(), value.imag());
    } else if constexpr (std::is_enum_v<T>) {
      return fmt::format("{:#04x}", static_cast<unsigned>(value));
    } else {
      return fmt::format("{}", value);
    }
  }
}

void append_elements(std::string& text, const Tensor& tensor, bool elide) {
  if (tensor.ndim() == 0) {
    text += visit_dtype(tensor.dtype(), [&]<class T>(std::type_identity<T>) { return element_text<T>(tensor.data()); });
    return;
  }
  const std::int64_t size = tensor.shape()[0];
  text += '[';
  for (std::int64_t index = 0; index < size; ++index) {
    if (index != 0) text += ", ";
    if (elide && index == printed_at_each_end && size > 2 * printed_at_each_end) {
      text += "..., ";
      index = size - printed_at_each_end;
    }
    append_elements(text, tensor.select(0, index), elide);
  }
  text += ']';
}

}  // namespace

std::string detail::apply_options(std::string_view options, std::string_view text) {
  return fmt::vformat(fmt::format("{{:{}}}", options), fmt::make_format_args(text));
}

std::string detail::apply_options(std::string_view options, float number) {
  return fmt::vformat(fmt::format("{{:{}}}", options), fmt::make_format_args(number));
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", joined(shape)); }

std::string to_string(Device device) {
  if (device.type == DeviceType::cpu) return "cpu";
  return fmt::format("{}:{}", device.type == DeviceType::cuda ? "cuda" : "xpu", device.index);
}

std::string to_string(const Tensor& tensor) {
  if (tensor.device().type != DeviceType::cpu) {
    return fmt::format("tensor(shape={}, dtype={}, device={})", tensor.shape(), tensor.dtype(), tensor.device());
  }
  const bool elide = tensor.numel() > most_printed_in_full;
  std::string text = "tensor(";
  if (tensor.numel() == 0) {
    text += "[]";
  } else {
    append_elements(text, tensor, elide);
  }
  if (elide || (tensor.numel() == 0 && tensor.ndim() > 1)) text += fmt::format(", shape={}", tensor.shape());
  return text + fmt::format(", dtype={})", tensor.dtype());
}

}  // namespace tutti
