#pragma once

#include "leader.hpp"
#include "server.hpp"

namespace inference {

/// Answers lines with lines. A request has no deadline, and a client may end its output before it reads the replies.
Protocol line_protocol(Leader& leader);

}  // namespace inference
