#pragma once

#include <string>
#include <string_view>

namespace tutti {

/// The path of `name` in `folder`. It stands in for the `/` of `std::filesystem`, which in libstdc++ 12 crashes if an
/// allocation fails.
inline std::string path_in(std::string_view folder, std::string_view name) {
  std::string path(folder);
  if (!path.empty() && !path.ends_with('/')) path += '/';
  return path.append(name);
}

}  // namespace tutti
