#include "cuda/library.hpp"

#include <glob.h>

#include <cstdlib>
#include <ranges>
#include <vector>

#include "base/text.hpp"

namespace tutti::cuda {
namespace {

/// The absolute paths in a variable that lists them with colons.
std::vector<std::string> folders_in(const char* variable) {
  std::vector<std::string> folders;
  const char* value = ::secure_getenv(variable);
  for (const auto part : std::views::split(std::string_view(value == nullptr ? "" : value), ':')) {
    if (!part.empty() && part.front() == '/') folders.emplace_back(part.begin(), part.end());
  }
  return folders;
}

/// Adds the paths that `pattern` matches within `folder`, whose own name is taken literally.
void add_matches(std::string_view folder, const std::string& pattern, std::vector<std::string>& paths) {
  std::string literal;
  for (const char letter : folder) literal += letter == '/' ? "/" : std::string{'\\', letter};
  glob_t found{};
  if (::glob((literal + pattern).c_str(), 0, nullptr, &found) == 0) {
    paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
}

/// Where NVIDIA's wheels, which come with PyTorch, have put the library `name` in the user's Python environments.
std::vector<std::string> copies_in_wheels(const std::string& name) {
  const std::string in_packages = "/nvidia/*/lib/" + name;
  const std::string in_prefix = "/lib/python3*/*-packages" + in_packages;
  const std::initializer_list<std::pair<const char*, std::string>> places{{"PYTHONPATH", in_packages},
                                                                          {"VIRTUAL_ENV", in_prefix},
                                                                          {"CONDA_PREFIX", in_prefix},
                                                                          {"PATH", "/.." + in_prefix},
                                                                          {"HOME", "/.local" + in_prefix}};
  std::vector<std::string> paths;
  for (const auto& [variable, pattern] : places) {
    for (const std::string& folder : folders_in(variable)) add_matches(folder, pattern, paths);
  }
  return paths;
}

void* load(const std::string& path) noexcept { return ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

}  // namespace

Library::Library(const char* variable, const std::string& name) {
  const char* setting = std::getenv(variable);
  const std::string chosen(trimmed(setting == nullptr ? "" : setting));
  name_ = chosen.empty() ? name : chosen;
  handle_ = load(name_);
  if (handle_ != nullptr) return;
  const std::string reason = ::dlerror();
  if (chosen.empty()) {
    handle_ = load(TUTTI_CUDA_FOLDER "/" + name);
    if (handle_ != nullptr) return;
    for (const std::string& path : copies_in_wheels(name)) {
      handle_ = load(path);
      if (handle_ != nullptr) return;
    }
  }
  raise(errc::unsupported, "cannot load {} ({} chooses it): {}", name_, variable, reason);
}

}  // namespace tutti::cuda
