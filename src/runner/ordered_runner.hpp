#pragma once

#include "runner/sequencer.hpp"
#include "runner/transfer_runner.hpp"

namespace tutti::runtime {

/// Runs collectives on a public `Backend`, such as Gloo: one launch at a time, in the order that a `Sequencer` agrees.
class OrderedRunner final : public TransferRunner, private Sequencer::Target {
 public:
  OrderedRunner(GroupSink& group, const RunnerServices& services, const BackendInfo& backend);

  void start(Operation& operation) override;
  [[nodiscard]] bool needs(MemberState /*state*/) const noexcept override { return sequencer_.needs_every_rank(); }
  void stop(const Error& why) override;

 private:
  class BlockingAllGather;

  void on_matched(Operation& operation) override;
  void launch(const Collective& fused, const std::vector<Operation*>& /*calls*/, Backend::Done done) override {
    backend_->launch(fused, std::move(done));
  }
  void abort_launch() noexcept override { backend_->abort(); }

  Sequencer sequencer_;
  std::shared_ptr<BlockingAllGather> all_gather_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace tutti::runtime
