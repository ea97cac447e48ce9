#pragma once

#include "store/backends/table.hpp"

namespace tutti::stores {

/// A journal is a series of requests that set, append to or delete a key. This applies the whole ones to `table`, and
/// returns their length. Throws `Error` at junk.
std::size_t replay(std::string_view journal, Table& table);

}  // namespace tutti::stores
