#include "bootstrap/launcher.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "bootstrap/system_file.hpp"
#include "bootstrap/variables.hpp"

namespace tutti::bootstrap {
namespace {

constexpr Launcher by_hand{Launcher::Kind::torch, "torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"};

// Slurm's size is not SLURM_NTASKS, which a batch script has even without srun.
constexpr Launcher srun{Launcher::Kind::slurm,  "Slurm",         "SLURM_PROCID",
                        "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"};

/// The launchers that may run inside a step of Slurm. One that also sets another's variables comes before it.
constexpr auto mpi_launchers = std::to_array<Launcher>({
    {Launcher::Kind::open_mpi, "Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {Launcher::Kind::mpich, "MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {Launcher::Kind::other, "MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"},
    {Launcher::Kind::other, "MPICH's mpiexec -pmi-port", "PMI_ID", "WORLD_SIZE", "MPI_LOCALRANKID"},
    {Launcher::Kind::other, "jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK"},
    {Launcher::Kind::other, "Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID"},
    {Launcher::Kind::other, "Horovod", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"},
    {Launcher::Kind::other, "IBM's poe", "MP_CHILD", "WORLD_SIZE"},
    {Launcher::Kind::other, "Cray's PALS", "PALS_RANKID", "WORLD_SIZE", "PALS_LOCAL_RANKID"},
    {Launcher::Kind::other, "Cray's ALPS", "ALPS_APP_PE", "WORLD_SIZE"},
    {Launcher::Kind::other, "a PMIx launcher", "PMIX_RANK", "WORLD_SIZE"},
});

/// A variable that gives no place, and the launcher that sets it.
struct StraySign {
  const char* variable;
  const char* launcher;
  std::optional<int> least{};  ///< The least number that counts, if not every value does.
};

constexpr auto stray_signs = std::to_array<StraySign>({
    {"LOCAL_RANK", "torchrun", 1},  // A script that runs alone may set it to 0 or -1.
    {"LOCAL_WORLD_SIZE", "torchrun", 2},
    {"GROUP_RANK", "torchrun", 1},
    {"TORCHELASTIC_RUN_ID", "torchrun"},
    {"NODE_RANK", "an operator for PyTorch", 1},
    {"PET_NNODES", "an operator for PyTorch", 2},
    {"OMPI_COMM_WORLD_LOCAL_RANK", "Open MPI"},
    {"MPI_LOCALRANKID", "MPICH"},
    {"MPI_LOCALNRANKS", "MPICH", 2},
    {"PMI_PORT", "a PMI launcher"},
    {"PMI_FD", "a PMI launcher"},
    {"PMIX_NAMESPACE", "a PMIx launcher"},
    {"MPIRUN_RANK", "MVAPICH"},
    {"MPI_RANKID", "Platform MPI"},
    {"MPT_LRANK", "HPE's MPT"},
    {"PALS_LOCAL_RANKID", "Cray's PALS"},
});

/// The number in a variable. Empty if that is unset, or holds anything else.
std::optional<int> number_in(const char* variable) { return parse_integer<int>(read_variable(variable).value_or("")); }

bool are_equal(const char* first, const char* second) {
  return read_variable(first) && read_variable(first) == read_variable(second);
}

bool gives_size(const Launcher& launcher) {
  return std::string_view(launcher.size_variable) != by_hand.size_variable && read_variable(launcher.size_variable);
}

std::string sign_in(const char* variable, const char* launcher) {
  return fmt::format("{} sets {}='{}'", launcher, variable, read_variable(variable).value_or(""));
}

/// The values of two variables, joined. Empty unless both are set.
std::string join_variables(const char* first, const char* second) {
  const std::optional<std::string> head = read_variable(first);
  const std::optional<std::string> tail = read_variable(second);
  return head && tail ? *head + " " + *tail : "";
}

std::string slurm_step_id() { return join_variables("SLURM_JOB_ID", "SLURM_STEP_ID"); }

/// Hydra gives no name to a job, but one proxy on each host makes the sockets of all its ranks there.
std::string hydra_proxy_id() {
  ucred proxy{};
  socklen_t size = sizeof proxy;
  const bool is_known = ::getsockopt(read_number("PMI_FD").value_or(-1), SOL_SOCKET, SO_PEERCRED, &proxy, &size) == 0;
  return is_known && proxy.pid > 0 ? std::to_string(proxy.pid) : "";
}

/// Open MPI 4 names a job with 16 bits of a hash, which the folder of its daemon makes unique.
std::string open_mpi_job_id() {
  const std::optional<std::string> name = read_variable("PMIX_NAMESPACE");
  return name ? *name + " " + read_variable("PMIX_SERVER_TMPDIR").value_or("") : "";
}

/// With `--mpi`, and on a Cray, srun repeats its own rank and size in the variables of other launchers.
bool is_imitated_by_srun(const Launcher& launcher) {
  if (launcher.kind == Launcher::Kind::open_mpi || read_variable("MPI_LOCALNRANKS")) return false;
  const bool is_pmix = std::string_view(launcher.rank_variable) == "PMIX_RANK";
  if (is_pmix && !read_variable("PMIX_NAMESPACE").value_or("slurm").starts_with("slurm")) return false;
  return gives_size(srun) && are_equal(launcher.rank_variable, srun.rank_variable) &&
         (!gives_size(launcher) || are_equal(launcher.size_variable, srun.size_variable));
}

/// A batch script has a rank but no step. The shell of `salloc` has a step whose id is too large for an `int`.
bool is_in_slurm_step() {
  return gives_size(srun) ||
         (number_in("SLURM_STEP_ID") >= 0 && number_in("SLURM_NTASKS") > 1 && read_variable(srun.rank_variable));
}

/// The innermost launcher, whatever RANK and WORLD_SIZE say. Null if there is none.
const Launcher* find_cluster_launcher() {
  for (const Launcher& launcher : mpi_launchers) {
    const bool is_present = gives_size(launcher) || read_variable(launcher.rank_variable);
    if (is_present && !is_imitated_by_srun(launcher)) return &launcher;
  }
  return is_in_slurm_step() ? &srun : nullptr;
}

}  // namespace

const Launcher& find_launcher() {
  const Launcher* cluster = find_cluster_launcher();
  if (cluster == nullptr) return by_hand;
  // One of RANK and WORLD_SIZE is completed by a launcher that agrees with it.
  const bool has_rank = read_variable(by_hand.rank_variable).has_value();
  const bool has_size = read_variable(by_hand.size_variable).has_value();
  if (has_rank && (has_size || !are_equal(by_hand.rank_variable, cluster->rank_variable))) return by_hand;
  if (has_size && (number_in("WORLD_SIZE") == 1 || !are_equal(by_hand.size_variable, cluster->size_variable))) {
    return by_hand;
  }
  return *cluster;
}

std::string find_sign_of_launcher() {
  const Launcher* cluster = find_cluster_launcher();
  if (cluster == nullptr) return {};
  if (!gives_size(*cluster)) return sign_in(cluster->rank_variable, cluster->title);
  return number_in(cluster->size_variable) == 1 ? "" : sign_in(cluster->size_variable, cluster->title);
}

std::string find_stray_sign() {
  for (const auto& [variable, launcher, least] : stray_signs) {
    if (least ? number_in(variable) >= least : read_variable(variable).has_value()) return sign_in(variable, launcher);
  }
  return {};
}

bool may_be_typed_into_slurm_step() {
  if (!read_variable("SLURM_PTY_PORT")) return false;
  // An interactive shell gives each command a process group of its own. A script, or srun itself, does not.
  const int task = number_in("SLURM_TASK_PID").value_or(0);
  if (task <= 0 || ::getpgid(task) != ::getpgrp()) return true;
  // A batch script that was submitted from that shell inherits the variables of its step.
  return read_system_file(fmt::format("/proc/{}/comm", task)) == "slurm_script";
}

bool Launcher::gives(int rank, int size) const {
  return number_in(rank_variable) == rank && number_in(size_variable) == size;
}

bool Launcher::is_on_one_host(int size) const {
  if (kind != Kind::slurm) return read_number(local_size_variable) == size;
  return read_variable("SLURM_STEP_NUM_NODES") == "1" || read_variable(local_size_variable) == std::to_string(size);
}

std::string Launcher::job_id() const {
  switch (kind) {
    case Kind::open_mpi: return open_mpi_job_id();
    case Kind::mpich: return hydra_proxy_id();
    case Kind::slurm: return slurm_step_id();
    case Kind::torch:
    case Kind::other: break;
  }
  return {};
}

std::string Launcher::name() const {
  if (kind != Kind::torch || read_variable("TORCHELASTIC_RUN_ID")) return title;
  return read_variable(size_variable) ? "RANK and WORLD_SIZE" : "none";
}

std::string first_node_in(std::string_view list) {
  std::string name;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == ']') return {};
    if (list.front() != '[') {
      name += list.front();
      list.remove_prefix(1);
      continue;
    }
    const std::size_t end = list.find(']');
    const std::size_t after_digits = list.find_first_not_of("0123456789", 1);
    if (end == std::string_view::npos || after_digits == 1) return {};
    name += list.substr(1, after_digits - 1);
    list.remove_prefix(end + 1);
  }
  return name;
}

std::optional<std::uint16_t> port_of_slurm_step() {
  // Below PyTorch's usual ports, and below those that Linux hands out by itself.
  constexpr std::uint64_t first_port = 20'000;
  constexpr std::uint64_t ports = 9'000;
  const std::optional<std::string> job = read_variable("SLURM_JOB_ID");
  const std::optional<int> step = read_number("SLURM_STEP_ID");
  if (!job || !step) return std::nullopt;
  // The steps of one job often share a node, so they never share a port.
  return static_cast<std::uint16_t>(first_port + (mix_all(0, *job) % ports + static_cast<unsigned>(*step)) % ports);
}

}  // namespace tutti::bootstrap
