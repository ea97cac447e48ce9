#pragma once

#include "base/bytes.hpp"
#include "engine/operation.hpp"

/// When a call goes wrong, its rank asks the others what has become of that call with them.
namespace tutti::engine {

struct Question {
  /// About a pending call of `group`.
  static Question about(const Operation& operation, const Communicator& group, std::uint64_t id);

  std::uint64_t id;  ///< Comes back in the answer.
  std::uint64_t key;
  /// The call's number if it has one. With another key, its place among the calls on which the ranks have yet to
  /// agree. For a send or a receive it is `unnumbered`, and only `Answer::activity` is wanted.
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

  bool is_pending = false;  ///< What follows is known only then.
  bool lacks_input = false;
  Signature signature;
  std::string site;
  std::vector<int> heard_from;  ///< The neighbours that it knows to have made the call.
};

/// As in "main.cpp:12".
std::string text_of(const CallSite& site);

}  // namespace tutti::engine
