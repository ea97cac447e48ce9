#include "group/trace_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/path.hpp"

namespace tutti::detail {

void check_trace_folder(const bootstrap::Setting& setting) {
  namespace fs = std::filesystem;
  if (setting.value.empty()) return;
  fs::path nearest = setting.value;
  std::error_code unknown;
  while (nearest.has_relative_path() && fs::symlink_status(nearest, unknown).type() == fs::file_type::not_found) {
    nearest = nearest.parent_path();
  }
  // Only a trial tells: permissions say yes to root even in /proc.
  std::string path = path_in(nearest.native(), ".tutti-XXXXXX");
  const std::string action = "write traces in " + setting.text();
  const Descriptor trial(::mkostemp(path.data(), O_CLOEXEC), action);
  ::unlink(path.c_str());
}

}  // namespace tutti::detail
