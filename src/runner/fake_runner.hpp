#pragma once

#include "operation/group_sink.hpp"

namespace tutti::runtime {

/// Runs the calls of a group that has no real peers. Every peer is taken to have made the same call as this rank.
class FakeRunner final : public Runner {
 public:
  explicit FakeRunner(GroupSink& group) noexcept : group_(group) {}

  void start(Operation& operation) override {
    if (!operation.is_waiting_for_input()) on_inputs_ready(operation);
  }
  void on_inputs_ready(Operation& operation) override;

 private:
  GroupSink& group_;
};

}  // namespace tutti::runtime
