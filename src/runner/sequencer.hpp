#pragma once

#include <deque>
#include <unordered_map>

#include "runner/internal_calls.hpp"
#include "runner/services.hpp"

namespace tutti::runtime {

/// Launches some calls of a group one at a time, in an order that every rank has agreed to, whatever their keys.
///
/// 1. Each call's transfer compares its signatures. Once its input is ready, it also reduces a `Proposal`.
/// 2. A rank that has no other call here *claims* the next launch for it. If all have, that is the next launch.
/// 3. Otherwise rank 0 picks the oldest matched call, adds any that can be fused with it, and sends every rank its ids
///    for them. Only rank 0's timing is involved, so the ranks cannot disagree.
/// 4. All launch. A native barrier or the target's own confirmation follows, so that no call finishes while a peer is
///    still inside the backend.
class Sequencer final : public Deferred {
 public:
  /// What a sequencer launches on.
  class Target {
   public:
    /// Runs `fused`, which is `calls` laid end to end. Both stay valid until it has had `on_launch_done` called, which
    /// it must do later and not from here. If it throws, nothing was launched.
    virtual void launch(const Collective& fused, const std::vector<Operation*>& calls) = 0;
    /// Makes the launch that is under way end soon.
    virtual void abort_launch() noexcept = 0;
    /// Takes on learning that a launch has ended on every rank, and making its calls succeed. If this returns false,
    /// the sequencer does that with a barrier.
    virtual bool confirm(const std::vector<Operation*>& /*calls*/) { return false; }

   protected:
    ~Target() = default;
  };

  Sequencer(GroupSink& group, const RunnerServices& services, InternalTag tag, Target& target)
      : group_(group), target_(target), fusion_bytes_(services.fusion_bytes), calls_(group, services.protocol, tag) {}

  /// Gives the operation an id, and returns what its transfer should move. It `is_ready` if that transfer starts
  /// unpaused, and so is sure to finish once every rank has started it.
  const Collective& enqueue(Operation& operation, bool is_ready);
  /// The operation's transfer has succeeded, and has been released.
  void on_matched(Operation& operation);

  void on_launch_done(const std::optional<Error>& error);
  /// A way for any thread to have `on_launch_done` called.
  [[nodiscard]] Backend::Done done_from_any_thread();

  /// Whether some call is past the point at which its transfer would notice that a rank has left.
  [[nodiscard]] bool needs_every_rank() const noexcept { return !entries_.empty(); }
  /// Whether a launch is under way on this rank, or may still be on another.
  [[nodiscard]] bool is_launching() const noexcept { return !launched_.empty() || (unconfirmed_ > 0 && !is_stopped_); }
  /// Launches nothing more. It still finishes the operations of a launch that is under way.
  void stop();

 private:
  using CallId = std::uint64_t;

  /// What a rank says with each call. All get the greatest of each member, so a value and its complement show whether
  /// all said the same.
  struct Proposal {
    [[nodiscard]] bool is_claim_unanimous() const noexcept { return position == ~claimed_position && key == ~not_key; }

    CallId id_at_leader = 0;
    std::uint64_t position = 0;  // The number of the next launch to be decided, from 1.
    // The rank's standing claim, which may be for an earlier call. One key names the same call on all that have it.
    std::uint64_t claimed_position = ~std::uint64_t{0};  // As a complement.
    std::uint64_t key = 0;
    std::uint64_t not_key = 0;
    std::uint64_t is_unclaimed = 0;  // The claim is not for this call.
    std::uint64_t longest_share = 0;
  };

  struct Entry {
    Operation* operation = nullptr;
    Proposal proposal;
    Collective agreement;
  };

  void run_deferred() override;
  [[nodiscard]] bool is_due(CallId id_at_leader) const;
  void decide(std::span<const CallId> ids_at_leader);
  void choose_next();
  void follow_leader();
  void launch();

  GroupSink& group_;
  Target& target_;
  const std::int64_t fusion_bytes_;
  InternalCalls calls_;
  std::unordered_map<CallId, Entry> entries_;
  CallId last_id_ = 0;
  std::uint64_t position_ = 1;
  std::optional<std::uint64_t> claimed_key_;
  std::unordered_map<CallId, const Entry*> matched_;  // The calls that await rank 0's choice, by its ids.
  std::deque<CallId> oldest_first_;                   // At rank 0: their order.
  std::vector<CallId> chosen_;                        // Elsewhere: a choice that cannot be followed yet.
  bool is_listening_ = false;
  bool is_stopped_ = false;

  std::vector<Operation*> next_;
  std::vector<Operation*> launched_;
  Collective fused_;
  int unconfirmed_ = 0;
};

}  // namespace tutti::runtime
