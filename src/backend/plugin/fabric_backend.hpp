#pragma once

#include "backend/plugin/interface.hpp"

namespace tutti::plugin {

/// A polled backend on a plug-in's fabric. Errors have `name`.
///
/// A library's collectives cannot be cancelled, so it is given only scratch memory. An abort can then end a launch at
/// once, and leaves that memory to the library for good.
std::unique_ptr<Backend> make_backend(const std::string& name, const Plugin& plugin, const BackendContext& context);

}  // namespace tutti::plugin
