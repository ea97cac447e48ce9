#include "simulator/simulation.hpp"

namespace tutti::simulator {
namespace {

/// A run's limit of events, far more than any needs.
std::int64_t most_events(const Hardware& hardware) {
  return 200'000 * std::ssize(hardware.hosts) * std::ssize(hardware.hosts);
}

}  // namespace

Simulation::Simulation(const Scenario& given)
    : scenario(given), timeline(most_events(given.hardware)), cluster(given.hardware, timeline, ~given.seed) {
  for (int rank = 0; rank < cluster.size(); ++rank) processes.emplace_back(cluster, rank);
  for (Process& process : processes) process.run(run_rank(*this, process.open_world()));
}

/// After a run that went wrong, the ranks that are left must not wake each other as they go.
Simulation::~Simulation() {
  for (int rank = 0; rank < cluster.size(); ++rank) cluster.kill(rank);
  for (int rank = 0; rank < cluster.size(); ++rank) cluster.hooks(rank).wake = cluster.hooks(rank).signal = [] {};
}

Epoch& Simulation::enter(int epoch, const std::vector<int>& members) {
  if (epoch < std::ssize(history.epochs)) return history.epochs[epoch];
  Epoch& record = history.epochs.emplace_back(
      Epoch{.members = members, .script = scenario.script_for(epoch, static_cast<int>(members.size()))});
  for (const Step& step : record.script.steps) {
    std::vector<int> group = record.script.groups[step.group];
    for (int& member : group) member = members[member];
    record.outcomes.emplace_back(group.size());
    record.expectations.emplace_back(step, std::move(group), scenario.hardware.hosts,
                                     step.producer < 0 ? nullptr : &record.expectations[step.producer]);
  }
  return record;
}

void Simulation::reach(int rank, int epoch, bool is_in_vote) {
  for (const Fault& fault : scenario.faults) {
    if (fault.rank != rank || fault.epoch != epoch || fault.is_in_vote != is_in_vote) continue;
    const auto inject_fault = [this, &fault] { inject(fault); };
    fault.actions > 0 ? cluster.arm_countdown(rank, fault.actions, inject_fault)
                      : timeline.in(fault.delay, inject_fault);
  }
}

void Simulation::inject(const Fault& fault, bool is_scripted) {
  using enum Fault::Kind;
  const int rank = fault.rank;
  if (cluster.has_ended(rank)) return;
  const Instant until = fault.kind == kill || fault.kind == sever ? never : timeline.now() + fault.length;
  const int peer = fault.kind == cut || fault.kind == sever ? cluster.random.below(cluster.size()) : rank;
  if ((fault.kind == cut || fault.kind == sever) && cluster.share_host(rank, peer)) return;
  switch (fault.kind) {
    case kill: cluster.kill(rank); break;
    case freeze: cluster.freeze(rank, fault.length); break;
    case stall: processes[rank].stall(fault.length); break;
    case partition: return this->partition(rank, until);
    case cut: cluster.cut(rank, peer, until); break;
    case reset: return reset_connections(rank);
    case sever: cluster.sever(rank, peer, /*breaks_control=*/cluster.random.one_in(2)); break;
  }
  history.injected_faults.push_back({fault.kind, rank, peer, timeline.now(), until, is_scripted});
}

void Simulation::reset_connections(int rank) {
  for (int peer = 0; peer < cluster.size(); ++peer) {
    if (!cluster.share_host(rank, peer)) cluster.reset(rank, peer);
  }
  history.resets.push_back(timeline.now());
}

void Simulation::partition(int rank, Instant until) {
  for (const auto& [inside, outside] : cluster.partition(rank, until)) {
    history.injected_faults.push_back({Fault::Kind::partition, inside, outside, timeline.now(), until});
  }
}

}  // namespace tutti::simulator
