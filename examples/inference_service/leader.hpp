#pragma once

#include <string>

#include "team.hpp"

namespace inference {

/// Rank 0's side of the service: it turns requests into jobs, and runs them again after a fault.
class Leader {
 public:
  explicit Leader(const tutti::Group& world);

  /// The reply to one line of the protocol. It throws only if the service cannot go on.
  asio::awaitable<std::string> reply_to(std::string request);

  /// Ends the workers. No request may be in flight, or follow.
  asio::awaitable<void> stop();

 private:
  asio::awaitable<std::string> infer(Vector input);

  std::shared_ptr<Team> team_;
  std::uint64_t last_key_ = 0;
  int in_flight_ = 0;
  std::int64_t retries_ = 0;
};

}  // namespace inference
