#pragma once

#include <dlfcn.h>

#include <cstdlib>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::cuda {

/// One of NVIDIA's shared libraries. It stays loaded for good, since it may have threads.
class Library {
 public:
  /// Loads the library at the path in `variable`, or else by `name`: where the system looks, then in the Toolkit of the
  /// build.
  Library(const char* variable, const std::string& name) : name_(name) {
    const char* setting = std::getenv(variable);
    const std::string chosen(trimmed(setting == nullptr ? "" : setting));
    if (!chosen.empty()) name_ = chosen;
    handle_ = ::dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    const std::string reason = ::dlerror();
    if (chosen.empty()) handle_ = ::dlopen((TUTTI_CUDA_FOLDER "/" + name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) raise(errc::unsupported, "cannot load {} ({} chooses it): {}", name_, variable, reason);
  }

  /// The function named `symbol`. Null if the library has none.
  template <class Function>
  Function* find(const char* symbol) const noexcept {
    return reinterpret_cast<Function*>(::dlsym(handle_, symbol));
  }

  template <class Function>
  Function* require(const char* symbol) const {
    auto* found = find<Function>(symbol);
    if (found == nullptr) raise(errc::unsupported, "{} is too old, or the wrong library: it has no {}", name_, symbol);
    return found;
  }

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace tutti::cuda

/// Declares a member that has the name and the type of a function in NVIDIA's header, and finds it in `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name that is declared.
#define TUTTI_IMPORT(function) decltype(&::function) function = library.require<decltype(::function)>(#function)
