#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "world/scope_table.hpp"

namespace tutti::runtime {

/// A world's groups by their contexts, which routes each control message to its group. It needs the scheduler's lock.
///
/// Making a group costs no message, so one may come before its group exists here, or after it has closed. Every member
/// sends one `close`, after all its other traffic, and a group's record lasts until all have. Scopes have a
/// table of their own within it.
class GroupTable {
 public:
  explicit GroupTable(WorldServices& world) noexcept : world_(world) {}

  /// Opens a group, and tells it what has already been heard of it.
  std::shared_ptr<Communicator> open(GroupSpec&& spec);
  /// Null if the group is not open here.
  [[nodiscard]] const Communicator* find_open(std::uint64_t context) const noexcept;
  /// Whether a new scope cannot have this context, since a group has it, or a scope has had it.
  [[nodiscard]] bool is_taken(std::uint64_t context) const noexcept {
    return records_.contains(context) || scopes_.has_opened(context);
  }
  /// The number of records, of open groups and of others.
  [[nodiscard]] std::size_t size() const noexcept { return records_.size() + scopes_.size(); }
  [[nodiscard]] ScopeTable& scopes() noexcept { return scopes_; }

  /// Calls `visit` on each open group. It may close that group but no other, so it must make no progress pass.
  void for_each_open(const auto& visit) const { visit_each(world_.groups.open, visit); }
  /// As `for_each_open`, for the groups that have a call pending, or something else that can expire.
  void for_each_timed(const auto& visit) const { visit_each(world_.groups.timed, visit); }

  void on_message(int peer, const std::string& message);
  void on_peer_down(int peer, control::PeerFailure failure);
  void on_violation(const native::Violation& violation);
  /// Acts on the ends of scopes that have come as frames. Fast calls need not have fallen back.
  void take_scope_ends();

  /// Between hosts, word that a rank has left can overtake its last frames, and is then held until they have come.
  [[nodiscard]] bool has_held_departures() const noexcept { return !held_.empty(); }
  /// Acts on the held departures whose frames have come, and returns whether there were any.
  bool release_departures();
  /// Drops the held departures, since no more frames will be taken in.
  void drop_departures() noexcept;

 private:
  // A peer is a rank of the world.

  struct Departure {
    int peer;
    MemberState state;
    std::uint64_t position;                // Where the peer's last frame ends.
    std::optional<std::uint64_t> context;  // Set if the peer has left only one group.
    bool is_out_of_memory = false;
    std::optional<std::int64_t> timeout_nanoseconds{};  // Set if that group is a scope.
  };

  struct Record {
    std::shared_ptr<Communicator> group;  // Set while the group is open here.
    // These three were heard before it opened.
    std::vector<std::pair<int, std::string>> messages;
    std::vector<Departure> departures;
    std::optional<native::Violation> violation;
    std::optional<std::unordered_set<int>>
        awaited;  // Once it has closed here: the peers whose `close` is still to come.
  };

  static void visit_each(const auto& groups, const auto& visit) {
    for (auto next = groups.begin(); next != groups.end();) {
      auto& group = static_cast<Communicator&>(*next);
      ++next;
      visit(group);
      TUTTI_ASSERT(next == groups.end() || next.is_linked());
    }
  }

  void replay(Communicator& group);
  void on_closed(Communicator& group);
  void await_closes(const Membership& members);
  std::uint64_t position_in(ByteReader& message, int sender) const;
  void route(int peer, const std::string& message);
  void on_scope_end(int peer, std::uint64_t context, ByteReader& body);
  void hold(const Departure& departure);
  static void tell(Communicator& group, const Departure& departure);
  void on_left_group(const Departure& departure, std::uint64_t context);
  void on_left_world(const Departure& departure);
  void stop_awaiting(std::uint64_t context, int peer);

  WorldServices& world_;
  std::unordered_map<std::uint64_t, Record> records_;
  ScopeTable scopes_{world_};
  std::vector<Departure> gone_;                // The peers that have left the world.
  std::map<int, std::deque<Departure>> held_;  // By peer.
};

}  // namespace tutti::runtime
