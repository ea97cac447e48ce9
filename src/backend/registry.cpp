#include "backend/registry.hpp"

#include <fmt/format.h>
#include <tutti/version.hpp>

#include <algorithm>
#include <ranges>

#include "backend/nccl/nccl.hpp"
#include "backend/plugin/loader.hpp"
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
  for (const BackendInfo& backend : registry.all()) {
    if (!plugin::is_plugin(backend.name)) names.push_back(backend.name);
  }
  return fmt::format("the available backends are {}, and mpi and ucc are plug-ins", joined(names));
}

/// The parts of `text` between its commas.
std::vector<std::string_view> entries_of(std::string_view text) {
  std::vector<std::string_view> entries;
  for (const auto entry : std::views::split(text, ',')) entries.emplace_back(entry.begin(), entry.end());
  return entries;
}

std::optional<DeviceType> device_named(std::string_view name) noexcept {
  constexpr std::array<std::string_view, 3> names{"cpu", "cuda", "xpu"};
  const auto* found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<DeviceType>(found - names.begin()));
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
  if (backend.lanes < 1) reject("the backend '{}' has lanes={}, but needs at least 1", backend.name, backend.lanes);
  backends_.push_back(std::move(backend));
}

void BackendRegistry::load(std::string_view name) {
  if (find(name) == nullptr) add(plugin::load(lower_case(name)));
}

void load_plugins_named_in(std::string_view text, BackendRegistry& registry) {
  for (const std::string_view entry : entries_of(text)) {
    const std::string name = lower_case(trimmed(entry.substr(entry.find(':') + 1)));
    if (plugin::is_plugin(name)) registry.load(name);
  }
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
    if (plugin::is_plugin(name)) {
      reject("{}='{}': this world has not loaded that plug-in: name it in TUTTI_BACKEND, or use BackendRegistry::load",
             setting, text);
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
  for (const std::string_view entry : entries_of(text)) {
    const std::size_t colon = entry.find(':');
    const std::string device_name = lower_case(trimmed(entry.substr(0, colon)));
    if (colon == std::string_view::npos || !device_named(device_name)) {
      reject("{}='{}': '{}' must be cpu:BACKEND, cuda:BACKEND or xpu:BACKEND", setting, text, entry);
    }
    const DeviceType device = *device_named(device_name);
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
