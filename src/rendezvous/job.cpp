#include "rendezvous/job.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::rendezvous {
namespace {

/// A number, and the name under which the user gave it.
struct Setting {
  const char* name;
  std::optional<int> value;
};

Setting read_number(const char* variable) {
  const std::optional<std::string> text = read_variable(variable);
  if (!text) return {.name = variable, .value = std::nullopt};
  int number = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, number);
  if (error != std::errc{} || stop != end)
    reject("{}='{}' is not a whole number that fits in 32 bits", variable, *text);
  return {.name = variable, .value = number};
}

/// The variables in which a launcher gives a process its place.
struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
};

/// Innermost first, since one may start another. A job that took itself for many worlds of one would sum nothing.
const Launcher& find_launcher() {
  static constexpr std::array<Launcher, 4> launchers{{
      {.rank = "RANK", .size = "WORLD_SIZE", .local_rank = "LOCAL_RANK"},
      {.rank = "OMPI_COMM_WORLD_RANK", .size = "OMPI_COMM_WORLD_SIZE", .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK"},
      {.rank = "PMI_RANK", .size = "PMI_SIZE", .local_rank = "MPI_LOCALRANKID"},
      // Not SLURM_NTASKS, which a batch script has even without srun.
      {.rank = "SLURM_PROCID", .size = "SLURM_STEP_NUM_TASKS", .local_rank = "SLURM_LOCALID"},
  }};
  if (read_variable(launchers.front().rank)) return launchers.front();
  const auto* found = std::ranges::find_if(
      launchers, [](const Launcher& launcher) { return read_variable(launcher.size).has_value(); });
  return found == launchers.end() ? launchers.front() : *found;
}

}  // namespace

std::optional<std::string> read_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || trimmed(value).empty()) return std::nullopt;
  return std::string(trimmed(value));
}

Job find_place(std::optional<int> given_rank, std::optional<int> given_size) {
  const Launcher& launcher = find_launcher();
  const Setting rank = given_rank ? Setting{.name = "rank", .value = given_rank} : read_number(launcher.rank);
  const Setting size = given_size ? Setting{.name = "world_size", .value = given_size} : read_number(launcher.size);
  if (!size.value) {
    if (rank.value) reject("{}={} is set, but {} is not", rank.name, *rank.value, launcher.size);
    return {};
  }
  if (*size.value < 1) reject("{}={} must be at least 1", size.name, *size.value);
  if (!rank.value && *size.value > 1) reject("{}={} is set, but {} is not", size.name, *size.value, launcher.rank);

  Job job;
  job.size = *size.value;
  job.rank = rank.value.value_or(0);
  if (job.rank < 0 || job.rank >= job.size) {
    reject("{}={} must be from 0 to {}, as {}={}", rank.name, job.rank, job.size - 1, size.name, job.size);
  }
  // The local rank describes the launcher's job, not one whose ranks the program numbered itself.
  job.local_rank = given_rank || !rank.value ? job.rank : read_number(launcher.local_rank).value.value_or(job.rank);
  if (job.local_rank < 0 || job.local_rank >= job.size) {
    reject("{}={} must be from 0 to {}, as {}={}", launcher.local_rank, job.local_rank, job.size - 1, size.name,
           job.size);
  }
  return job;
}

std::string find_meeting_file(std::string_view url, int size) {
  const char* name = url.empty() ? "TUTTI_INIT" : "init_method";
  const std::string value = url.empty() ? read_variable(name).value_or("") : std::string(trimmed(url));
  constexpr std::string_view advice = "start the job with `tutti run`, or give every rank the same file:///PATH";
  if (value.empty() && size == 1) return {};
  if (value.empty()) reject("TUTTI_INIT is not set, so the ranks cannot meet: {}", advice);

  const std::size_t separator = value.find("://");
  const std::string scheme = separator == std::string::npos ? "" : lower_case(value.substr(0, separator));
  if (scheme == "env" || scheme == "tcp") {
    if (size == 1) return {};
    raise(errc::unsupported, "{}='{}' needs TCP, which this version lacks: {}", name, value, advice);
  }
  if (scheme != "file") reject("{}='{}' is not a rendezvous address: {}", name, value, advice);
  std::string path = value.substr(separator + 3);
  if (!path.starts_with('/')) reject("{}='{}' needs an absolute path, as in file:///tmp/job", name, value);
  return path;
}

void check_transport() {
  const std::string value = read_variable("TUTTI_TRANSPORT").value_or("auto");
  if (lower_case(value) == "tcp") raise(errc::unsupported, "TUTTI_TRANSPORT='{}': this version lacks TCP", value);
  if (lower_case(value) != "auto") reject("TUTTI_TRANSPORT='{}' must be auto or tcp", value);
}

}  // namespace tutti::rendezvous
