#pragma once

#include "backend/plugin/interface.hpp"

namespace tutti::plugin {

inline constexpr std::string_view mpi_backend = "mpi";
inline constexpr std::string_view ucc_backend = "ucc";

constexpr bool is_plugin(std::string_view name) noexcept { return name == mpi_backend || name == ucc_backend; }

/// Finds and starts a plug-in, which stays loaded for good. Throws `unsupported`, with advice, if it cannot.
BackendInfo load(const std::string& name, const Request& request = {});

}  // namespace tutti::plugin
