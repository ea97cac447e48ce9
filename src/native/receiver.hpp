#pragma once

#include <unordered_set>
#include <utility>

#include "base/range_set.hpp"
#include "native/matcher.hpp"
#include "native/transfer_table.hpp"

namespace tutti::native {

/// A frame that no peer should have sent.
struct Violation {
  std::uint64_t context;
  int world_rank;
  const char* what;
  bool is_stray;  ///< The frame's only fault is that its transfer is not here, as may be once its group has gone.
};

/// Checks each frame that arrives, gives it to its transfer, and wakes or fails that transfer.
///
/// Every frame is used, kept as unexpected, or reported as a violation. Only those of a revoked group or a
/// retired scope are dropped.
class Receiver {
 public:
  Receiver(TransferTable& transfers, std::size_t chunk_bytes) noexcept
      : transfers_(transfers), chunk_bytes_(chunk_bytes) {}

  /// Takes in a bounded number of frames from `peer`, and returns whether there were any.
  bool receive_from(Endpoint& peer);
  /// Takes in one frame that has been retained.
  void on_frame(RecvFrame& frame);
  /// Gives `link` the announcement that it has matched.
  void on_announcement(PeerState& link, RecvFrame& announcement);
  /// Where in a transfer's output the payload of an arriving frame belongs, or null if it cannot go there yet.
  std::byte* destination_of(const Endpoint& sender, const Header& header, std::size_t bytes) noexcept;

  /// Gives `link` its peer's announcement: now if that has come, or else when it does.
  void post(PeerState& link) {
    if (RecvFrame* announcement = matcher_.post(link)) on_announcement(link, *announcement);
  }
  /// Stops `link` from waiting for an announcement, if it still does.
  void withdraw(PeerState& link) noexcept {
    if (link.is_linked()) matcher_.withdraw(link);
  }

  /// Drops a group's unexpected frames, and those that are still to come, until `forget`.
  void revoke(std::uint64_t context);
  /// Drops a group's unexpected frames, and all record of the group.
  void forget(std::uint64_t context) noexcept;
  /// As `revoke` for a scope, whose peers need not ever say that they have sent their last frame. So nothing undoes it.
  void retire(std::uint64_t context);
  [[nodiscard]] bool is_retired(std::uint64_t context) const noexcept { return retired_.contains(context); }

  /// Those that have come. Their owner removes them.
  [[nodiscard]] std::vector<ScopeEnd>& scope_ends() noexcept { return scope_ends_; }

  [[nodiscard]] bool has_violations() const noexcept { return !violations_.empty(); }
  std::vector<Violation> take_violations() noexcept { return std::exchange(violations_, {}); }
  [[nodiscard]] Matcher& matcher() noexcept { return matcher_; }
  [[nodiscard]] const Matcher& matcher() const noexcept { return matcher_; }

 private:
  static constexpr std::size_t most_retired_ranges = 16384;

  [[nodiscard]] bool drops_frames_of(std::uint64_t context) const noexcept {
    return revoked_.contains(context) || retired_.contains(context);
  }
  void on_scope_end(RecvFrame& frame);
  PeerState* link_for(const Header& header, const Endpoint& sender) noexcept;
  void reject(RecvFrame& frame, const char* what, bool is_stray = false);
  void on_data(PeerState& link, RecvFrame& frame);
  static void on_answer(PeerState& link, const RecvFrame& answer);
  void on_message(PeerState& link, const RecvFrame& announcement);
  void on_collective(PeerState& link, const RecvFrame& announcement);
  void fail_for_lost_payload(const PeerState& link, const RecvFrame& frame);

  TransferTable& transfers_;
  std::size_t chunk_bytes_;
  Matcher matcher_;
  std::unordered_set<std::uint64_t> revoked_;
  RangeSet retired_{most_retired_ranges};
  std::vector<Violation> violations_;
  std::vector<ScopeEnd> scope_ends_;
};

}  // namespace tutti::native
