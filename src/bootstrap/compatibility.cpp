#include "bootstrap/compatibility.hpp"

namespace tutti::bootstrap {

ByteWriter describe_settings(const Job& job) {
  return ByteWriter().value(wire_version).value(job.size).text(job.config_fingerprint).flag(job.uses_tls);
}

std::optional<Difference> find_difference(ByteReader& theirs, const Job& job) {
  const auto differ = [](std::string_view name, const auto& their_value, const auto& our_value) {
    return Difference{.theirs = fmt::format("{}{}", name, their_value), .ours = fmt::format("{}{}", name, our_value)};
  };
  if (const int version = theirs.value<int>(); version != wire_version) {
    return differ("wire version ", version, wire_version);
  }
  if (const int size = theirs.value<int>(); size != job.size && size != Job::unknown_size) {
    return differ("WORLD_SIZE=", size, job.size);
  }
  if (const std::string_view rest = theirs.text(); rest != job.config_fingerprint) {
    return differ("", rest, job.config_fingerprint);
  }
  const auto encryption = [](bool uses_tls) { return uses_tls ? "tls" : "none"; };
  if (const bool uses_tls = theirs.flag(); uses_tls != job.uses_tls) {
    return differ("TUTTI_ENCRYPTION=", encryption(uses_tls), encryption(job.uses_tls));
  }
  return std::nullopt;
}

}  // namespace tutti::bootstrap
