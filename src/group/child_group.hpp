#pragma once

#include "group/core.hpp"

/// How one group comes from another.
namespace tutti {

using detail::ContextSeed;

/// Opens a group that is made from `parent`, under the scheduler's lock. `ranks` are the parent's, and include this
/// rank. The result of a `shrink` is a successor.
std::shared_ptr<detail::GroupCore> open_child(const detail::GroupCore& parent, detail::GroupSettings settings,
                                              std::uint64_t context, const std::vector<int>& ranks,
                                              bool is_successor = false);

}  // namespace tutti
