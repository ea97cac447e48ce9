#pragma once

#include "backend/plugin/interface.hpp"

namespace tutti::plugin {

/// A polled backend on a plug-in's fabric. Errors have `name`.
///
/// A library's collectives cannot be cancelled, so it is never given the caller's addresses. An abort can then end a
/// launch at once, and leaves the memory of its step to the library for good.
std::unique_ptr<Backend> make_backend(const std::string& name, const Plugin& plugin, const BackendContext& context);

}  // namespace tutti::plugin
