#include <tutti/store_backend.hpp>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "bootstrap/url.hpp"

namespace tutti {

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
