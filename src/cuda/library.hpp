#pragma once

#include <dlfcn.h>

#include <string>

#include "base/raise.hpp"

namespace tutti::cuda {

/// One of NVIDIA's shared libraries. It stays loaded for good, since it may have threads.
class Library {
 public:
  /// Loads the library at the path in `variable`, or else by `name`: where the system looks, in the Toolkit of the
  /// build, and then in Python's packages.
  Library(const char* variable, const std::string& name);

  /// The function named `symbol`. Throws if the library has none.
  template <class Function>
  Function* require(const char* symbol) const {
    auto* found = reinterpret_cast<Function*>(::dlsym(handle_, symbol));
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
