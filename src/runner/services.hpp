#pragma once

#include "native/protocol.hpp"
#include "runner/copier.hpp"
#include "runner/gpu/gpu_order.hpp"

namespace tutti::runtime {

/// What the runners of all a world's groups share.
struct RunnerServices {
  transport::Network& network;
  native::Protocol& protocol;
  Copier& copier;
  GpuOrder& gpu_order;
  std::int64_t fusion_bytes;
};

}  // namespace tutti::runtime
