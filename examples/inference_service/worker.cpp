#include "worker.hpp"

#include "tasks.hpp"
#include "team.hpp"

namespace inference {
namespace {

asio::awaitable<void> take_part(std::shared_ptr<Team> team, Job job) {
  // Rank 0 keeps the requests' deadlines, and its timeout ends the scope here too.
  const tutti::Group scope = team->open(job, team->group().timeout());
  try {
    co_await team->forward(scope, std::vector<Row>(job.rows));
  } catch (const std::exception&) {
    // The scope has failed on rank 0 too, which decides what becomes of its requests.
  }
}

}  // namespace

asio::awaitable<void> work(tutti::Group world) {
  Tasks batches(world.executor());
  auto team = std::make_shared<Team>(world);
  while (team) {
    try {
      Job job;
      co_await team->group().broadcast(job.bytes(), /*root=*/0, {.timeout = tutti::forever});
      if (job.rows > 0) {
        batches.spawn(take_part(team, job));
      } else {
        co_await team->has_grown();
      }
    } catch (const tutti::Error&) {
      if (!team->group().error()) throw;
    }
    team = co_await Team::healthy(team);
  }
  co_await batches.join();
}

}  // namespace inference
