#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace tutti::test {

/// Ends the run, so that libFuzzer saves the input.
inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "untrue: %s\n", property);
  std::abort();
}

/// A fuzzer's bytes, read as choices and as data. Past their end, they give zeros and nothing.
class Input {
 public:
  explicit Input(std::string_view bytes) noexcept : rest_(bytes) {}

  [[nodiscard]] bool is_spent() const noexcept { return rest_.empty(); }

  std::string_view take(std::size_t bytes) noexcept {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::size_t byte() noexcept { return is_spent() ? 0 : static_cast<std::uint8_t>(take(1).front()); }

 private:
  std::string_view rest_;
};

/// Each target defines it.
void fuzz(std::string_view bytes);

}  // namespace tutti::test

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): a target has one source file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tutti::test::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
