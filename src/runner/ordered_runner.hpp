#pragma once

#include <array>

#include "backend/names.hpp"
#include "runner/lane.hpp"
#include "runner/transfer_runner.hpp"

namespace tutti::runtime {

/// Runs collectives on a public `Backend`, such as Gloo or MPI. It gives each to a lane, by what all ranks know of it.
class OrderedRunner final : public TransferRunner {
 public:
  OrderedRunner(GroupSink& group, const RunnerServices& services, BackendInfo backend, DeviceType device);

  void start(Operation& operation) override;
  [[nodiscard]] std::optional<StallCause> stall_cause() const override;
  [[nodiscard]] bool needs(MemberState state) const noexcept override;
  void stop(const Error& why) override;

 private:
  void on_matched(Operation& operation) override;
  Sequencer& sequencer_for(const Call& call);

  const BackendInfo backend_;
  const DeviceType device_;
  std::array<std::unique_ptr<Lane>, most_lanes> lanes_;
};

}  // namespace tutti::runtime
