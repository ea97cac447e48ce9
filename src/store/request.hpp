#pragma once

#include <tutti/store_backend.hpp>

#include "base/descriptor.hpp"

namespace tutti::stores {

/// One try at a request.
struct Attempt {
  Deadline limit;
  bool was_signalled;  ///< The server has answered the `signal` of the last try.
  /// A try that fails may leave here a socket on which the server will say when to try again. Otherwise it is polled.
  Descriptor signal{};
};

/// What one call of a `Store` is to do. Its functions run on the worker's thread, and are destroyed before the call
/// finishes.
struct StoreRequest {
  std::string name;  ///< Stands for the call in messages.
  Duration timeout;
  /// The keys that it changes or waits for, with their prefixes. May be null.
  std::shared_ptr<const std::vector<std::string>> keys{};
  bool is_read_only = false;  ///< It changes nothing, so dropping its last handle withdraws it.
  /// Tries the request. Returns false if it must wait for something.
  std::function<bool(Attempt&)> attempt;
  /// Says what a request that has timed out was waiting for.
  std::function<std::string(const Deadline&)> stall_cause{};
  bool owns_server = false;  ///< The server cannot have gone, so `peer_lost` means that it is short of something.
};

}  // namespace tutti::stores
