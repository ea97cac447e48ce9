#include "bootstrap/system_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace tutti::bootstrap {

std::string read_system_file(const std::string& path) {
  const std::string action = "read " + path;
  std::array<char, 4096> text{};
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : -1;
  if (size < 0 && is_shortage(errno)) raise_errno(action);
  return std::string(trimmed({text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))}));
}

}  // namespace tutti::bootstrap
