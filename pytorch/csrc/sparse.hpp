#pragma once

#include <tutti/group.hpp>

#include "work.hpp"

namespace tutti::pytorch {

/// Replaces a sparse COO tensor with the sum of every rank's. Each rank gathers all entries, and adds them in rank
/// order.
Started sparse_all_reduce(const Group& group, const at::Tensor& tensor, const ReduceOptions& options);

}  // namespace tutti::pytorch
