#include "team.hpp"

#include <fmt/format.h>

namespace inference {

asio::awaitable<Vector> Team::forward(Job job) const {
  Vector values = job.input;
  for (int layer = 0; layer < layers; ++layer) {
    Terms terms = shard_.terms(layer, values);
    co_await group_.all_reduce(terms, {.key = job.key});  // Other requests run meanwhile.
    values = layer_output(values, terms);
  }
  co_return values;
}

asio::awaitable<std::shared_ptr<Team>> Team::healthy(std::shared_ptr<Team> team) {
  while (true) {
    const std::optional<tutti::Error> cause = team->group_.error();
    if (!cause) co_return team;
    if (cause->code() == tutti::errc::aborted && cause->ranks() == std::vector{0}) co_return nullptr;

    // Nobody is excluded: a timeout may also name ranks that were only waiting, under that key, for the frozen one.
    if (!team->shrinking_) team->shrinking_ = team->group_.shrink();
    const tutti::Group survivors = co_await *team->shrinking_;
    if (survivors.global_rank(0) != 0) co_return nullptr;
    if (!team->successor_) {
      team->successor_ = std::make_shared<Team>(survivors);
      if (survivors.rank() == 0) fmt::print("going on with {} ranks after {}\n", survivors.size(), cause->what());
    }
    team = team->successor_;
  }
}

}  // namespace inference
