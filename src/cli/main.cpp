// The `tutti` command line. CLI11 is slow to compile, so no other file includes it.
#include <fmt/format.h>
#include <tutti/version.hpp>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <span>

#include "cli/bench/bench.hpp"
#include "cli/doctor/doctor.hpp"
#include "cli/launch/launch.hpp"
#include "cli/launch/posix.hpp"
#include "cli/trace/trace.hpp"

namespace tutti::cli {
namespace {

constexpr int usage_status = 2;
constexpr int max_ranks = 4096;
constexpr int max_restarts = 1'000'000;
constexpr int max_burst = 65536;
constexpr std::uint64_t max_bytes = std::uint64_t{1} << 40;
constexpr double max_seconds = 86400;

/// Checks a number of seconds. CLI11's own range check lets NaN through.
const CLI::Validator seconds_check(
    [](const std::string& text) {
      double value = 0;
      const bool valid = CLI::detail::lexical_cast(text, value) && value >= 0 && value <= max_seconds;
      return valid ? std::string() : fmt::format("{} is not from 0 to {} seconds", text, max_seconds);
    },
    "");

/// Checks that a number is positive. It must come after `seconds_check`, which has found a number.
const CLI::Validator positive_check(
    [](const std::string& text) { return std::strtod(text.c_str(), nullptr) > 0 ? "" : text + " is not above 0"; }, "");

/// Declares an option that takes the name of one of `values`.
template <class Enum, std::size_t Count>
void add_choice(CLI::App& app, const std::string& flag, Enum& target, const std::array<Enum, Count>& values,
                const std::string& help) {
  std::vector<std::string> names;
  names.reserve(Count);
  for (const Enum value : values) names.emplace_back(name_of(value));
  const auto choose = [&target, values, names](const std::string& name) {
    target = values.at(std::ranges::find(names, name) - names.begin());
  };
  app.add_option_function<std::string>(flag, choose, help)
      ->check(CLI::IsMember(names))
      ->default_str(std::string(name_of(target)));
}

/// Turns a size like 16K into digits.
std::string to_bytes(const std::string& size) {
  try {
    std::string bytes = size;
    if (CLI::AsSizeValue(/*kb_is_1000=*/false)(bytes).empty() && std::stoull(bytes) <= max_bytes) return bytes;
  } catch (const CLI::ValidationError&) {
    // CLI11's own message leaves out the value.
  }
  throw CLI::ValidationError(fmt::format("'{}' is not a size from 0 to 1T, such as 8, 16K or 4MiB", size));
}

CLI::Option* in_bytes(CLI::Option* option) { return option->transform(to_bytes)->type_name("BYTES"); }

/// Declares `tutti run`, and returns the option that takes the program and its arguments.
const CLI::Option* declare_run(CLI::App& run, LaunchOptions& options) {
  run.add_option("-n,--ranks", options.ranks, fmt::format("How many ranks to start, from 1 to {}", max_ranks))
      ->required()
      ->check(CLI::Range(1, max_ranks))
      ->option_text("N REQUIRED");
  run.add_flag("--keep-going", options.keep_going, "Let the other ranks go on when one fails");
  run.add_option("--max-restarts", options.max_restarts,
                 "Start a rank that fails again, up to this often in all, and make the job elastic")
      ->check(CLI::Range(0, max_restarts))
      ->option_text("N");
  run.add_flag("--label", options.label, "Pass output on in whole lines, each starting with its rank");
  run.add_flag_callback("--no-bind", [&options] { options.bind = false; }, "Do not give each rank its own cores");
  run.add_option("--kill-after", options.kill_after_seconds, "Seconds from asking the ranks to stop to killing them")
      ->type_name("SECONDS")
      ->check(seconds_check)
      ->capture_default_str();
  run.positionals_at_end();
  run.footer(
      "Each rank gets RANK, WORLD_SIZE and TUTTI_INIT. The exit status is that of the first rank to fail for good, or "
      "0.\n"
      "Example: tutti run -n 4 ./train --epochs 3");
  return run.add_option("PROGRAM", options.command, "The program, then its arguments")->required();
}

void declare_bench(CLI::App& bench, BenchOptions& options) {
  add_choice(bench, "-c,--collective", options.collective, bench_collectives, "The call to time");
  in_bytes(bench.add_option("-s,--sizes", options.sizes, "Sizes, with commas between them; K, M and G are binary"))
      ->delimiter(',')
      ->default_str("8,1K,16K,256K,4M,64M");
  add_choice(bench, "-d,--dtype", options.dtype, bench_dtypes, "The type of the elements");
  add_choice(bench, "-o,--op", options.op, bench_ops, "The reduction");
  add_choice(bench, "--memory", options.memory, bench_memories,
             "A std::vector, or Group::zeros refilled for each call");
  bench.add_option("--burst", options.burst, "Start this many calls together, and time them as one")
      ->check(CLI::Range(1, max_burst));
  in_bytes(bench.add_option("--fusion-bytes", options.fusion_bytes, "InitOptions::fusion_bytes; 0 turns fusion off"));
  bench.add_option("--seconds", options.seconds, "About how long to time each size")
      ->check(seconds_check)
      ->capture_default_str();
  bench.add_flag("--timer", options.timer, "Also measure how late a 1 ms timer on the same loop fires");
  bench.add_flag("--json", options.json, "Print JSON instead of a table");
}

void declare_doctor(CLI::App& doctor, DoctorOptions& options) {
  doctor.add_option("--timeout", options.timeout_seconds, "Seconds to wait for the other ranks, and for each check")
      ->type_name("SECONDS")
      ->check(seconds_check)
      ->check(positive_check)
      ->capture_default_str();
  doctor.add_flag("--json", options.json, "Print JSON instead of text");
  doctor.footer(
      "Start it as you would your program, once for each rank. The exit status is 1 if it finds a problem.\n"
      "Example: tutti run -n 2 tutti doctor");
}

void declare_trace(CLI::App& trace, TraceOptions& options) {
  trace.add_option("PATH", options.paths, "Dumps, or folders of them")->required();
  trace.add_option("--timeline", options.timeline, "Also write a timeline that Perfetto opens")->type_name("FILE");
  trace.add_flag("--json", options.json, "Print JSON instead of text");
  trace.footer(
      "A job writes its dumps to TUTTI_TRACE_DIR when a group fails. The exit status is 1 if none can be read.\n"
      "Example: tutti trace traces --timeline timeline.json");
}

int dispatch(std::span<char*> words) {
  CLI::App app("Collective communication for C++ programs on an Asio event loop", "tutti");
  app.set_version_flag("--version", fmt::format("tutti {}", version()));
  app.require_subcommand(0, 1);

  LaunchOptions launch_options;
  CLI::App& run = *app.add_subcommand("run", "Start the ranks of a job on this host");
  const CLI::Option* program = declare_run(run, launch_options);

  BenchOptions bench_options;
  CLI::App& benchmark = *app.add_subcommand("bench", "Time a collective and check its results");
  const CLI::Option* ranks =
      benchmark.add_option("-n,--ranks", launch_options.ranks, "Start this many ranks, instead of being one")
          ->check(CLI::Range(1, max_ranks));
  const CLI::Option* launched = benchmark.add_flag("--launched")->group("");  // Hidden. It tells a rank to ignore -n.
  declare_bench(benchmark, bench_options);

  DoctorOptions doctor_options;
  CLI::App& examine = *app.add_subcommand("doctor", "Show what Tutti detects and chooses, and try every pair of ranks");
  declare_doctor(examine, doctor_options);

  TraceOptions trace_options;
  CLI::App& trace = *app.add_subcommand("trace", "Say from a job's dumps which rank diverged at which call");
  declare_trace(trace, trace_options);

  // The footer is set last, since a subcommand takes the one that its parent has when it is added.
  app.footer("Each subcommand has its own --help. A bad command line exits with status 2.");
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
  ::unsetenv("TUTTI_ELASTIC");  // A doctor or a benchmark must not be admitted to a job that is running.
  if (benchmark.parsed()) {
    if (ranks->count() == 0 || launched->count() > 0) return bench(bench_options);
    launch_options.command = {std::filesystem::read_symlink("/proc/self/exe"), "bench", "--launched"};
    launch_options.command.insert(launch_options.command.end(), words.begin() + 2, words.end());
    return launch(launch_options);
  }
  if (examine.parsed()) return doctor(doctor_options);
  if (trace.parsed()) {
    explain_dumps(trace_options);
    return 0;
  }
  fmt::print(stderr, "{}", app.help());
  return usage_status;
}

}  // namespace
}  // namespace tutti::cli

int main(int argc, char** argv) {
  tutti::cli::open_standard_streams();
  try {
    return tutti::cli::dispatch({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tutti: %s\n", error.what());
    return 1;
  }
}
