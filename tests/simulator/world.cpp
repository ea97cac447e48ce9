#include "simulator/world.hpp"

#include "backend/names.hpp"
#include "group/access.hpp"
#include "simulator/network.hpp"
#include "simulator/scenario.hpp"

namespace tutti::simulator {

Group open_world(Cluster& cluster, int rank, const std::shared_ptr<detail::Loop>& loop, runtime::SimulatedTime& time) {
  static const auto registry = std::make_shared<const BackendRegistry>();
  const InitOptions defaults;
  const auto scheduler =
      std::make_shared<runtime::Scheduler>(loop, cluster.hardware.spinning, runtime::TimeSource(&time));
  runtime::World& world = runtime::World::create(*scheduler, {.max_pending = defaults.max_pending,
                                                              .max_object_bytes = defaults.max_object_bytes,
                                                              .fusion_bytes = defaults.fusion_bytes,
                                                              .trace_calls = 8,
                                                              .trace_dir = {}});
  const detail::GroupSettings settings{.registry = registry,
                                       .backends = detail::choose_backends(native_backend, "backend", *registry),
                                       .name = "world",
                                       .description = {},
                                       .timeout = group_timeout};
  std::vector<int> ranks(cluster.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const runtime::Scheduler::Lock lock(*scheduler);
  scheduler->set_driver(world.make_driver(Progress::executor)).start();
  world.connect(join_cluster(cluster, rank, {scheduler->queue(), &scheduler->queue()->doorbell()}));
  return Access::group_of(std::make_shared<detail::GroupCore>(scheduler, world, settings, 0, rank, std::move(ranks)));
}

}  // namespace tutti::simulator
