#pragma once

#include <tutti/backend.hpp>

namespace tutti::gloo_backend {

/// The `gloo` backend. It starts nothing until a group first launches a call. The groups that are created from one
/// result, or from its copies, share Gloo's I/O thread.
BackendInfo info();

}  // namespace tutti::gloo_backend
