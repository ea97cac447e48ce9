#pragma once

#include "bootstrap/start_up_links.hpp"

namespace tutti::bootstrap {

/// The other ranks of the host that `leader` leads. None if it leads no host.
std::vector<int> members_led_by(int leader, const std::vector<int>& hosts);

/// Gives `own` to every other rank of this host, and puts theirs in `peers`. They all pass through the host's leader,
/// so no other two ranks need a link.
void exchange_descriptors(StartUpLinks& links, int rank, const std::vector<int>& hosts, const std::vector<int>& own,
                          std::vector<PeerInfo>& peers);

}  // namespace tutti::bootstrap
