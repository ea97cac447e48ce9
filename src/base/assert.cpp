#include "base/assert.hpp"

#include <cstdio>
#include <cstdlib>

namespace tutti {

#ifdef TUTTI_ASSERTIONS
bool assertions_are_on = true;
#else
bool assertions_are_on = false;
#endif

void fail_assertion(const char* condition, std::source_location place) noexcept {
  std::fprintf(stderr, "tutti: %s:%u: assertion failed: %s\n", place.file_name(), place.line(), condition);
  std::abort();
}

}  // namespace tutti
