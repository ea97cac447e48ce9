#pragma once

#include <string_view>

namespace tutti {

inline constexpr std::string_view native_backend = "native";
inline constexpr std::string_view nccl_backend = "nccl";
inline constexpr std::string_view fake_backend = "fake";
inline constexpr std::string_view default_backends = "cpu:native,cuda:nccl";

/// The most of `BackendInfo::lanes` that are used.
inline constexpr int most_lanes = 3;

}  // namespace tutti
