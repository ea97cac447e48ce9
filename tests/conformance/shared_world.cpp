#include "conformance/shared_world.hpp"

#include <algorithm>
#include <numeric>

#include "support/ranks.hpp"

namespace tutti::conformance {
namespace {

/// Returns why the case failed on the lowest rank where it did, or nothing.
asio::awaitable<std::string> play(const WorldCase& test, SharedWorld& shared, Group world) {
  std::string own;
  try {
    co_await test.play(shared);
  } catch (const std::exception& error) {
    own = fmt::format("rank {} of {}: {}", world.rank(), world.size(), error.what());
    shared.discard(own);
  }
  // A rank that is in no group of the case must outwait those that are.
  const std::vector<std::string> all = co_await world.all_gather_object(own, {.timeout = std::chrono::minutes(2)});
  const auto failure = std::ranges::find_if_not(all, &std::string::empty);
  if (failure == all.end()) co_return std::string();
  shared.discard(*failure);
  co_return *failure;
}

}  // namespace

Group SharedWorld::group(const std::vector<int>& ranks) {
  if (!groups_.contains(ranks)) groups_.emplace(ranks, world_.new_group(ranks).wait());
  return groups_.at(ranks);
}

Group SharedWorld::everyone() {
  std::vector<int> ranks(world_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return group(ranks);
}

DeviceMesh SharedWorld::mesh(const std::vector<std::int64_t>& shape) {
  return meshes_.try_emplace(shape, everyone(), shape).first->second;
}

void SharedWorld::discard(const std::string& reason) {
  meshes_.clear();
  for (const auto& [ranks, group] : std::exchange(groups_, {})) {
    if (group) group.abort(reason);
  }
}

asio::awaitable<void> SharedWorld::close() {
  meshes_.clear();
  std::vector<Work> closing;
  for (const auto& [ranks, group] : groups_) {
    if (group) closing.push_back(group.close());
  }
  co_await when_all(closing);
}

void run_in_one_world(const std::vector<WorldCase>& cases, const std::string& backend,
                      const std::function<void(const std::string&)>& report) {
  const auto rank = [&](Group world) -> asio::awaitable<void> {
    SharedWorld shared(world);
    for (const WorldCase& test : cases) {
      const std::string failure = co_await play(test, shared, world);
      if (world.rank() == 0) report(failure);
    }
    co_await shared.close();
  };
  test::on_ranks(cases.front().world_size, rank, {.backend = backend, .timeout = std::chrono::seconds(30)});
}

}  // namespace tutti::conformance
