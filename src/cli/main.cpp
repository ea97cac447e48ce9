// The `tutti` command line. CLI11 is slow to compile, so no other file includes it.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <span>

#include "cli/launch/launch.hpp"

namespace tutti::cli {
namespace {

constexpr int usage_status = 2;
constexpr int max_ranks = 4096;
constexpr double max_kill_after_seconds = 86400;

/// Declares `tutti run`, and returns the option that takes the program and its arguments.
const CLI::Option* declare_run(CLI::App& run, LaunchOptions& options) {
  run.add_option("-n,--ranks", options.ranks, "How many ranks to start")->required()->check(CLI::Range(1, max_ranks));
  run.add_flag("--keep-going", options.keep_going, "Let the other ranks go on when one fails");
  run.add_flag("--label", options.label, "Pass output on in whole lines, each starting with its rank");
  run.add_flag("!--no-bind", options.bind, "Do not give each rank its own cores");
  run.add_option("--kill-after", options.kill_after_seconds, "Seconds from asking the ranks to stop to killing them")
      ->check(CLI::Range(0.0, max_kill_after_seconds))
      ->capture_default_str();
  run.positionals_at_end();
  return run.add_option("PROGRAM", options.command, "The program, then its arguments")->required();
}

int dispatch(std::span<char*> words) {
  CLI::App app("Collective communication for C++ programs on an Asio event loop", "tutti");
  app.set_version_flag("--version", "tutti " TUTTI_CLI_VERSION);
  app.require_subcommand(0, 1);

  LaunchOptions launch_options;
  CLI::App& run = *app.add_subcommand("run", "Start the ranks of a job on this host");
  const CLI::Option* program = declare_run(run, launch_options);

  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }

  if (run.parsed()) {
    // CLI11 would split an argument like "[1,2]", so the program gets the words as they were typed.
    const auto command = words.last(std::ranges::count(run.parse_order(), program));
    launch_options.command.assign(command.begin(), command.end());
    return launch(launch_options);
  }
  fmt::print(stderr, "{}", app.help());
  return usage_status;
}

}  // namespace
}  // namespace tutti::cli

int main(int argc, char** argv) {
  try {
    return tutti::cli::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tutti: %s\n", error.what());
    return 1;
  }
}
