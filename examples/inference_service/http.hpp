#pragma once

#include "leader.hpp"
#include "server.hpp"

namespace inference {

struct HttpOptions {
  /// For a client to send a request or read a response, and for an answer unless the request has its own deadline.
  std::chrono::seconds timeout{};
  bool injects_faults = false;  ///< Whether to obey the header X-Inject-Fault.
};

/// HTTP/1.1 on Beast, with a deadline for each request and cancellation on hang-up. Only a build with Boost has it.
Protocol http_protocol(Leader& leader, HttpOptions options);

}  // namespace inference
