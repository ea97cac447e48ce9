#pragma once

#include "runner/gpu/confirmer.hpp"
#include "runner/gpu/gpu_connection.hpp"
#include "runner/sequencer.hpp"

namespace tutti::runtime {

/// The target of a group's sequencer for `LaunchOrder::agreed`. A sequencer orders only one group's calls, so this
/// first agrees on the launch's place among those of the other groups, through `GpuOrder`.
class AgreedLaunch final : public Sequencer::Target {
 public:
  AgreedLaunch(GroupSink& group, const RunnerServices& services, GpuConnection& connection, Confirmer& confirmer,
               Sequencer& sequencer) noexcept
      : group_(group),
        order_(services.gpu_order),
        connection_(connection),
        confirmer_(confirmer),
        sequencer_(sequencer),
        proposals_(group, services.protocol, InternalTag::gpu) {}

  void launch(const Collective& fused, const std::vector<Operation*>& calls) override;
  void abort_launch() noexcept override;
  bool confirm(const std::vector<Operation*>& calls) override;

 private:
  void propose();
  void submit();

  GroupSink& group_;
  GpuOrder& order_;
  GpuConnection& connection_;
  Confirmer& confirmer_;
  Sequencer& sequencer_;
  InternalCalls proposals_;
  const Collective* fused_ = nullptr;
  const std::vector<Operation*>* calls_ = nullptr;
  Backend::Done done_;  // Until the launch is submitted.
  std::optional<GpuOrder::Timestamp> timestamp_;
  std::shared_ptr<GpuOperands> operands_;
};

}  // namespace tutti::runtime
