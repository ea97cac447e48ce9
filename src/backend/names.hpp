#pragma once

#include <string_view>

namespace tutti {

inline constexpr std::string_view native_backend = "native";
inline constexpr std::string_view nccl_backend = "nccl";
inline constexpr std::string_view fake_backend = "fake";
inline constexpr std::string_view default_backends = "cpu:native,cuda:nccl";

}  // namespace tutti
