#pragma once

#include "backend/staging_backend.hpp"
#include "runner/sequencer.hpp"

namespace tutti::runtime {

/// One public `Backend` of a group, and the sequencer that gives it launches one at a time.
class Lane final : private Sequencer::Target, private Polled {
 public:
  Lane(GroupSink& group, const RunnerServices& services, const BackendInfo& info, DeviceType device, int index);

  [[nodiscard]] Sequencer& sequencer() noexcept { return sequencer_; }
  /// As `PolledBackend::stall_cause`.
  [[nodiscard]] std::string stall_cause() const;
  /// As `Runner::stop`.
  void stop(const Error& why);

 private:
  class AllGatherForThreads;

  void launch(const Collective& fused, const std::vector<Operation*>& calls) override;
  bool try_to_alias(const Collective& call);
  void abort_launch() noexcept override;
  bool poll() override;

  GroupSink& group_;
  transport::shm::Arena& arena_;
  Sequencer sequencer_;
  std::shared_ptr<AllGatherForThreads> all_gather_;
  std::unique_ptr<Backend> backend_;
  PolledBackend* polled_ = nullptr;  // These two are the backend, if it is one.
  StagingBackend* staging_ = nullptr;
  Collective aliased_;                  // The launch, on a second mapping of its tensor.
  const std::byte* exposed_ = nullptr;  // That tensor, if the library may write to it.
  bool is_aborted_ = false;
  bool is_done_ = false;  // A polled backend has ended its launch, with `outcome_`.
  std::optional<Error> outcome_;
};

}  // namespace tutti::runtime
