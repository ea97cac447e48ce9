#pragma once

#include <tutti/options.hpp>

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "bootstrap/store_location.hpp"
#include "bootstrap/variables.hpp"

namespace tutti::bootstrap {

/// The most ranks in a real world, where each rank connects to the store and to rank 0.
inline constexpr int max_world_size = 16'384;
/// The most ranks in a fake world, which has only a table of them.
inline constexpr int max_fake_world_size = 1 << 27;

/// How a rank tells that its peers are still there.
struct Liveness {
  static constexpr Duration shortest_interval = std::chrono::milliseconds(10);

  Duration heartbeat_interval = std::chrono::seconds(1);  ///< At most a quarter of `silence_timeout`.
  Duration silence_timeout = Duration::max();
};

/// This process's place in a job, and how it is to reach the others.
struct Job {
  // What a process has in an elastic job if it was given no rank, or no size.
  static constexpr int no_rank = -1;
  static constexpr int unknown_size = 0;

  /// Whether the process has no part in start-up, and can only join a job that is running.
  [[nodiscard]] bool only_joins() const noexcept { return rank < 0 || rank >= size; }

  int rank = 0;
  int size = 1;
  bool is_elastic = false;
  std::optional<int> local_rank;   ///< The rank within this host, if the launcher gives one.
  std::string config_fingerprint;  ///< Settings on which every rank must agree.

  std::string launcher;   ///< The launcher's name for messages, as in "Open MPI" or "none".
  bool is_local = false;  ///< The job is of one rank, or its launcher says that all are on this host.
  StoreLocation store_location;
  std::string warning;       ///< Why this world of one may not be what was meant, or empty.
  std::string absence_hint;  ///< Why the other ranks may never start, or empty. Rank 0 then waits only briefly.

  bool uses_shared_memory = true;
  bool may_use_io_uring = true;
  std::string interface;  ///< Comma-separated interfaces, of which one has an address, or empty.
  std::string secret;     ///< What the ranks prove to each other, or empty.
  bool uses_tls = false;
  Liveness liveness;
};

/// Who gives a rank its place. The last two give it in the options, and no launcher's variable then counts. A
/// backend's ranks also meet with no store.
enum class RankSource : std::uint8_t { launcher, test_kit, backend };

/// Reads and checks every setting but the backend, and leaves `config_fingerprint` empty. It does not touch the
/// network. A fake world gets no store, and nor does one of one rank that nobody can join. For `options.store`, the
/// caller supplies `store_location.open`.
Job find_job(const InitOptions& options, bool is_fake, RankSource rank_source = RankSource::launcher);

}  // namespace tutti::bootstrap
