#include "backend/registry.hpp"

#include <fmt/format.h>
#include <tutti/version.hpp>

#include <algorithm>

#include "backend/nccl/nccl.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "kernels/reduce.hpp"

#ifdef TUTTI_HAS_GLOO
#include "backend/gloo/gloo.hpp"
#endif

namespace tutti {
namespace {

std::string available(const BackendRegistry& registry) {
  std::vector<std::string> names;
  for (const BackendInfo& backend : registry.all()) names.push_back(backend.name);
  return fmt::format("the available backends are {}", joined(names));
}

bool serves(const BackendInfo& backend, DeviceType device) { return std::ranges::count(backend.devices, device) > 0; }

}  // namespace

bool BackendInfo::supports(CallKind kind, DType dtype, ReduceOp op) const {
  if (is_point_to_point(kind)) return true;
  if (reduces(kind) && !kernels::is_defined(op, dtype)) return false;
  return !can_run || can_run(kind, dtype, reduces(kind) ? op : ReduceOp::sum);
}

BackendRegistry::BackendRegistry() {
  backends_.push_back({.name = std::string(native_backend), .version = std::string(version())});
#ifdef TUTTI_HAS_GLOO
  backends_.push_back(gloo_backend::info());
#endif
  if (std::optional<BackendInfo> nccl = nccl::info()) backends_.push_back(std::move(*nccl));
  backends_.push_back({.name = std::string(fake_backend), .version = std::string(version())});
}

void BackendRegistry::add(BackendInfo backend) {
  if (backend.name.empty() ||
      backend.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    reject("the backend name '{}' must be made of lower-case letters, digits and underscores", backend.name);
  }
  if (find(backend.name) != nullptr) reject("there is already a backend named '{}'", backend.name);
  if (!backend.create) reject("the backend '{}' has no `create` function", backend.name);
  backends_.push_back(std::move(backend));
}

const BackendInfo* BackendRegistry::find(std::string_view name) const {
  const auto found = std::ranges::find(backends_, lower_case(name), &BackendInfo::name);
  return found == backends_.end() ? nullptr : &*found;
}

BackendMap BackendMap::parse(std::string_view text, std::string_view setting, const BackendRegistry& registry) {
  const auto lookup = [&](const std::string& name) -> const BackendInfo& {
    if (const BackendInfo* backend = registry.find(name)) return *backend;
    if (name == "gloo" || name == "nccl") {
      raise(errc::unsupported, "{}='{}': this build has no {} backend; {}", setting, text, name, available(registry));
    }
    reject("{}='{}': there is no backend named '{}'; {}", setting, text, name, available(registry));
  };

  BackendMap map;
  if (text.find(':') == std::string_view::npos) {
    const BackendInfo& backend = lookup(lower_case(trimmed(text)));
    map.names_[static_cast<std::size_t>(DeviceType::cpu)] = native_backend;
    for (const DeviceType device : backend.devices) map.names_[static_cast<std::size_t>(device)] = backend.name;
    return map;
  }
  for (std::size_t start = 0; start <= text.size();) {
    const std::string_view entry = text.substr(start, text.find(',', start) - start);
    start += entry.size() + 1;
    const std::size_t colon = entry.find(':');
    const std::string device_name = lower_case(trimmed(entry.substr(0, colon)));
    if (colon == std::string_view::npos || (device_name != "cpu" && device_name != "cuda")) {
      reject("{}='{}': '{}' must be cpu:BACKEND or cuda:BACKEND", setting, text, entry);
    }
    const DeviceType device = device_name == "cpu" ? DeviceType::cpu : DeviceType::cuda;
    std::string& name = map.names_[static_cast<std::size_t>(device)];
    if (!name.empty()) reject("{}='{}' names {} twice", setting, text, device_name);
    name = lower_case(trimmed(entry.substr(colon + 1)));
    // One setting should serve hosts with and without a GPU.
    if (device == DeviceType::cuda && name == "nccl") continue;
    if (!serves(lookup(name), device)) {
      raise(errc::unsupported, "{}='{}': the {} backend does not serve {}", setting, text, name, device_name);
    }
  }
  return map;
}

}  // namespace tutti
