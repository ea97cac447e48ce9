#pragma once

#include <tutti/store_backend.hpp>

#include "bootstrap/url.hpp"

namespace tutti::bootstrap {

struct Job;

/// The store in which the ranks of a job find rank 0.
struct StoreLocation {
  enum class Kind : std::uint8_t {
    none,          ///< A job of one needs none.
    file,          ///< At `path`.
    derived_file,  ///< The same, but Tutti chose the path.
    rank_0,        ///< Rank 0 serves it at `server`.
    agent,         ///< torchrun's agent does.
    custom,        ///< The user's own, which `open` gives.
  };

  Kind kind = Kind::none;
  std::string url{};     ///< For people: where it is.
  std::string reason{};  ///< For people: why there.
  std::string path{};
  HostAndPort server{};
  RendezvousRegistry::Open open{};
  std::string prefix{};  ///< Of this job's keys.
};

/// Where the ranks of `job`, which has several, meet. `url` has passed `check_scheme`. Throws advice if the settings
/// do not say.
StoreLocation find_store_location(const InitUrl& url, const RendezvousRegistry* schemes, const Job& job);

/// Throws unless the scheme is absent, built in or one of `schemes`.
void check_scheme(const InitUrl& url, const RendezvousRegistry* schemes);

/// Sets this job's keys apart from those of others, and of its own earlier attempts, in a store that outlives it.
std::string find_key_prefix(const Job& job);

}  // namespace tutti::bootstrap
