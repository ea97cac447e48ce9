#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

/// Plans any call, with no regard to hosts: each element goes straight to the rank that needs or reduces it.
void plan_direct(Builder& builder);

}  // namespace tutti::algorithms
