#pragma once

#include "simulator/history.hpp"

namespace tutti::simulator {

/// Prints a run's scenario, and then all that happened in it, in order of time.
void print_report(const Scenario& scenario, const History& history);

}  // namespace tutti::simulator
