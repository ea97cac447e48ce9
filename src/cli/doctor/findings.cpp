#include "cli/doctor/findings.hpp"

#include <fmt/format.h>
#include <tutti/cuda.hpp>

#include <algorithm>

#include "base/text.hpp"
#include "bootstrap/cgroups.hpp"
#include "bootstrap/job.hpp"
#include "bootstrap/launcher.hpp"
#include "kernels/reduce.hpp"
#include "net/resolver.hpp"
#include "transport/tcp/io_batcher.hpp"

namespace tutti::cli {
namespace {

using bootstrap::read_variable;

/// This process's job. Empty if a setting is bad.
std::optional<bootstrap::Job> find_job_if_sound() {
  try {
    return bootstrap::find_job({}, /*is_fake=*/false);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Finding interfaces() {
  std::vector<std::string> all;
  for (const auto& [name, address, has_carrier] : net::list_interfaces()) {
    all.push_back(fmt::format("{} {}{}", name, address.host(), has_carrier ? "" : " without carrier"));
  }
  return {"interfaces", all.empty() ? "none" : joined(all)};
}

Finding backends() {
  std::vector<std::string> all;
  const BackendRegistry registry;
  for (const BackendInfo& backend : registry.all()) {
    all.push_back(backend.version.empty() ? backend.name : backend.name + " " + backend.version);
  }
  return {"backends", joined(all)};
}

Finding nccl() {
  const cuda::Support support = cuda::support();
  const auto known = [](const std::string& version) { return version.empty() ? "not found" : version; };
  return {"nccl",
          fmt::format("{}, with CUDA {} and {} GPUs", known(support.nccl_version), known(support.cuda_version),
                      support.devices),
          support.obstacle.empty() ? "" : "unusable: " + support.obstacle};
}

Finding io_uring(bool is_wanted) {
  if (!is_wanted) return {"io_uring", "off", "TUTTI_IO_URING says so, and TCP uses plain sockets"};
  const std::optional<std::string> obstacle = transport::tcp::IoBatcher::io_uring_unavailable_reason();
  if (obstacle) return {"io_uring", "denied", fmt::format("{}, so TCP uses plain sockets", *obstacle)};
  return {"io_uring", "on", "a trial send went through a ring"};
}

Finding cpu_quota() {
  if (bootstrap::has_cpu_quota()) return {"cpu_quota", "set", "so a rank soon sleeps, unless TUTTI_SPIN_US is set"};
  return {"cpu_quota", "none", "no control group limits this process's time"};
}

Finding launcher(const std::optional<bootstrap::Job>& job) {
  const bootstrap::Launcher& found = bootstrap::find_launcher();
  if (job && !job->warning.empty()) return {"launcher", found.name(), job->warning};
  if (!read_variable(found.size_variable)) return {"launcher", found.name(), "no launcher's world size is set"};
  return {"launcher", found.name(), fmt::format("{} is set", found.size_variable)};
}

Finding store(const bootstrap::Job& job) {
  if (job.size == 1) return {"store", "none", "a world of one has nobody to meet"};
  return {"store", job.store_location.url, job.store_location.reason};
}

Finding secret(const bootstrap::Job& job) {
  if (!job.secret.empty()) return {"secret", "set", "ranks prove to each other that they know TUTTI_SECRET"};
  return {"secret", "none", "TUTTI_SECRET is not set, so whoever can read the store can join"};
}

Finding shared_memory(const bootstrap::Job& job, int rank, std::span<const Route> routes) {
  std::vector<int> mates;
  for (int peer = 0; peer < std::ssize(routes); ++peer) {
    if (routes[peer].host == routes[rank].host) mates.push_back(peer);
  }
  if (mates.size() > 1) {
    return {"shared_memory", "among " + name_ranks(mates), "they reach each other's Unix sockets, as one user"};
  }
  if (!job.uses_shared_memory) return {"shared_memory", "none", "TUTTI_TRANSPORT=tcp"};
  return {"shared_memory", "none", "no other rank that wants it has the same network namespace and user"};
}

/// Why the rank has its address. This must agree with `choose_address` and `run_bootstrap`.
std::string reason_for_address(const bootstrap::Job& job, const Route& own) {
  if (own.address.empty()) return "no rank needs TCP, so no port is open";
  if (!job.interface.empty()) return fmt::format("TUTTI_SOCKET_IFNAME={}", job.interface);
  if (net::resolve(own.address, 0).front().is_loopback()) return "every rank is on this host";
  return own.host == 0 ? "rank 0's route to the store, or else to another host, starts there"
                       : "the route to rank 0 starts there";
}

}  // namespace

std::vector<Finding> survey_process() {
  const std::optional<bootstrap::Job> job = find_job_if_sound();
  std::vector<Finding> findings{launcher(job)};
  if (job) findings.insert(findings.end(), {{"world_size", std::to_string(job->size)}, store(*job), secret(*job)});
  findings.insert(findings.end(), {{"host_name", net::host_name()},
                                   interfaces(),
                                   {"simd", kernels::target_name(), "the best of this build that the processor has"},
                                   cpu_quota(),
                                   io_uring(!job || job->may_use_io_uring),
                                   backends(),
                                   nccl()});
  return findings;
}

std::vector<Finding> survey_world(int rank, std::span<const Route> routes, const std::string& backend) {
  std::vector<Finding> findings{
      {"backend", backend, read_variable("TUTTI_BACKEND") ? "TUTTI_BACKEND says so" : "the default"}};
  const Route& own = routes[rank];
  if (own.transport == Transport::none || routes.size() == 1) return findings;
  const bootstrap::Job job = bootstrap::find_job({}, /*is_fake=*/false);
  findings.push_back(shared_memory(job, rank, routes));
  findings.push_back({"address", own.address.empty() ? "none" : own.address, reason_for_address(job, own)});
  return findings;
}

}  // namespace tutti::cli
