#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

/// Plans a large call on several hosts, in which the ranks of a host reduce before they send and share what they
/// receive. Returns false, having done nothing, for a kind of call in which every element has only one receiver.
bool plan_hierarchical(Builder& builder);

}  // namespace tutti::algorithms
