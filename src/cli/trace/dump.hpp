#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tutti::cli::trace {

// docs/tracing.md describes the fields. Here every rank is one of the world, whatever the file numbers it by.

struct Call {
  [[nodiscard]] bool is_message() const noexcept { return kind == "send" || kind == "recv"; }
  [[nodiscard]] bool is_pending() const noexcept { return state == "pending"; }
  [[nodiscard]] bool is_done() const noexcept { return state == "done"; }

  std::string group;  ///< The id of the call's group.
  std::string kind;
  std::string text;
  std::string digest;
  std::string site;
  std::string state;
  std::string error;
  std::uint64_t key = 0;
  std::optional<std::int64_t> number;
  std::int64_t tag = 0;
  std::optional<int> peer;  ///< Empty for any source.
  std::int64_t began_us = 0;
  std::int64_t ended_us = 0;  ///< For a pending call, when the dump was taken.
};

struct GroupError {
  std::string code;
  std::vector<int> ranks;
  std::string message;
};

struct GroupRecord {
  std::string name;
  std::vector<int> ranks;
  std::optional<std::int64_t> calls_made;  ///< How many collectives were made. Empty once the group is closed.
  std::optional<GroupError> error;
  std::vector<std::size_t> calls;  ///< Indices into `Dump::calls`, oldest first.
};

/// One rank's flight recorder.
struct Dump {
  std::string world;
  int rank = 0;
  int world_size = 0;
  std::int64_t time_us = 0;
  bool is_whole = true;  ///< Whether the dump has every call since the world began.
  std::map<std::string, GroupRecord> groups;
  std::vector<Call> calls;                    ///< Oldest first.
  std::optional<std::size_t> newest_pending;  ///< An index into `calls`.
};

/// The dumps of one world.
struct TraceSet {
  std::string world;
  int world_size = 0;
  std::map<int, Dump> dumps;
  std::vector<std::string> notes;  ///< Messages about files that were skipped or only partly read.
};

/// Reads files, and the *.json files of folders, and keeps the latest dump of each rank of the latest world.
/// Throws if there is none, or if one has a version that is too new.
TraceSet read_traces(std::span<const std::filesystem::path> paths);

}  // namespace tutti::cli::trace
