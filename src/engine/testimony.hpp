#pragma once

#include "base/bytes.hpp"
#include "engine/operation.hpp"

/// When a call goes wrong, its rank asks the others what has become of that call with them.
namespace tutti::runtime {

struct Question {
  /// About a pending call of `group`.
  static Question about(const Operation& operation, const Communicator& group, std::uint64_t id);

  std::uint64_t id;  ///< Comes back in the answer.
  std::uint64_t key;
  std::int64_t number;
  /// Its place among the calls with its key on which the ranks have yet to agree. This serves where a rank has not
  /// numbered them, but may lead to another call there. For a send or a receive, both are `unnumbered`, and only
  /// `Answer::activity` is wanted.
  std::int64_t position;
};

struct Answer {
  /// It only reads the engine.
  static Answer to(const Question& question, std::uint64_t context, Engine& engine);
  static Answer read(ByteReader& reader);
  void write(ByteWriter& writer) const;

  std::uint64_t id = 0;
  bool has_made_it = false;
  std::string activity;  ///< What the rank is doing, as the end of a sentence.

  bool is_pending = false;  ///< The very call is, so that `signature` and `site` are known.
  bool lacks_input = false;
  Signature signature;
  std::string site;
  std::vector<int> heard_from;  ///< The neighbours that it knows to have made the call.
};

/// As in "main.cpp:12".
std::string text_of(const CallSite& site);

}  // namespace tutti::runtime
