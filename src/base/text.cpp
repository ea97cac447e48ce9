#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace tutti {

std::string_view trimmed(std::string_view text) noexcept {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lowered;
}

std::string shortened(std::string_view text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return std::string(text);
  constexpr std::string_view dots = "...";
  std::size_t kept = most_bytes - dots.size();
  while (kept > 0 && (text[kept] & 0xC0) == 0x80) --kept;  // No character of UTF-8 is cut in two.
  return std::string(text.substr(0, kept)).append(dots);
}

std::string name_ranks(std::span<const int> ranks) {
  const std::size_t shown = std::min<std::size_t>(ranks.size(), 32);
  std::string text = fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", joined(ranks.first(shown)));
  if (shown < ranks.size()) text += fmt::format(" and {} more", ranks.size() - shown);
  return text;
}

}  // namespace tutti
