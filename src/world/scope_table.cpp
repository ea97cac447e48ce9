#include "world/scope_table.hpp"

#include <fmt/format.h>

namespace tutti::runtime {
namespace {

/// Expiring visits every scope that a peer has closed, so it is not done more often than this.
constexpr Duration expiry_resolution = std::chrono::milliseconds(100);

std::optional<Error> failure_in(const native::ScopeEnd& end) {
  if (end.failure.empty()) return std::nullopt;
  ByteReader reader(end.failure);
  return read_error(reader);
}

}  // namespace

bool ScopeTable::is_retired(std::uint64_t context) const noexcept {
  return world_.data != nullptr && world_.data->protocol.is_retired(context);
}

bool ScopeTable::has_opened(std::uint64_t context) const noexcept {
  return open_.contains(context) || (is_retired(context) && !unopened_.contains(context) && !missed_.contains(context));
}

Communicator* ScopeTable::find_open(std::uint64_t context) const noexcept {
  const auto found = open_.find(context);
  return found == open_.end() ? nullptr : found->second.get();
}

void ScopeTable::add(std::shared_ptr<Communicator> scope) {
  const std::uint64_t context = scope->members.context;
  open_.emplace(context, std::move(scope));
  ++world_.telemetry.metrics.events.scopes;
}

void ScopeTable::replay(Communicator& scope) {
  const std::uint64_t context = scope.members.context;
  if (const auto known = unopened_.find(context); known != unopened_.end()) {
    const std::optional<Error> failure = known->second.failure;
    const std::vector<int> closed_by = std::move(known->second.closed_by);
    erase(known->second);
    for (const int peer : closed_by) scope.on_departure(peer, MemberState::closed);
    if (failure) scope.abort(*failure);
  } else if (missed_.contains(context)) {
    const int rank = scope.members.rank;
    scope.abort(Error(errc::aborted,
                      fmt::format("rank {} opened the scope long after it had ended on another rank", rank), {rank}));
  }
}

void ScopeTable::on_closed(Communicator& scope) {
  const auto entry = open_.find(scope.members.context);
  world_.scheduler.destroy_after_unlock(std::move(entry->second));
  open_.erase(entry);
  if (scope.failure() || world_.scheduler.has_left_world()) return;
  world_.messenger.announce_scope_closed(scope.members, scope.scope_time.timeout);
}

void ScopeTable::on_end(const native::ScopeEnd& end) {
  std::optional<Error> failure = failure_in(end);
  if (Communicator* scope = find_open(end.context)) {
    if (scope->counters.pending > 0) world_.scheduler.fall_back();
  }
  // Falling back may have finished the scope's last call, and closed it.
  if (Communicator* scope = find_open(end.context)) {
    failure ? scope->abort(*failure) : scope->on_departure(end.world_rank, MemberState::closed);
  } else if (!is_retired(end.context)) {
    keep(end, std::move(failure));
  }
}

void ScopeTable::keep(const native::ScopeEnd& end, std::optional<Error> failure) {
  const auto [entry, is_new] = unopened_.try_emplace(end.context);
  Unopened& scope = entry->second;
  if (!is_new) --backlog_of(scope).size;
  scope.context = end.context;
  if (failure) scope.failure = std::move(failure);
  Backlog& backlog = backlog_of(scope);
  backlog.scopes.push_back(scope);
  ++backlog.size;
  if (scope.failure) {
    world_.data->protocol.retire(end.context);
  } else {
    // The peer's messages wait for this rank, and hold credit that other calls need. So they do not wait for ever.
    scope.closed_by.push_back(end.world_rank);
    const Duration timeout = std::max(Duration(end.timeout_nanoseconds), Duration::zero());
    scope.deadline = std::min(scope.deadline, after(world_.scheduler.time().now(), timeout));
    world_.scheduler.watch_deadline(next_expiry_ = std::min(next_expiry_, after(scope.deadline, expiry_resolution)));
  }
  if (backlog.size > backlog.limit) give_up(backlog.scopes.front());
}

void ScopeTable::erase(Unopened& scope) noexcept {
  --backlog_of(scope).size;
  unopened_.erase(unopened_.find(scope.context));
}

void ScopeTable::give_up(Unopened& scope) {
  missed_.insert(scope.context);
  world_.data->protocol.retire(scope.context);
  erase(scope);
}

void ScopeTable::expire(Instant now) {
  if (now >= next_expiry_) {
    next_expiry_ = never;
    for (auto next = closed_.scopes.begin(); next != closed_.scopes.end();) {
      Unopened& scope = *next;
      ++next;
      if (scope.deadline <= now) {
        give_up(scope);
      } else {
        next_expiry_ = std::min(next_expiry_, after(scope.deadline, expiry_resolution));
      }
    }
  }
  if (next_expiry_ != never) world_.scheduler.watch_deadline(next_expiry_);
}

}  // namespace tutti::runtime
