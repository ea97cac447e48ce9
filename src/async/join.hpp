#pragma once

#include <tutti/detail/completion.hpp>

#include "base/recycling.hpp"

namespace tutti::runtime {

using Handles = RecycledVector<detail::Handle>;

/// `detail::join`, which takes the handles out of `members`. For want of memory it throws `std::bad_alloc` and leaves
/// them there, so that no call is aborted for having lost its last handle.
detail::Handle join_from(Handles& members);

}  // namespace tutti::runtime
