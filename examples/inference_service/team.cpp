#include "team.hpp"

#include <fmt/format.h>

namespace inference {

asio::awaitable<std::vector<Vector>> Team::forward(tutti::Group scope, std::vector<Row> rows) const {
  try {
    co_await scope.broadcast(std::as_writable_bytes(std::span(rows)), /*root=*/0);
    std::vector<Vector> values;
    values.reserve(rows.size());
    for (const Row& row : rows) {
      if (row.fault.strikes(scope)) co_await inject(row.fault, scope);
      values.push_back(row.input);
    }
    for (int layer = 0; layer < layers; ++layer) {
      Terms terms = shard_.terms(layer, values);
      co_await scope.all_reduce(terms);  // Other batches run meanwhile.
      finish_layer(values, terms);
    }
    co_return values;
  } catch (const std::exception& error) {
    scope.abort(error.what());  // Dropping the scope would fail it too, but would not tell the others why.
    throw;
  }
}

asio::awaitable<std::shared_ptr<Team>> Team::healthy(std::shared_ptr<Team> team) {
  while (true) {
    const std::optional<tutti::Error> cause = team->group_.error();
    if (!cause) co_return team;
    if (cause->code() == tutti::errc::aborted && cause->ranks() == std::vector{0}) co_return nullptr;

    // Nobody is excluded: a timeout may also name ranks that were only waiting for the frozen one.
    if (!team->shrinking_) team->shrinking_ = team->group_.shrink({.with_subgroups = true});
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
