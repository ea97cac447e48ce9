#pragma once

#include <tutti/options.hpp>

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "bootstrap/store_location.hpp"
#include "bootstrap/variables.hpp"

namespace tutti::bootstrap {

/// Every pair of ranks has a link, and each rank a connection to the store while it starts.
inline constexpr int max_world_size = 16'384;
/// A fake world has only a table of its ranks.
inline constexpr int max_fake_world_size = 1 << 27;

/// This process's place in a job, and how it is to reach the others.
struct Job {
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;   ///< If the launcher gives one.
  std::string config_fingerprint;  ///< Settings on which every rank must agree.

  std::string launcher;   ///< For people, as in "Open MPI" or "none".
  bool is_local = false;  ///< The job is of one rank, or its launcher says that all are on this host.
  StoreLocation store_location;
  std::string warning;       ///< For people: why this world of one may not be what was meant. Or empty.
  std::string absence_hint;  ///< Why the other ranks may never start, so that rank 0 should not wait long. Or empty.

  bool uses_shared_memory = true;
  bool may_use_io_uring = true;
  std::string interface;  ///< Names with commas between them, of which one has an address. Or empty.
  std::string secret;     ///< Or empty.
};

/// Who gives a rank its place. The test kit gives it in the options, and no launcher's variable then counts.
enum class RankSource : std::uint8_t { launcher, test_kit };

/// Reads and checks every setting but the backend, and leaves `config_fingerprint` empty. It does not touch the
/// network. A fake world, like one of one rank, gets no store_location. For `options.store`, the caller supplies
/// `store_location.open`.
Job find_job(const InitOptions& options, bool is_fake, RankSource rank_source = RankSource::launcher);

}  // namespace tutti::bootstrap
