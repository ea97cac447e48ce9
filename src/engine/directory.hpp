#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "base/assert.hpp"
#include "control/control_plane.hpp"
#include "engine/notice.hpp"
#include "native/protocol.hpp"

namespace tutti::runtime {

class Communicator;
class Engine;

// The lists that a group may be in.
struct Open;
struct Timed;

/// A world's groups, and the way to them for the notices that ranks send each other.
///
/// Making a group costs no message, so a notice may come before its group exists here, or after it has closed.
/// Every member says goodbye once, after all its other traffic, and a record lasts until all have.
class Directory {
 public:
  explicit Directory(Engine& engine) noexcept : engine_(engine) {}

  /// Tells the group what is already known of it.
  void open(const std::shared_ptr<Communicator>& group);
  void announce_failure(const Communicator& group, const Error& error);
  void announce_departure(const Communicator& group, Notice kind);
  /// The last that this rank announces.
  void announce_out_of_memory() noexcept;
  void close(Communicator& group);
  /// Nothing is announced from now on, so peers take this rank's end for a death. It is for the test kit.
  void fall_silent() noexcept { is_silent_ = true; }

  void on_notice(int peer, const std::string& notice);
  void on_gone(int peer, control::PeerFailure fate);
  void on_violation(const native::Violation& violation);

  /// Between hosts, word that a rank has left can overtake its last frames, and is then held until they have come.
  [[nodiscard]] bool has_held_departures() const noexcept { return !held_.empty(); }
  /// Returns whether any were due.
  bool release_departures();

  [[nodiscard]] std::size_t open_count() const noexcept { return open_count_; }
  /// Calls `visit` on each open group. It may close that group, but no other, so it must take no turn.
  void for_each_open(const auto& visit) const { visit_each(open_, visit); }
  /// The same for the groups that have a call pending or something else that can expire.
  void for_each_timed(const auto& visit) const { visit_each(timed_, visit); }
  [[nodiscard]] List<Communicator, Timed>& timed() noexcept { return timed_; }
  /// Null if it is not open here.
  [[nodiscard]] const Communicator* find_open(std::uint64_t context) const noexcept;
  [[nodiscard]] std::size_t size() const noexcept { return records_.size(); }

 private:
  // Ranks are the world's.

  struct Departure {
    int peer;
    MemberState standing;
    std::uint64_t position;                // In its frames.
    std::optional<std::uint64_t> context;  // If it has left only one group.
    bool is_out_of_memory = false;
  };

  struct Record {
    std::shared_ptr<Communicator> group;  // While it is open here.
    // Heard before it opened.
    std::vector<std::pair<int, std::string>> notices;
    std::vector<Departure> departures;
    std::optional<native::Violation> violation;
    std::optional<std::vector<int>> awaited;  // Once it has closed here: whose goodbye is still to come.
  };

  static void visit_each(const auto& groups, const auto& visit) {
    for (auto next = groups.begin(); next != groups.end();) {
      auto& group = *next;
      ++next;
      visit(group);
      TUTTI_ASSERT(next == groups.end() || next.is_linked());
    }
  }

  void hold(const Departure& departure);
  static void tell(Communicator& group, const Departure& departure);
  void route(int peer, const std::string& notice);
  void on_left_group(const Departure& departure, std::uint64_t context);
  void on_left_world(const Departure& departure);
  void stop_awaiting(std::uint64_t context, int peer);

  Engine& engine_;
  std::unordered_map<std::uint64_t, Record> records_;
  std::vector<Departure> gone_;
  std::map<int, std::deque<Departure>> held_;  // By peer.
  List<Communicator, Open> open_;
  List<Communicator, Timed> timed_;
  std::size_t open_count_ = 0;
  bool is_silent_ = false;
};

}  // namespace tutti::runtime
