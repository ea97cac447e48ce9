#pragma once

#include "simulator/process.hpp"

namespace tutti::simulator {

/// What the ranks of one run share. It also injects the scenario's faults.
class Simulation {
 public:
  explicit Simulation(const Scenario& given);
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  /// The record of an epoch, which is begun by the first rank to reach it.
  Epoch& enter(int epoch, const std::vector<int>& members);
  /// Arms the faults that were waiting for `rank` to reach this point.
  void reach(int rank, int epoch, bool is_in_vote);
  void inject(const Fault& fault, bool is_scripted = false);

  const Scenario& scenario;
  Timeline timeline;
  History history;
  Cluster cluster;
  std::deque<Process> processes;

 private:
  void reset_connections(int rank);
  void partition(int rank, Instant until);
};

/// The whole program of a rank, which uses nothing of Tutti but its public API.
Routine run_rank(Simulation& simulation, Group world);

}  // namespace tutti::simulator
