#pragma once

#include "simulator/process.hpp"

namespace tutti::simulator {

/// What the ranks of one run share. It also injects the scenario's faults.
class Stage {
 public:
  explicit Stage(const Scenario& given);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  /// The record of an epoch, which is begun by the first rank to reach it.
  Epoch& enter(int epoch, const std::vector<int>& members);
  /// Arms the faults that were waiting for `rank` to reach this point.
  void reach(int rank, int epoch, bool is_in_vote);
  void strike(const Fault& fault, bool is_scripted = false);

  const Scenario& scenario;
  Timeline timeline;
  History history;
  Cluster cluster;
  std::deque<Process> processes;

 private:
  void partition(int rank, Instant until);
};

/// The whole program of a rank, which uses nothing of Tutti but its public API.
Routine live(Stage& stage, Group world);

}  // namespace tutti::simulator
