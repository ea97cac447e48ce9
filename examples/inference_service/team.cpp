#include "team.hpp"

#include <fmt/format.h>

namespace inference {

Team::Team(tutti::Group group) : group_(std::move(group)), shard_(group_.rank(), group_.size()) {
  if (!group_.can_grow()) return;
  // A joiner takes the lowest free place, so the first to come after rank 0 has died leads the service.
  const tutti::Timeout patience = has_leader() ? tutti::forever : tutti::Timeout();
  growing_ = group_.grow({.min_size = group_.size() + 1, .replace_dead = true, .timeout = patience});
}

asio::awaitable<bool> Team::has_grown() {
  if (!growing_) co_return false;
  try {
    const tutti::Group grown = co_await *growing_;
    if (!successor_) successor_ = std::make_shared<Team>(grown);
    co_return true;
  } catch (const tutti::Error&) {
    co_return false;
  }
}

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
  for (;; team = team->successor_) {
    if (team->successor_) continue;
    if (!team->has_leader()) {
      const bool has_new_leader = co_await team->has_grown();
      if (has_new_leader) continue;
    }
    const std::optional<tutti::Error> cause = team->group_.error();
    if (!cause) co_return team->has_leader() ? team : nullptr;
    if (cause->code() == tutti::errc::aborted && cause->ranks() == std::vector{0}) co_return nullptr;
    const bool had_grown = co_await team->has_grown();
    if (had_grown) continue;

    // Nobody is excluded: a timeout may also name ranks that were only waiting for the frozen one.
    if (!team->shrinking_) team->shrinking_ = team->group_.shrink({.with_subgroups = true});
    const tutti::Group survivors = co_await *team->shrinking_;
    if (team->successor_) continue;
    team->successor_ = std::make_shared<Team>(survivors);
    if (survivors.global_rank(survivors.rank()) == 0) {
      fmt::print("going on with {} ranks after {}\n", survivors.size(), cause->what());
    }
  }
}

}  // namespace inference
