#include "bootstrap/variables.hpp"

#include <tutti/options.hpp>

#include <cmath>
#include <cstdlib>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::bootstrap {

std::optional<std::string> read_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || trimmed(value).empty()) return std::nullopt;
  return std::string(trimmed(value));
}

int parse_number(std::string_view name, std::string_view text) {
  const std::optional<int> number = parse_integer<int>(text);
  if (!number) reject("{}='{}' is not a whole number that fits in 32 bits", name, text);
  return *number;
}

std::optional<int> read_number(const char* variable) {
  const std::optional<std::string> text = read_variable(variable);
  return text ? std::optional(parse_number(variable, *text)) : std::nullopt;
}

bool read_switch(const char* variable) {
  const std::string text = read_variable(variable).value_or("0");
  const std::string word = lower_case(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  reject("{}='{}' must be 1 or 0", variable, text);
}

std::optional<Duration> read_seconds(const char* variable) {
  const std::optional<std::string> text = read_variable(variable);
  if (!text) return std::nullopt;
  double seconds = 0;
  const char* end = text->data() + text->size();
  if (const auto [stop, error] = std::from_chars(text->data(), end, seconds);
      error != std::errc() || stop != end || std::isnan(seconds)) {
    reject("{}='{}' is not a number of seconds, such as 30 or 0.5", variable, *text);
  }
  return Timeout(std::chrono::duration<double>(seconds)).limit();
}

Setting::Setting(const char* option, std::string_view given, const char* variable)
    : name(trimmed(given).empty() ? variable : option),
      value(trimmed(given).empty() ? read_variable(variable).value_or("") : trimmed(given)) {}

std::string Setting::text() const { return fmt::format("{}='{}'", name, value); }

bool Setting::chooses(std::string_view other, std::string_view usual) const {
  const std::string word = lower_case(value);
  if (!word.empty() && word != usual && word != other) reject("{} must be {} or {}", text(), usual, other);
  return word == other;
}

}  // namespace tutti::bootstrap
