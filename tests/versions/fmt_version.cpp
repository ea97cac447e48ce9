// Says which fmt it was compiled with. As in older programs, <fmt/core.h> is all of fmt that it asks for.
#include <fmt/core.h>
#include <tutti/tutti.hpp>

int main() {
  fmt::print("{}\n", fmt::format("fmt {}.{}.{}", FMT_VERSION / 10000, FMT_VERSION / 100 % 100, FMT_VERSION % 100));
}
