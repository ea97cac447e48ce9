#pragma once

// The cases of one world size share a world and its groups, since connecting a group on a GPU takes about a second.

#include <tutti/tutti.hpp>

#include <functional>
#include <map>

namespace tutti::conformance {

/// One rank's groups and meshes. Each is made when it is first asked for, which all ranks must do together.
class SharedWorld {
 public:
  explicit SharedWorld(Group world) : world_(std::move(world)) {}

  /// The group of these ranks of the world. It is null on any other rank.
  Group group(const std::vector<int>& ranks);
  Group everyone();
  DeviceMesh mesh(const std::vector<std::int64_t>& shape);

  /// Aborts the groups and forgets them, so that the next case gets new ones.
  void discard(const std::string& reason);
  asio::awaitable<void> close();

 private:
  Group world_;
  std::map<std::vector<int>, Group> groups_;
  std::map<std::vector<std::int64_t>, DeviceMesh> meshes_;
};

/// A case that needs real ranks. Each runs `play`, which throws the reason if the case fails.
struct WorldCase {
  int world_size;
  std::function<asio::awaitable<void>(SharedWorld&)> play;
};

/// Runs cases of one size in one world. After each, rank 0 gives `report` why it failed, or nothing if it passed.
void run_in_one_world(const std::vector<WorldCase>& cases, const std::string& backend,
                      const std::function<void(const std::string&)>& report);

}  // namespace tutti::conformance
