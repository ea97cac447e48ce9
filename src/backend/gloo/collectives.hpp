#pragma once

#include <memory>

#include "backend/chunked/step.hpp"

namespace gloo {
class Context;
}  // namespace gloo

namespace tutti::gloo_backend {

using SharedContext = std::shared_ptr<gloo::Context>;

/// Gloo cannot be stopped within a copy or a flowing transfer, and its I/O thread serves no other group meanwhile. So
/// this bounds the time that an abort takes, and that another call waits.
inline constexpr std::int64_t chunk_bytes = 4 << 20;

/// Runs `step` with Gloo's collectives, and its reductions along Gloo's ring. It blocks, and throws what Gloo or the
/// context throws.
void run(const SharedContext& context, const chunked::Step& step);

}  // namespace tutti::gloo_backend
