#include <tutti/version.hpp>

#define TUTTI_QUOTE(word) #word
#define TUTTI_DOTTED(major, minor, patch) TUTTI_QUOTE(major) "." TUTTI_QUOTE(minor) "." TUTTI_QUOTE(patch)

namespace tutti {

std::string_view version() noexcept {
  return TUTTI_DOTTED(TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR, TUTTI_VERSION_PATCH);
}

}  // namespace tutti
