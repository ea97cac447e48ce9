#include <tutti/store_backend.hpp>

#include <algorithm>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "bootstrap/url.hpp"

namespace tutti {

std::int64_t StoreBackend::add(const std::string& /*key*/, std::int64_t /*amount*/, const Deadline& /*patience*/) {
  raise(errc::unsupported, "the store at {} cannot add", describe());
}

void StoreBackend::append(const std::string& /*key*/, const std::string& /*value*/, const Deadline& /*patience*/) {
  raise(errc::unsupported, "the store at {} cannot append", describe());
}

bool StoreBackend::check(std::span<const std::string> keys, const Deadline& patience) {
  return std::ranges::all_of(keys, [&](const std::string& key) { return get(key, patience).has_value(); });
}

std::optional<std::vector<std::string>> StoreBackend::multi_get(std::span<const std::string> keys,
                                                                const Deadline& patience) {
  std::vector<std::string> values;
  for (const std::string& key : keys) {
    std::optional<std::string> value = get(key, patience);
    if (!value) return std::nullopt;
    values.push_back(std::move(*value));
  }
  return values;
}

void RendezvousRegistry::add(std::string_view scheme, Open open) {
  const bool starts_well = !scheme.empty() && scheme.front() >= 'a' && scheme.front() <= 'z';
  if (!starts_well || scheme.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-.") != std::string_view::npos) {
    reject("the rendezvous scheme '{}' must be a lower-case letter, then those, digits or any of \"+-.\"", scheme);
  }
  if (bootstrap::is_built_in_scheme(scheme) || find(scheme) != nullptr) {
    reject("there is already a rendezvous scheme '{}'", scheme);
  }
  if (!open) reject("the rendezvous scheme '{}' has no function to open its store", scheme);
  schemes_.emplace(scheme, std::move(open));
}

const RendezvousRegistry::Open* RendezvousRegistry::find(std::string_view scheme) const {
  const auto found = schemes_.find(lower_case(scheme));
  return found == schemes_.end() ? nullptr : &found->second;
}

}  // namespace tutti
