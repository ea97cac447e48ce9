#pragma once

#include "base/bytes.hpp"
#include "operation/group_state.hpp"

/// When a call goes wrong, its rank asks the others for the status of that call with them.
namespace tutti::runtime {

/// Where messages are relayed, a reply goes to every rank, and serves all who ask about that call within this time.
inline constexpr Duration shared_reply_interval = std::chrono::milliseconds(100);

struct StatusRequest {
  /// The request about a pending call of `group`.
  static StatusRequest about(const Operation& operation, const GroupState& group, std::uint64_t id);

  [[nodiscard]] bool has_subject_of(const StatusRequest& other) const noexcept {
    return key == other.key && number == other.number && position == other.position;
  }

  std::uint64_t id;  ///< Tells one rank's queries apart.
  std::uint64_t key;
  std::int64_t number;
  /// The call's place among those with its key on which the ranks have yet to agree. This serves where a rank has not
  /// numbered them, but may lead to another call there. For a send or a receive, this and `number` are `unnumbered`,
  /// and only `StatusReply::activity` is wanted.
  std::int64_t position;
};

struct StatusReply {
  /// The reply to `request`, but for its `activity`. `group` is null if it is not open here.
  static StatusReply to(const StatusRequest& request, const GroupState* group);
  static StatusReply read(ByteReader& reader);
  void write(ByteWriter& writer) const;

  StatusRequest request{};
  bool has_made_call = false;
  std::string activity;  ///< What the rank is doing, as the end of a sentence.

  bool is_pending = false;  ///< That very call is pending, so that `signature` and `site` are known.
  bool lacks_input = false;
  Signature signature;
  std::string site;
  std::vector<int> heard_from;  ///< The neighbours that the rank knows to have made the call.
};

/// What this rank is doing: the pending call that it began last, or else the call that ended last.
std::string describe_activity(const GroupLists& groups, const FlightRecorder& recorder, const TimeSource& time);

}  // namespace tutti::runtime
