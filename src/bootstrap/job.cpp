#include "bootstrap/job.hpp"

#include "base/raise.hpp"
#include "base/text.hpp"
#include "bootstrap/launcher.hpp"
#include "net/address.hpp"

namespace tutti::bootstrap {
namespace {

/// A number, and the name under which the user gave it.
struct NamedNumber {
  NamedNumber(const char* option, std::optional<int> given, const char* variable)
      : name(given ? option : variable), value(given ? given : read_number(variable)) {}

  const char* name;
  std::optional<int> value;
};

void check_size(const char* name, int size, int limit) {
  if (size < 1) reject("{}={} must be at least 1", name, size);
  if (size > limit) reject("{}={} must be at most {}, the limit on the size of a world", name, size, limit);
}

Job place_as_given(int rank, int size, RankSource source) {
  const bool is_in_process = source == RankSource::test_kit;
  check_size(is_in_process ? "testing::run: size" : "the job's size", size, max_world_size);
  Job job;
  job.rank = rank;
  job.size = size;
  if (is_in_process) job.local_rank = rank;
  job.launcher = "none";
  job.is_local = is_in_process;
  return job;
}

/// Throws if the place is only half known. A job that took itself for many worlds of one would sum nothing.
void check_complete(const Launcher& launcher, const NamedNumber& rank, const NamedNumber& size) {
  if (size.value && (rank.value || *size.value <= 1)) return;
  const std::string sign = find_sign_of_launcher();
  if (size.value) {
    reject("{}={} is set, but {} is not{}{}", size.name, *size.value, launcher.rank_variable,
           sign.empty() ? "" : ", and ", sign);
  }
  if (rank.value && launcher.kind == Launcher::Kind::torch) {
    reject("{}={} is set, but {} is not", rank.name, *rank.value, launcher.size_variable);
  }
  const std::string evidence = sign.empty() ? find_stray_sign() : sign;
  if (evidence.empty()) return;
  reject(
      "{}, but {} is not set, so this process cannot tell its place in the job: give every process RANK and "
      "WORLD_SIZE, or set WORLD_SIZE=1 to run alone",
      evidence, launcher.size_variable);
}

/// Takes rank and size from the arguments, or else from a launcher's variables. With neither, the job is of one rank.
Job find_place(std::optional<int> given_rank, std::optional<int> given_size, int size_limit) {
  const Launcher& launcher = find_launcher();
  if (!given_rank && given_size == 1 && launcher.kind != Launcher::Kind::torch) given_rank = 0;
  const NamedNumber rank("rank", given_rank, launcher.rank_variable);
  const NamedNumber size("world_size", given_size, launcher.size_variable);
  check_complete(launcher, rank, size);

  Job job;
  job.launcher = launcher.name();
  job.size = size.value.value_or(1);
  job.rank = rank.value.value_or(0);
  check_size(size.name, job.size, size_limit);
  const auto check_range = [&](const char* name, int value) {
    if (value >= 0 && value < job.size) return;
    reject("{}={} must be from 0 to {}, as {}={}", name, value, job.size - 1, size.name, job.size);
  };
  check_range(rank.name, job.rank);

  const bool is_launchers = launcher.gives(job.rank, job.size);
  if (is_launchers) job.local_rank = read_number(launcher.local_rank_variable);
  if (job.local_rank) check_range(launcher.local_rank_variable, *job.local_rank);
  job.is_local = job.size == 1 || (is_launchers && launcher.is_on_one_host(job.size));

  if (const std::string sign = find_sign_of_launcher(); job.size == 1 && !given_size && !sign.empty()) {
    job.warning = fmt::format("{}=1 makes this process a world of one, although {}", size.name, sign);
  }
  if (is_launchers && launcher.kind == Launcher::Kind::slurm && may_be_typed_into_slurm_step()) {
    job.absence_hint =
        "this program seems to have been started from the shell of `srun --pty`, so the step's other tasks do not run "
        "it: start it with srun, or set WORLD_SIZE=1 to run alone";
  }
  return job;
}

/// The place of a process that comes to an elastic job with no rank, or with one beyond the size. Otherwise empty.
std::optional<Job> find_further_place(std::optional<int> given_rank, std::optional<int> given_size) {
  const Launcher& launcher = find_launcher();
  const NamedNumber rank("rank", given_rank, launcher.rank_variable);
  const NamedNumber size("world_size", given_size, launcher.size_variable);
  if (size.value) check_size(size.name, *size.value, max_world_size);
  const bool is_further = rank.value ? size.value && *rank.value >= *size.value : size.value != 1;
  if (!is_further) return std::nullopt;
  Job job;
  job.launcher = launcher.name();
  job.rank = rank.value.value_or(Job::no_rank);
  job.size = size.value.value_or(Job::unknown_size);
  job.local_rank = read_number(launcher.local_rank_variable);
  if (job.local_rank < 0) job.local_rank.reset();
  return job;
}

/// A time that is given as an option, or else in seconds in a variable.
std::optional<Duration> time_in(const char* option, Timeout given, const char* variable, Duration least) {
  const std::optional<Duration> time = given.limit() ? given.limit() : read_seconds(variable);
  if (time && *time < least) {
    reject("{} must be at least {:g} s, but is {:g} s", given.limit() ? option : variable, seconds_in(least),
           seconds_in(*time));
  }
  return time;
}

Liveness liveness_in(const InitOptions& options) {
  constexpr int heartbeats_per_timeout = 4;
  constexpr Duration longest_interval = std::chrono::hours(1);
  const Liveness usual;
  const Duration timeout = time_in("silence_timeout", options.silence_timeout, "TUTTI_SILENCE_TIMEOUT",
                                   heartbeats_per_timeout * Liveness::shortest_interval)
                               .value_or(usual.silence_timeout);
  const Duration interval =
      time_in("heartbeat_interval", options.heartbeat_interval, "TUTTI_HEARTBEAT_INTERVAL", Liveness::shortest_interval)
          .value_or(usual.heartbeat_interval);
  return {.heartbeat_interval = std::min({interval, timeout / heartbeats_per_timeout, longest_interval}),
          .silence_timeout = timeout};
}

}  // namespace

Job find_job(const InitOptions& options, bool is_fake, RankSource rank_source) {
  const bool has_store = options.store != nullptr;
  if (has_store && !trimmed(options.init_method).empty()) reject("give init_method or store, but not both");
  // A store overrides TUTTI_INIT, whatever that holds.
  const bool needs_store = rank_source != RankSource::backend;
  const InitUrl url(Setting("init_method", has_store || !needs_store ? "env://" : options.init_method, "TUTTI_INIT"));
  // A fake world meets nobody, and TUTTI_INIT may be meant for a real one in the same process.
  if (!is_fake) check_scheme(url, options.schemes);

  const std::optional<int> rank = options.rank ? options.rank : url.rank;
  const std::optional<int> size = options.world_size ? options.world_size : url.world_size;
  const bool is_launched = rank_source == RankSource::launcher;
  const bool is_elastic = options.elastic || (is_launched && read_switch("TUTTI_ELASTIC"));
  const bool can_be_joined =
      is_elastic && !is_fake && (has_store || !url.scheme.empty() || read_variable("MASTER_ADDR"));
  const std::optional<Job> further = can_be_joined ? find_further_place(rank, size) : std::nullopt;
  Job job = further       ? *further
            : is_launched ? find_place(rank, size, is_fake ? max_fake_world_size : max_world_size)
                          : place_as_given(rank.value(), size.value(), rank_source);
  job.is_elastic = is_elastic;
  if (can_be_joined && is_launched && job.size == 1) job.is_local = find_launcher().is_on_one_host(1);
  job.uses_shared_memory = !Setting("transport", options.transport, "TUTTI_TRANSPORT").chooses("tcp");
  job.may_use_io_uring = !Setting("TUTTI_IO_URING").chooses("off");
  job.secret = Setting("secret", options.secret, "TUTTI_SECRET").value;
  const Setting encryption("encryption", options.encryption, "TUTTI_ENCRYPTION");
  job.uses_tls = encryption.chooses("tls", "none");
  if (job.uses_tls && job.secret.empty()) {
    reject("{} needs a secret to make its keys from: give every rank the same TUTTI_SECRET", encryption.text());
  }
  job.liveness = liveness_in(options);
  const Setting interface("interface", options.interface, "TUTTI_SOCKET_IFNAME");
  job.interface = interface.value;
  if (is_fake || (job.size == 1 && !can_be_joined)) return job;

  if (!job.interface.empty()) net::address_of_interface(job.interface, interface.name);
  if (!needs_store) return job;
  const LaunchInfo placement{.rank = job.rank, .size = job.size, .is_local = job.is_local, .launcher = job.launcher};
  job.store_location =
      has_store ? StoreLocation{.kind = StoreLocation::Kind::custom, .url = "a store", .reason = "the program gave it"}
                : find_store_location(url, options.schemes, placement);
  job.store_location.prefix = find_key_prefix(placement);
  return job;
}

}  // namespace tutti::bootstrap
