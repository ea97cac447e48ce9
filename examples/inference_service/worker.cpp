#include "worker.hpp"

#include "spawn.hpp"
#include "team.hpp"

namespace inference {
namespace {

asio::awaitable<void> take_part(std::shared_ptr<Team> team, Job job) {
  try {
    co_await team->forward(job);
  } catch (const tutti::Error&) {
    // The whole group has failed, so `work` hears of it too. Rank 0 sends the job again.
  }
}

}  // namespace

asio::awaitable<void> work(tutti::Group world) {
  auto team = std::make_shared<Team>(world);
  while (team) {
    try {
      Job job;
      co_await team->group().broadcast(job.bytes(), /*root=*/0, {.timeout = tutti::forever});
      spawn(world.executor(), take_part(team, job));
    } catch (const tutti::Error&) {
      if (!team->group().error()) throw;
    }
    team = co_await Team::healthy(team);
  }
}

}  // namespace inference
