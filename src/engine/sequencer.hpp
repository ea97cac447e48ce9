#pragma once

#include <deque>
#include <future>
#include <unordered_map>

#include "engine/errand.hpp"

namespace tutti::runtime {

/// Feeds a `Backend` the calls of one group, in one order that every rank has agreed to, whatever their keys.
///
/// 1. Each call's signatures are compared on the native backend, which also brings rank 0 each rank's ticket for the
///    call, once its input is ready there.
/// 2. When the backend is free, rank 0 picks the oldest such call, adds any that can be fused with it, and sends
///    every rank its tickets for them. Only rank 0's timing is involved, so the ranks cannot disagree.
/// 3. All launch. A native barrier follows, so that no call finishes while a peer is still inside the backend.
class Sequencer final : public Deferred {
 public:
  Sequencer(Communicator& group, const BackendInfo& backend);
  /// For a backend that is part of the engine, and connects by itself.
  Sequencer(Communicator& group, std::unique_ptr<Backend> backend, Errands::Lane lane);

  /// Gives the operation a ticket, and returns what the native backend should move for it.
  const Collective& enrol(Operation& operation);
  void on_agreed(Operation& operation);

  /// Whether some call is past the point at which the native backend would notice a rank's leaving.
  [[nodiscard]] bool needs_every_rank() const noexcept { return !entries_.empty(); }
  /// The calls of the launch that is under way.
  [[nodiscard]] const std::vector<Operation*>& launched() const noexcept { return launched_; }
  /// The group has failed or closed. It finishes only the operations that are `is_in_backend`.
  void stop(const Error& why);

 private:
  struct Entry {
    Operation* operation = nullptr;
    std::vector<std::uint64_t> tickets;  // At rank 0, every rank's; elsewhere only its own.
    Collective gather;
    bool is_agreed = false;
  };

  class Bootstrap;

  void run_deferred() override;
  void choose_next();
  void listen_for_next();
  void launch();
  void on_launch_done(const std::optional<Error>& error);

  Communicator& group_;
  Errands errands_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::uint64_t last_ticket_ = 0;
  std::deque<std::uint64_t> agreed_;  // At rank 0: not yet chosen.
  std::vector<std::uint64_t> next_;   // Chosen, but not yet launched.
  bool is_listening_ = false;
  bool is_stopped_ = false;

  std::vector<Operation*> launched_;
  Collective fused_;

  std::shared_ptr<Bootstrap> bootstrap_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace tutti::runtime
