#include "backend/plugin/folders.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <ranges>

#include "base/text.hpp"
#include "bootstrap/variables.hpp"

namespace tutti::plugin {
namespace {

namespace fs = std::filesystem;

/// The shared library that this code is in. Empty if it is in the program.
fs::path own_library() {
  Dl_info info{};
  void* map = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&folders), &info, &map, RTLD_DL_LINKMAP);
  return map != nullptr ? static_cast<const link_map*>(map)->l_name : "";
}

}  // namespace

std::vector<std::string> folders() {
  std::vector<std::string> found;
  const std::string path = bootstrap::read_variable("TUTTI_PLUGIN_PATH").value_or("");
  for (const auto entry : std::views::split(std::string_view(path), ':')) {
    if (const std::string_view folder = trimmed({entry.begin(), entry.end()}); !folder.empty())
      found.emplace_back(folder);
  }
  std::error_code unknown;
  const fs::path library = own_library();
  const std::string own = fs::canonical(library.empty() ? "/proc/self/exe" : library, unknown);
  // An installed copy must not trust the build folder, which anyone may have made anew.
  if (own.starts_with(TUTTI_BUILD_ROOT "/")) {
    found.emplace_back(TUTTI_BUILT_PLUGINS);
  } else {
    found.push_back(library.empty() ? TUTTI_INSTALLED_PLUGINS : fs::path(own).parent_path() / "tutti");
  }
  return found;
}

}  // namespace tutti::plugin
