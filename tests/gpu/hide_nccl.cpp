// A stand-in for a host whose only NCCL is in Python's packages. Preload it.
#include <dlfcn.h>

#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" void* dlopen(const char* path, int flags) {
  const std::string_view name = path == nullptr ? "" : path;
  const bool is_hidden = name.ends_with("libnccl.so.2") && name.find("-packages/") == std::string_view::npos;
  auto* const real = reinterpret_cast<decltype(&dlopen)>(::dlsym(RTLD_NEXT, "dlopen"));
  return real(is_hidden ? "/nowhere/libnccl.so.2" : path, flags);
}
