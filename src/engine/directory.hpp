#pragma once

#include <tutti/error.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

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
  void on_gone(int peer);

  [[nodiscard]] bool has_open_groups() const noexcept { return open_count_ > 0; }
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

  void tell_members(const Communicator& group, const std::string& notice);
  void stop_awaiting(std::uint64_t context, int peer);

  Engine& engine_;
  std::unordered_map<std::uint64_t, Record> records_;
  std::vector<int> gone_;
  std::size_t open_count_ = 0;
};

}  // namespace tutti::engine
