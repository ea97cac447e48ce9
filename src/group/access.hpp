#pragma once

#include <tutti/group.hpp>

#include "base/raise.hpp"
#include "group/core.hpp"

namespace tutti {

/// The library's way to the private members of a `Group` or a `Batch`.
struct detail::Access {
  /// What never changes of a group. Throws if `calls` is no group.
  static const GroupCore& peek(const Calls& calls) {
    if (!calls.core_) reject_empty();
    return *calls.core_;
  }
  /// The group behind `calls`, for use. Throws if there is none, or if this process is a forked child.
  static GroupCore& core_of(const Calls& calls) {
    if (peek(calls).scheduler->is_inherited()) runtime::reject_inherited();
    return *calls.core_;
  }
  /// Null unless `calls` is a batch.
  static BatchState* batch_of(const Calls& calls) noexcept { return calls.batch_; }
  static Group group_of(std::shared_ptr<GroupCore> core) { return Group(std::move(core)); }

 private:
  [[noreturn, gnu::cold]] static void reject_empty() {
    reject("this Group is empty: it was never set, or this rank is not one of its members");
  }
};

using detail::Access;

}  // namespace tutti
