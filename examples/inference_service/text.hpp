#pragma once

// Numbers and vectors as the protocol and the command lines write them. Parsing throws `std::invalid_argument`.

#include <string>
#include <string_view>

#include "model.hpp"

namespace inference {

/// `name` says in the error what the text was meant to be.
int parse_integer(std::string_view text, std::string_view name, int least, int most);

/// Removes the first word from `text` and returns it. It is empty if there is none.
std::string_view take_word(std::string_view& text);

/// `width` integers, with spaces between them.
Vector parse_vector(std::string_view text);
std::string to_text(const Vector& values);

}  // namespace inference
