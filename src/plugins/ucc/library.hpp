#pragma once

#include <ucc/api/ucc.h>

namespace tutti::plugin::ucc {

/// Throws if `status`, which is that of `call`, is an error. Otherwise returns whether it says that the work has ended.
bool check(ucc_status_t status, const char* call);

/// The process's one handle of UCC. It is never finalized, since a thread may be using it until the process ends.
ucc_lib_h library();

/// A context that has no team. It has no out-of-band collective either, so destroying it needs no peer to do the same.
ucc_context_h take_context();
/// Keeps a context for the next taker. Destroying it would reset the connections of peers that close later.
void give_back(ucc_context_h context) noexcept;

}  // namespace tutti::plugin::ucc
