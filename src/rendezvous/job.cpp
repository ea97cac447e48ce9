#include "rendezvous/job.hpp"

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

}  // namespace

std::optional<std::string> read_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || trimmed(value).empty()) return std::nullopt;
  return std::string(trimmed(value));
}

Job find_place(std::optional<int> given_rank, std::optional<int> given_size) {
  const Setting rank = given_rank ? Setting{.name = "rank", .value = given_rank} : read_number("RANK");
  const Setting size = given_size ? Setting{.name = "world_size", .value = given_size} : read_number("WORLD_SIZE");
  if (!size.value) {
    if (rank.value) reject("{}={} is set, but WORLD_SIZE is not", rank.name, *rank.value);
    return {};
  }
  if (*size.value < 1) reject("{}={} must be at least 1", size.name, *size.value);
  if (!rank.value && *size.value > 1) reject("{}={} is set, but RANK is not", size.name, *size.value);

  Job job;
  job.size = *size.value;
  job.rank = rank.value.value_or(0);
  if (job.rank < 0 || job.rank >= job.size) {
    reject("{}={} must be from 0 to {}, as {}={}", rank.name, job.rank, job.size - 1, size.name, job.size);
  }
  // LOCAL_RANK describes the launcher's job, not one whose ranks the program numbered itself.
  job.local_rank = given_rank || !rank.value ? job.rank : read_number("LOCAL_RANK").value.value_or(job.rank);
  if (job.local_rank < 0 || job.local_rank >= job.size) {
    reject("LOCAL_RANK={} must be from 0 to {}, as {}={}", job.local_rank, job.size - 1, size.name, job.size);
  }
  return job;
}

std::string find_meeting_file(std::string_view url) {
  const char* name = url.empty() ? "TUTTI_INIT" : "init_method";
  const std::string value = url.empty() ? read_variable(name).value_or("") : std::string(trimmed(url));
  constexpr std::string_view advice = "start the job with `tutti run`, or give every rank the same file:///PATH";
  if (value.empty()) reject("TUTTI_INIT is not set, so the ranks cannot meet: {}", advice);

  const std::size_t separator = value.find("://");
  const std::string scheme = separator == std::string::npos ? "" : lower_case(value.substr(0, separator));
  if (scheme == "env" || scheme == "tcp") {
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
