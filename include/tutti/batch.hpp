#pragma once

#include <tutti/allocating_calls.hpp>

namespace tutti {

/// Collects any mix of collectives, sends and receives, and starts them together. Sends and receives cannot deadlock
/// in any order. The results are those of separate calls, so other ranks need not batch theirs.
///
/// Each call returns its own handle, which may be dropped, and can be waited for once the batch is submitted. The
/// calls take their place in the group's order at `submit`. Those of a batch that is destroyed first never start,
/// and fail as `aborted`. One thread uses a batch at a time.
class TUTTI_API Batch : public AllocatingCalls {
 public:
  /// Moving takes along the calls that have been collected.
  Batch(Batch&& other) noexcept;
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  /// Starts the calls, and returns `when_all` of them. The batch is then empty, and can be used again.
  Work submit();

 private:
  friend class Group;
  explicit Batch(std::shared_ptr<detail::GroupCore> core);

  std::unique_ptr<detail::BatchState> state_;
};

}  // namespace tutti
