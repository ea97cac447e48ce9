#pragma once

#include <unordered_map>

#include "base/range_set.hpp"
#include "world/communicator.hpp"

namespace tutti::runtime {

/// A world's scopes by their contexts, and what it has heard of those that it has not opened. It needs the scheduler's
/// lock.
///
/// A member may never open a scope, so no rank waits to hear from all, as it does for a group. Each tells the others
/// once that the scope has ended on it, and keeps nothing but the context, which the protocol then counts as *retired*.
/// The contexts of consecutive ids are consecutive, and so take no room. What is heard of a scope that is not yet open
/// here is kept for a bounded number of them.
class ScopeTable {
 public:
  explicit ScopeTable(WorldServices& world) noexcept : world_(world) {}

  /// Whether a scope with this context is open here, or has been.
  [[nodiscard]] bool has_opened(std::uint64_t context) const noexcept;
  /// Null if the scope is not open here.
  [[nodiscard]] Communicator* find_open(std::uint64_t context) const noexcept;
  /// The number of scopes that are open, or have been heard of and not opened.
  [[nodiscard]] std::size_t size() const noexcept { return open_.size() + unopened_.size(); }

  void add(std::shared_ptr<Communicator> scope);
  /// Tells a scope that has been added what was heard of it before.
  void replay(Communicator& scope);
  void on_closed(Communicator& scope);

  /// Acts on a peer's word, once the frames that it sent before have come. Fast calls need not have fallen back.
  /// Throws `errc::mismatch` if its failure cannot be read.
  void on_end(const native::ScopeEnd& end);
  /// Gives up on the scopes that peers have closed, and that are still not open here a timeout later.
  void expire(Instant now);

 private:
  struct Unopened : Hook<> {
    std::uint64_t context = 0;
    std::optional<Error> failure;
    std::vector<int> closed_by;  // Ranks of the world.
    Instant deadline = never;
  };

  /// Scopes that are not open here, oldest first.
  struct Backlog {
    std::size_t limit;
    std::size_t size = 0;
    List<Unopened> scopes{};
  };

  template <class T>
  using ByContext = std::unordered_map<std::uint64_t, T, std::hash<std::uint64_t>, std::equal_to<>,
                                       RecyclingAllocator<std::pair<const std::uint64_t, T>>>;

  /// Credit keeps a peer from sending its messages further ahead than half of this.
  static constexpr std::size_t most_closed = 8192;
  static constexpr std::size_t most_failed = 1024;
  static constexpr std::size_t most_missed_ranges = 4096;

  [[nodiscard]] bool is_retired(std::uint64_t context) const noexcept;
  Backlog& backlog_of(const Unopened& scope) noexcept { return scope.failure ? failed_ : closed_; }
  void keep(const native::ScopeEnd& end, std::optional<Error> failure);
  void erase(Unopened& scope) noexcept;
  void give_up(Unopened& scope);

  WorldServices& world_;
  ByContext<std::shared_ptr<Communicator>> open_;
  ByContext<Unopened> unopened_;
  // These are apart, so that a flood of failures cannot push out a healthy scope whose messages are waiting.
  Backlog closed_{.limit = most_closed};
  Backlog failed_{.limit = most_failed};
  RangeSet missed_{most_missed_ranges};  // Given up on.
  Instant next_expiry_ = never;
};

}  // namespace tutti::runtime
