#pragma once

#include <tutti/group.hpp>

#include "elastic/entry.hpp"
#include "group/core.hpp"

namespace tutti::detail {

/// What a new world is made from.
struct WorldSpec {
  std::shared_ptr<Loop> loop;
  runtime::Limits limits;
  GroupSettings settings;
  bootstrap::Job job;
  /// Blocks until the ranks have met, on a thread of its own. Null for a fake world.
  std::function<elastic::Entry(const bootstrap::Job&, const Doorbell&, const Deadline&)> connect;
  Duration connect_limit;
};

/// A world that is starting.
class StartUp {
 public:
  explicit StartUp(WorldSpec spec);

  [[nodiscard]] const Async<Group>& world() const noexcept { return group_; }
  /// Makes `world` fail soon, or closes it if it has opened.
  void cancel() const;

 private:
  std::shared_ptr<runtime::Scheduler> scheduler_;
  runtime::World& world_;
  Async<Group> group_;
};

}  // namespace tutti::detail
