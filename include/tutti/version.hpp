#pragma once

#include <tutti/export.hpp>

#include <string_view>

// NOLINTBEGIN(modernize-macro-to-enum): they are for `#if`.

/// The version of these headers. The shared library is compatible while its soname stays the same.
#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 1
#define TUTTI_VERSION_PATCH 0

/// The version as one number, for comparing: 1.2.3 is 10203.
#define TUTTI_VERSION ((TUTTI_VERSION_MAJOR * 10000) + (TUTTI_VERSION_MINOR * 100) + TUTTI_VERSION_PATCH)

// NOLINTEND(modernize-macro-to-enum)

namespace tutti {

/// The version of the library which the program is running with, as in "1.2.3".
TUTTI_API std::string_view version() noexcept;

}  // namespace tutti
