#pragma once

namespace tutti {

/// Where in the program a call is made, for errors and the flight recorder. Options fill it in by themselves; a
/// wrapper can pass on its own caller's. `file` must last as long as the world, as a string literal does.
struct CallSite {
  constexpr CallSite(const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE()) noexcept
      : file(file_name), line(line_number) {}

  const char* file;
  int line;
};

}  // namespace tutti
