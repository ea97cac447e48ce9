#include "text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace inference {

int parse_integer(std::string_view text, std::string_view name, int least, int most) {
  int value = 0;
  const char* first = text.data();
  const char* end = first + text.size();
  const std::from_chars_result result = std::from_chars(first, end, value);
  if (result.ec == std::errc() && result.ptr == end && value >= least && value <= most) return value;

  std::string shown(text.substr(0, 20));
  std::ranges::replace_if(shown, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  throw std::invalid_argument(fmt::format("{} is '{}', not an integer from {} to {}", name, shown, least, most));
}

std::string_view take_word(std::string_view& text) {
  const auto is_blank = [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n'; };
  const auto* first = std::ranges::find_if_not(text, is_blank);
  const auto* last = std::find_if(first, text.end(), is_blank);
  text = {last, text.end()};
  return {first, last};
}

Vector parse_vector(std::string_view text) {
  Vector values{};
  int count = 0;
  for (std::string_view word = take_word(text); !word.empty(); word = take_word(text), ++count) {
    if (count >= width) continue;
    values[count] = static_cast<std::int16_t>(parse_integer(word, "a value", -max_value, max_value));
  }
  if (count != width) throw std::invalid_argument(fmt::format("the input has {} values, not {}", count, width));
  return values;
}

std::string to_text(const Vector& values) {
  std::string text;
  for (const int value : values) text += std::to_string(value) + ' ';
  text.pop_back();
  return text;
}

}  // namespace inference
