#pragma once

// Runs the scenarios as jobs. The ranks check their own results, and each that gets to the end says "done".

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <csignal>

#include "cli/process.hpp"

namespace tutti::test {

inline constexpr int killed = 128 + SIGKILL;

inline std::string job(int ranks, std::string_view scenario) {
  return fmt::format(R"("$TUTTI" run -n {} --keep-going "$SCENARIO" {})", ranks, scenario);
}

/// Runs a job, checks its status and how many ranks finished, and prints its measurements.
inline Outcome check_job(const std::string& command, int finishers, int status = 0) {
  Outcome outcome = run(command);
  INFO(command, "\n", outcome.out, outcome.err);
  int done = 0;
  for (const std::string& line : lines_of(outcome.out)) {
    if (line.starts_with("done")) ++done;
    if (line.starts_with('#')) fmt::print("{}\n", line);
  }
  CHECK(done == finishers);
  CHECK(outcome.status == status);
  CHECK_FALSE(contains(outcome.err, "exited with status"));
  return outcome;
}

}  // namespace tutti::test
