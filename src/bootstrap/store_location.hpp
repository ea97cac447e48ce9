#pragma once

#include <tutti/store_backend.hpp>

#include "bootstrap/url.hpp"

namespace tutti::bootstrap {

/// What the choice of a store depends on: a process's place in its job, and who started it.
struct LaunchInfo {
  int rank;
  int size;
  bool is_local;         ///< Every rank is on this host.
  std::string launcher;  ///< The launcher's name, for messages.
};

/// The store in which the ranks of a job find rank 0.
struct StoreLocation {
  enum class Kind : std::uint8_t {
    none,          ///< A job of one rank needs no store.
    file,          ///< A file at the `path` that the user gave.
    derived_file,  ///< A file at a `path` that Tutti chose.
    rank_0,        ///< A TCP store that rank 0 serves at `server`.
    agent,         ///< A TCP store that torchrun's agent serves at `server`.
    custom,        ///< The user's own store, which `open` gives.
  };

  Kind kind = Kind::none;
  std::string url{};     ///< Where the store is, for messages.
  std::string reason{};  ///< Why this store was chosen, for messages.
  std::string path{};
  net::HostAndPort server{};
  RendezvousRegistry::Open open{};
  std::string prefix{};  ///< What starts each of this job's keys.
};

/// Chooses the store for a job of several ranks. `url` must have passed `check_scheme`. Throws advice if the settings
/// name no store.
StoreLocation find_store_location(const InitUrl& url, const RendezvousRegistry* schemes, const LaunchInfo& placement);

/// Throws unless the scheme is absent, built in or one of `schemes`.
void check_scheme(const InitUrl& url, const RendezvousRegistry* schemes);

/// A prefix that sets this job's keys apart from those of others, and of its own earlier attempts, in a store that
/// outlives it.
std::string find_key_prefix(const LaunchInfo& placement);

}  // namespace tutti::bootstrap
