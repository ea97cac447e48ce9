#pragma once

#include <deque>
#include <unordered_map>

#include "runner/internal_calls.hpp"
#include "runner/services.hpp"

namespace tutti::runtime {

/// Launches the calls of one group one at a time, in an order that every rank has agreed to, whatever their keys.
///
/// 1. Each call's transfer compares its signatures. It also brings rank 0 each rank's id for the call, once the call's
///    input is ready there.
/// 2. When no launch is under way, rank 0 picks the oldest such call, adds any that can be fused with it, and sends
///    every rank its ids for them. Only rank 0's timing is involved, so the ranks cannot disagree.
/// 3. All launch. A native barrier or the target's own confirmation follows, so that no call finishes while a peer is
///    still inside the backend.
class Sequencer final : public Deferred {
 public:
  /// What a sequencer launches on.
  class Target {
   public:
    /// Runs `fused`, which is `calls` laid end to end, as `Backend::launch` does. Both stay valid until `done`.
    virtual void launch(const Collective& fused, const std::vector<Operation*>& calls, Backend::Done done) = 0;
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

  /// Gives the operation an id, and returns what its transfer should move.
  const Collective& enqueue(Operation& operation);
  /// The operation's transfer has succeeded, and has been released.
  void on_matched(Operation& operation);

  /// Whether some call is past the point at which its transfer would notice that a rank has left.
  [[nodiscard]] bool needs_every_rank() const noexcept { return !entries_.empty(); }
  /// Launches nothing more. It still finishes the operations of a launch that is under way.
  void stop();

 private:
  using CallId = std::uint64_t;

  struct Entry {
    Operation* operation = nullptr;
    std::vector<CallId> ids;  // At rank 0, every rank's id for the call. Elsewhere only this rank's.
    Collective gather;
    bool is_matched = false;
  };

  void run_deferred() override;
  void choose_next();
  void listen_for_next();
  void launch();
  void on_launch_done(const std::optional<Error>& error);

  GroupSink& group_;
  Target& target_;
  const std::int64_t fusion_bytes_;
  InternalCalls calls_;
  std::unordered_map<CallId, Entry> entries_;
  CallId last_id_ = 0;
  std::deque<CallId> matched_;  // At rank 0: the calls that it has yet to choose.
  std::vector<CallId> next_;    // The calls of the next launch, or of the one that is under way.
  bool is_listening_ = false;
  bool is_stopped_ = false;

  std::vector<Operation*> launched_;
  Collective fused_;
};

}  // namespace tutti::runtime
