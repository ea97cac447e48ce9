#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"

namespace tutti::bootstrap {

/// The variable's value without surrounding white space. Empty counts as unset.
std::optional<std::string> read_variable(const char* name);

/// Parses `text` as a whole number, or throws an error that has `name`.
int parse_number(std::string_view name, std::string_view text);

std::optional<int> read_number(const char* variable);

/// Whether a variable says 1, true, yes or on, in either case. Throws unless it says that or the opposite, or is unset.
bool read_switch(const char* variable);

/// A variable's number of seconds, which may have a fraction. One too long to count means for ever.
std::optional<Duration> read_seconds(const char* variable);

/// A value as the user gave it, in an option or else in a variable.
struct Setting {
  Setting(const char* option, std::string_view given, const char* variable);
  explicit Setting(const char* variable) : Setting("", "", variable) {}

  /// The setting for messages, as in "TUTTI_INIT='env://'".
  [[nodiscard]] std::string text() const;
  /// Whether the value is `other`, in either case. Throws unless it is that, `usual` or empty.
  [[nodiscard]] bool chooses(std::string_view other, std::string_view usual = "auto") const;

  const char* name;
  std::string value;  ///< The value, trimmed. Empty if neither the option nor the variable is set.
};

}  // namespace tutti::bootstrap
