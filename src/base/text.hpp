#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tutti {

/// `text` without white space at either end.
std::string_view trimmed(std::string_view text) noexcept;

std::string lower_case(std::string_view text);

/// "rank 3", or "ranks 1, 3". A long list is cut short.
std::string name_ranks(std::span<const int> ranks);

}  // namespace tutti
