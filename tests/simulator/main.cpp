// Runs the production world for all ranks on one thread, under faults that a seed decides.
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ctime>
#include <limits>

#include "base/assert.hpp"
#include "base/text.hpp"
#include "simulator/checker.hpp"
#include "simulator/report.hpp"
#include "simulator/simulation.hpp"

namespace tutti::simulator {
namespace {

constexpr std::string_view usage =
    R"(Usage: simulator [--seeds COUNT] [--first SEED] [--ranks COUNT] [--failures COUNT] [--replay SEED]

  --seeds     How many seeds to run (default 2000)
  --first     The first of them (default 0)
  --ranks     The size of the world (by default each seed's own)
  --failures  Stop when this many have failed (default 10)
  --replay    Run one seed, and print all that happens
)";

/// A run's limit in real time, far more than any needs.
constexpr unsigned most_seconds = 600;

struct Options {
  int seeds = 2000;
  int first = 0;
  int ranks = 0;
  int failures = 10;
  bool is_replay = false;
};

std::optional<Options> parse_options(std::span<char*> words) {
  Options options;
  for (; words.size() >= 2; words = words.subspan(2)) {
    const std::string_view name = words[0];
    const int number = parse_integer<int>(words[1]).value_or(-1);
    if (number < 0) return std::nullopt;
    if (name == "--seeds") {
      options.seeds = number;
    } else if (name == "--ranks") {
      options.ranks = number;
    } else if (name == "--failures") {
      options.failures = number;
    } else if (name == "--first" || name == "--replay") {
      options.first = number;
      options.is_replay = name == "--replay";
    } else {
      return std::nullopt;
    }
  }
  if (options.is_replay) options.seeds = 1;
  if (options.seeds > std::numeric_limits<int>::max() - options.first) return std::nullopt;
  return words.empty() ? std::optional(options) : std::nullopt;
}

std::array<char, 160> crash_message;

void print_crash_message() {
  std::ignore = ::write(STDERR_FILENO, crash_message.data(), std::strlen(crash_message.data()));
}

/// Makes a crash, a failed assertion, or a progress pass that never ends, name its seed too.
void prepare_for_crashes() {
  for (const int signal : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGSEGV}) {
    struct sigaction old{};
    ::sigaction(signal, nullptr, &old);
    if (old.sa_handler != SIG_DFL) continue;  // A sanitizer's report is worth more.
    std::ignore = std::signal(signal, [](int caught) {
      print_crash_message();
      std::ignore = std::signal(caught, SIG_DFL);
      std::ignore = std::raise(caught);
    });
  }
}

void check(const Simulation& simulation, Tally& tally) {
  for (int epoch = 0; epoch < std::ssize(simulation.history.epochs); ++epoch) {
    check_calls(simulation.history, epoch, tally);
    check_shrink(simulation.history, epoch, simulation.scenario.shrink_timeout, tally);
  }
  for (int rank = 0; rank < simulation.cluster.size(); ++rank) {
    if (simulation.processes[rank].is_running()) throw Violation(fmt::format("rank {} hangs", rank));
    if (simulation.processes[rank].has_world()) throw Violation(fmt::format("rank {} has leaked its world", rank));
    tally["sleeps in wait()"] += simulation.processes[rank].blocking_sleeps();
  }
  tally["faults"] += std::ranges::count_if(simulation.history.injected_faults, [](const InjectedFault& injected) {
    return injected.kind != Fault::Kind::partition;
  });
  tally["resets"] += std::ssize(simulation.history.resets);
  tally["worlds with relayed messages"] += simulation.scenario.hardware.is_relayed ? 1 : 0;
  tally["links partitioned"] +=
      std::ranges::count(simulation.history.injected_faults, Fault::Kind::partition, &InjectedFault::kind);
}

/// Returns whether every promise was kept.
bool run_seed(int seed, const Options& options, Tally& tally) {
  const std::string size = options.ranks > 0 ? fmt::format(" --ranks {}", options.ranks) : "";
  const auto report = [&](std::string_view verdict) {
    return fmt::format("seed {0} failed: {1}\n  to see it: simulator --replay {0}{2}\n", seed, verdict, size);
  };
  crash_message[report("it crashed or got stuck").copy(crash_message.data(), crash_message.size() - 1)] = '\0';
  ::alarm(most_seconds);
  const Scenario scenario(seed, options.ranks);
  Simulation simulation(scenario);
  std::string verdict;
  try {
    const std::uint64_t digest = simulation.timeline.run_all();
    check(simulation, tally);
    // A seed is worth printing only if it gives the same run again.
    if (seed % 100 == 1) {
      Simulation again(scenario);
      if (again.timeline.run_all() != digest) throw Violation("a second run differed");
      ++tally["replays identical"];
    }
  } catch (const std::exception& error) {
    verdict = error.what();
  }
  if (options.is_replay) print_report(scenario, simulation.history);
  if (verdict.empty()) return true;
  fmt::print("{}", report(verdict));
  std::ignore = std::fflush(stdout);
  return false;
}

int run_seeds(const Options& options) {
  // Keeps each simulated connection from mapping and unmapping its buffers.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  assertions_are_on = true;
  prepare_for_crashes();
  Tally tally;
  int passed = 0;
  int failed = 0;
  while (passed + failed < options.seeds && failed < std::max(options.failures, 1)) {
    ++(run_seed(options.first + passed + failed, options, tally) ? passed : failed);
  }
  for (const auto& [what, count] : tally) fmt::print("{:>10} {}\n", count, what);
  const double seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  fmt::print("{} passed, {} failed, in {:.1f} s of a core\n", passed, failed, seconds);
  return failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::simulator

// NOLINTNEXTLINE(readability-identifier-naming,misc-use-internal-linkage): AddressSanitizer calls it by this name.
extern "C" void __asan_on_error() { tutti::simulator::print_crash_message(); }

int main(int argc, char** argv) {
  const auto options = tutti::simulator::parse_options(std::span(argv, argc).subspan(1));
  if (options) return tutti::simulator::run_seeds(*options);
  fmt::print(stderr, "{}", tutti::simulator::usage);
  return 2;
}
