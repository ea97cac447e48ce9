#include <tutti/store_backend.hpp>

#include <algorithm>

#include "base/raise.hpp"

namespace tutti {

std::int64_t StoreBackend::add(const std::string& /*key*/, std::int64_t /*amount*/, const Deadline& /*limit*/) {
  raise(errc::unsupported, "the store at {} cannot add", describe());
}

void StoreBackend::append(const std::string& /*key*/, const std::string& /*value*/, const Deadline& /*limit*/) {
  raise(errc::unsupported, "the store at {} cannot append", describe());
}

bool StoreBackend::check(std::span<const std::string> keys, const Deadline& limit) {
  return std::ranges::all_of(keys, [&](const std::string& key) { return get(key, limit).has_value(); });
}

std::optional<std::vector<std::string>> StoreBackend::multi_get(std::span<const std::string> keys,
                                                                const Deadline& limit) {
  std::vector<std::string> values;
  for (const std::string& key : keys) {
    std::optional<std::string> value = get(key, limit);
    if (!value) return std::nullopt;
    values.push_back(std::move(*value));
  }
  return values;
}

}  // namespace tutti
