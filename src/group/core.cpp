#include "group/core.hpp"

#include "base/hash.hpp"
#include "base/raise.hpp"

namespace tutti::detail {

GroupCore::GroupCore(std::shared_ptr<runtime::Engine> world, GroupSettings given, std::uint64_t context, int rank,
                     std::vector<int> world_ranks)
    : engine(std::move(world)),
      settings(std::move(given)),
      backend(*settings.registry->find(settings.backends[DeviceType::cpu])),
      backend_digest(mix_all(0, backend.name)),
      communicator(std::make_shared<runtime::Communicator>(*engine, context, rank, std::move(world_ranks),
                                                           settings.name, backend, settings.timeout)) {
  engine->directory().open(communicator);
}

GroupCore::~GroupCore() {
  if (engine->is_inherited()) return;
  const runtime::Engine::Lock lock(*engine);
  engine->contain([this] {
    engine->catch_up();
    communicator->close(nullptr);
  });
  engine->stop_if_unused();
}

BackendMap choose_backends(std::string_view text, std::string_view setting, const BackendRegistry& registry) {
  BackendMap backends = BackendMap::parse(text, setting, registry);
  if (backends[DeviceType::cpu].empty()) reject("{}='{}' names no backend for the cpu", setting, text);
  return backends;
}

std::optional<int> checked_device(std::optional<int> device) {
  if (device && *device < 0) reject("device={} must be the ordinal of a GPU", *device);
  return device;
}

Duration checked_timeout(Duration limit, std::string_view setting) {
  if (limit <= Duration::zero()) reject("{} must be positive, but is {:g} s", setting, seconds_in(limit));
  return limit;
}

}  // namespace tutti::detail
