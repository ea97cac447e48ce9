#pragma once

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tutti {

/// `text` without white space at either end.
std::string_view trimmed(std::string_view text) noexcept;

std::string lower_case(std::string_view text);

/// `text` if it has at most `most_bytes`, and otherwise as much of its start as fits before "...".
std::string shortened(std::string_view text, std::size_t most_bytes);

/// The number that all of `text` spells in decimal, if `Integer` can hold it.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text) noexcept {
  Integer number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && stop == text.end() ? std::optional(number) : std::nullopt;
}

/// The items, with commas between them.
template <class Items>
std::string joined(const Items& items) {
  std::string text;
  for (const auto& item : items) text += fmt::format("{}{}", text.empty() ? "" : ", ", item);
  return text;
}

/// "rank 3", or "ranks 1, 3". A long list is cut short.
std::string name_ranks(std::span<const int> ranks);

}  // namespace tutti
