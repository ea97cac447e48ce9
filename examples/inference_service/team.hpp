#pragma once

#include <tutti/tutti.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "model.hpp"

namespace inference {

/// What rank 0 broadcasts, with key 0, for each request.
struct Job {
  std::uint64_t key = 0;  ///< Of the request's own collectives.
  Vector input{};

  /// A broadcast of a known size takes one round, where `broadcast_object` would first have to learn it.
  std::span<std::byte> bytes() noexcept { return std::as_writable_bytes(std::span(this, 1)); }
};

/// A group, and this rank's shard for a group of that size. Neither ever changes: a fault leads to a new team, and
/// coroutines that still hold the old one fail on it. Only the loop's thread uses it.
class Team {
 public:
  explicit Team(tutti::Group group) : group_(std::move(group)), shard_(group_.rank(), group_.size()) {}

  [[nodiscard]] const tutti::Group& group() const noexcept { return group_; }

  /// Runs the model, together with the other ranks. Any number of jobs may be in flight, in any order.
  [[nodiscard]] asio::awaitable<Vector> forward(Job job) const;

  /// `team` if it has not failed, or else the team of its survivors. Null once rank 0 has stopped or gone.
  /// Any number of coroutines may call it, and they share one `shrink`. It throws if this rank is left out.
  static asio::awaitable<std::shared_ptr<Team>> healthy(std::shared_ptr<Team> team);

 private:
  tutti::Group group_;
  Shard shard_;
  std::optional<tutti::Async<tutti::Group>> shrinking_;
  std::shared_ptr<Team> successor_;
};

}  // namespace inference
