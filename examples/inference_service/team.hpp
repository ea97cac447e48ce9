#pragma once

#include <tutti/tutti.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "injection.hpp"
#include "model.hpp"

namespace inference {

/// What rank 0 broadcasts in the team's group to start a batch. The batch's other calls are in its scope.
struct Job {
  std::uint64_t scope_id = 0;
  std::uint64_t rows = 0;  ///< 0 says that the team has grown, and that later jobs are its successor's.

  /// A broadcast of a known size takes one round, where `broadcast_object` would first have to learn it.
  std::span<std::byte> bytes() noexcept { return std::as_writable_bytes(std::span(this, 1)); }
};

/// One request, as every rank sees it.
struct Row {
  Vector input{};
  InjectedFault fault{};
};

/// A group, and this rank's shard for a group of that size. Neither ever changes: a fault or a new process leads to a
/// new team, and coroutines that still hold the old one end on it. Only the loop's thread uses it.
class Team {
 public:
  /// In an elastic job, it starts to wait for new processes.
  explicit Team(tutti::Group group);

  [[nodiscard]] const tutti::Group& group() const noexcept { return group_; }

  [[nodiscard]] tutti::Group open(Job job, tutti::Timeout timeout) const {
    return group_.scope(job.scope_id, {.timeout = timeout});
  }

  /// Runs the model on rank 0's `rows`, together with the other ranks, which pass as many blank ones. Any number of
  /// scopes may be in flight, in any order. An exception on any rank fails the scope, and nothing else.
  [[nodiscard]] asio::awaitable<std::vector<Vector>> forward(tutti::Group scope, std::vector<Row> rows) const;

  /// Finishes when new processes have been admitted, which it returns true for, or when none can be any more. Every
  /// rank gets the same answer.
  asio::awaitable<bool> has_grown();

  /// The newest team that has come of `team`, after shrinking any that has failed. Null once rank 0 has stopped, or has
  /// gone and not been replaced.
  /// Any number of coroutines may call it, and they share one `shrink`. It throws if this rank is left out.
  static asio::awaitable<std::shared_ptr<Team>> healthy(std::shared_ptr<Team> team);

 private:
  [[nodiscard]] bool has_leader() const { return group_.global_rank(0) == 0; }

  tutti::Group group_;
  Shard shard_;
  std::optional<tutti::Async<tutti::Group>> growing_;
  std::optional<tutti::Async<tutti::Group>> shrinking_;
  std::shared_ptr<Team> successor_;
};

}  // namespace inference
