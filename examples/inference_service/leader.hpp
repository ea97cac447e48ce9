#pragma once

#include <string>

#include "batcher.hpp"
#include "statistics.hpp"

namespace inference {

/// Rank 0's side of the service. It runs each batch in a scope, and the requests of a failed batch again, each alone.
class Leader {
 public:
  explicit Leader(const tutti::Group& world);

  /// Finishes by the deadline. Cancelling the coroutine cancels the request. A failure is an answer, not an exception.
  asio::awaitable<Answer> infer(Row row, Clock::time_point deadline);

  /// One line, such as "ranks=3 in_flight=16 retries=0". It waits for a shrink that is under way.
  asio::awaitable<std::string> status();
  /// The service's figures and this rank's of Tutti, in Prometheus's text format. It waits for nothing.
  [[nodiscard]] std::string metrics() const;

  /// Ends the workers, once the last batch has ended. No call of `infer` may be in progress, or follow.
  asio::awaitable<void> stop();

 private:
  asio::awaitable<void> run(Batch batch);
  asio::awaitable<void> attempt(const Team& team, const Batch& batch);
  void recover(const Team& team, const Batch& batch, const std::exception& error);
  asio::awaitable<void> watch();

  std::shared_ptr<Team> team_;
  Batcher batcher_;
  Tasks batching_;
  Tasks watching_;
  std::uint64_t last_scope_id_ = 0;
  bool is_stopping_ = false;
  Statistics statistics_;
};

}  // namespace inference
