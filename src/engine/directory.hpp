#pragma once

#include <tutti/error.hpp>

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "transport/network.hpp"

namespace tutti::engine {

class Communicator;
class Engine;

/// A world's groups, and the notices that ranks send each other about them: "it has failed" and "goodbye".
///
/// Making a group costs no message, so a notice may come before its group exists here, or after it has closed.
/// Every member says goodbye once, after all its other traffic, and a record lasts until all have.
class Directory {
 public:
  explicit Directory(Engine& engine) noexcept : engine_(engine) {}

  /// Tells the group what is already known of it.
  void open(const std::shared_ptr<Communicator>& group);
  void announce_failure(const Communicator& group, const Error& error);
  void close(Communicator& group);

  void on_notice(int peer, const std::string& notice);
  void on_gone(int peer, transport::Fate fate);

  /// Between hosts, word that a rank has left can overtake its last frames, and is then held until they have come.
  [[nodiscard]] bool has_held_departures() const noexcept { return !held_.empty(); }
  /// Returns whether any were due.
  bool release_departures();

  [[nodiscard]] std::size_t open_count() const noexcept { return open_count_; }
  [[nodiscard]] std::vector<std::shared_ptr<Communicator>> open_groups() const;
  [[nodiscard]] std::size_t size() const noexcept { return records_.size(); }

 private:
  /// Ranks are the world's.
  struct Record {
    std::shared_ptr<Communicator> group;  // While it is open here.
    std::optional<Error> failure;         // Heard before it opened.
    std::vector<int> goodbyes;
    std::optional<std::vector<int>> awaited;  // Once it has closed here: whose goodbye is still to come.
  };

  struct Departure {
    int peer;
    std::uint64_t position;                // In its frames.
    std::optional<std::uint64_t> context;  // Of the one group that it has left.
  };

  void tell_members(const Communicator& group, const std::function<std::string(int peer)>& notice_for);
  void on_goodbye(int peer, std::uint64_t context);
  void on_death(int peer);
  void stop_awaiting(std::uint64_t context, int peer);

  Engine& engine_;
  std::unordered_map<std::uint64_t, Record> records_;
  std::vector<int> gone_;
  std::list<Departure> held_;
  std::size_t open_count_ = 0;
};

}  // namespace tutti::engine
