#pragma once

#include "control/connect.hpp"
#include "elastic/lobby.hpp"

namespace tutti::elastic {

/// A world that has been connected, and this process's part in it.
struct Entry {
  control::Connections connections;
  int rank = 0;
  int size = 1;
  int place = 0;                   ///< See `Plan::places`.
  std::vector<int> local_ranks{};  ///< As in `Invitation`. Empty in a job's first world.
  std::shared_ptr<Lobby> lobby{};  ///< Null unless processes can join.
};

/// Takes part in the start-up of a world that nobody can join later.
Entry start_with_others(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit,
                        bootstrap::Rendezvous rendezvous = {});

/// Blocks until this process has a world. In an elastic job that is running already, it waits to be admitted, and
/// otherwise it takes part in start-up.
Entry enter_job(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit);

/// Takes part in the start-up of a grown world. The result has no lobby.
Entry enter_grown_world(bootstrap::Job job, const Invitation& invitation, bootstrap::Rendezvous rendezvous,
                        const Doorbell& doorbell, const Deadline& limit);

}  // namespace tutti::elastic
