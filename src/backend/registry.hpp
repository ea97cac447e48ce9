#pragma once

#include <tutti/backend.hpp>

#include <array>

#include "backend/names.hpp"

namespace tutti {

/// Whether `call` needs nothing that an outside backend has to declare.
inline bool takes(const BackendInfo& backend, const Collective& call) noexcept {
  return (backend.runs_scans || !is_scan(call.kind)) && (backend.reduces_structs || call.reduction.width() == 1);
}

/// Loads the plug-ins that a setting such as "cpu:mpi" names.
void load_plugins_named_in(std::string_view text, BackendRegistry& registry);

/// The name of the backend for each type of device.
class BackendMap {
 public:
  /// Parses "gloo" or "cpu:native,cuda:nccl". A lone name serves the devices that it can, and leaves the CPU to
  /// `native` if that is not one. Errors name `setting`.
  static BackendMap parse(std::string_view text, std::string_view setting, const BackendRegistry& registry);

  /// The name of the backend for `device`. Empty if there is none.
  [[nodiscard]] const std::string& operator[](DeviceType device) const noexcept {
    return names_[static_cast<std::size_t>(device)];
  }
  void set(DeviceType device, std::string_view name) { names_[static_cast<std::size_t>(device)] = name; }

 private:
  std::array<std::string, 3> names_;
};

}  // namespace tutti
