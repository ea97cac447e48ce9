#pragma once

#include "call/call.hpp"

namespace tutti::fake {

/// Runs `collective` as `rank` of `size` with no traffic. Gathered output is filled with this rank's own input, as far
/// as that goes, a reduction leaves this rank's own values, and what only another rank could supply is left as it was.
void run(const Collective& collective, int rank, int size);

}  // namespace tutti::fake
