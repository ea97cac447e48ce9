#include "rendezvous/launcher.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "rendezvous/variables.hpp"

namespace tutti::rendezvous {
namespace {

constexpr std::array<Launcher, 4> launchers{{
    {Launcher::Kind::torch, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {Launcher::Kind::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {Launcher::Kind::mpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    // Not SLURM_NTASKS, which a batch script has even without srun.
    {Launcher::Kind::slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
}};

/// Empty unless both are set.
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

/// `srun --mpi=pmi2` sets MPICH's rank and size too, but not the rest.
bool is_srun_speaking_pmi() {
  return !read_variable("MPI_LOCALNRANKS") &&
         join_variables("PMI_RANK", "PMI_SIZE") == join_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
}

}  // namespace

const Launcher& find_launcher() {
  if (read_variable(launchers.front().rank_variable)) return launchers.front();
  const auto* found = std::ranges::find_if(
      launchers, [](const Launcher& launcher) { return read_variable(launcher.size_variable).has_value(); });
  if (found == launchers.end()) return launchers.front();
  const bool is_srun = found->kind == Launcher::Kind::mpich && read_variable("PMI_RANK") && is_srun_speaking_pmi();
  return is_srun ? launchers.back() : *found;
}

bool Launcher::gives(int rank, int size) const {
  const auto is = [](const char* variable, int number) {
    return parse_integer<int>(read_variable(variable).value_or("")) == number;
  };
  return is(rank_variable, rank) && is(size_variable, size);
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
    case Kind::torch: break;
  }
  return {};
}

std::string Launcher::name() const {
  switch (kind) {
    case Kind::open_mpi: return "Open MPI";
    case Kind::mpich: return "MPICH";
    case Kind::slurm: return "Slurm";
    case Kind::torch: break;
  }
  if (read_variable("TORCHELASTIC_RUN_ID")) return "torchrun";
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

}  // namespace tutti::rendezvous
