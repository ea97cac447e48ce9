#include "bootstrap/store_location.hpp"

#include <unistd.h>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/system_file.hpp"

namespace tutti::bootstrap {
namespace {

constexpr std::string_view setup_advice =
    "give every rank MASTER_ADDR (the host of rank 0) and MASTER_PORT (a free port there), or the same "
    "TUTTI_INIT=tcp://HOST:PORT or file:///PATH";

std::optional<std::uint16_t> read_master_port() {
  const std::optional<std::string> text = read_variable("MASTER_PORT");
  return text ? std::optional(net::parse_port(*text, fmt::format("MASTER_PORT='{}'", *text))) : std::nullopt;
}

/// Whether torchrun's agent serves a store at `port`. It serves only MASTER_PORT.
bool is_agents_port(std::uint16_t port) {
  return lower_case(read_variable("TORCHELASTIC_USE_AGENT_STORE").value_or("")) == "true" &&
         read_master_port().value_or(port) == port;
}

StoreLocation tcp_location(const net::HostAndPort& server, const std::string& reason) {
  const bool is_agents = is_agents_port(*server.port);
  return {.kind = is_agents ? StoreLocation::Kind::agent : StoreLocation::Kind::rank_0,
          .url = "tcp://" + server.text(),
          .reason = reason + (is_agents ? "; torchrun's agent serves it" : "; rank 0 serves it"),
          .server = server};
}

StoreLocation file_location(StoreLocation::Kind kind, const std::string& path, std::string reason) {
  return {.kind = kind, .url = "file://" + path, .reason = std::move(reason), .path = path};
}

StoreLocation location_at_master(const std::string& address) {
  const std::string source = fmt::format("MASTER_ADDR='{}'", address);
  net::HostAndPort server = net::parse_host(address, source);
  const std::optional<std::uint16_t> port = read_master_port();
  if (port && server.port && port != server.port) reject("{} and MASTER_PORT={} name different ports", source, *port);
  if (port) server.port = port;
  if (server.port) return tcp_location(server, port ? "MASTER_ADDR and MASTER_PORT say so" : "MASTER_ADDR says so");
  if (find_launcher().kind == Launcher::Kind::slurm) server.port = port_of_slurm_step();
  if (!server.port) reject("{} is set, but MASTER_PORT is not: give every rank the same free port", source);
  return tcp_location(server, "MASTER_ADDR names the host, and Slurm's job and step give the port");
}

/// A file for the job's store. The boot's id keeps apart hosts that share a folder.
std::string derive_path(const std::string& job_id) {
  const std::string folder = read_variable("TMPDIR").value_or("");
  return fmt::format("{}/tutti-{}-{:016x}", folder.starts_with('/') ? folder : "/tmp", ::geteuid(),
                     mix_all(mix_all(0, boot_id()), job_id));
}

StoreLocation location_of_slurm_step() {
  const std::optional<std::string> nodes = read_variable("SLURM_STEP_NODELIST");
  std::optional<std::uint16_t> port = read_master_port();
  if (!port) port = port_of_slurm_step();
  if (!nodes || !port) {
    reject("the ranks cannot meet, as srun did not set {}: {}",
           nodes ? "SLURM_JOB_ID and SLURM_STEP_ID" : "SLURM_STEP_NODELIST", setup_advice);
  }
  const std::string source = fmt::format("SLURM_STEP_NODELIST='{}'", *nodes);
  return tcp_location({.host = net::parse_host(first_node_in(*nodes), source).host, .port = port},
                      "it is the first node of Slurm's step");
}

/// The store that the launcher's variables imply, for when the user has named none.
StoreLocation location_from_launcher(const InitUrl& url, const LaunchInfo& placement) {
  const Launcher& launcher = find_launcher();
  if (launcher.kind == Launcher::Kind::torch || !launcher.gives(placement.rank, placement.size)) {
    if (!url.scheme.empty()) reject("{} needs MASTER_ADDR, which is not set: {}", url.setting.text(), setup_advice);
    reject("neither TUTTI_INIT nor MASTER_ADDR is set, so the ranks cannot meet: start the job with `tutti run`, or {}",
           setup_advice);
  }
  if (launcher.kind == Launcher::Kind::other) {
    reject("the ranks cannot meet, as {} does not say where rank 0 is: {}", placement.launcher, setup_advice);
  }
  if (placement.is_local) {
    const std::string id = launcher.job_id();
    if (id.empty()) reject("the ranks cannot meet, as {} gave their job no id: {}", placement.launcher, setup_advice);
    return file_location(
        StoreLocation::Kind::derived_file, derive_path(placement.launcher + " " + id),
        fmt::format("{} put every rank on this host, and its job's id names the file", placement.launcher));
  }
  if (launcher.kind == Launcher::Kind::slurm) return location_of_slurm_step();
  reject("the ranks cannot meet, as {} spread them over several hosts and does not say where rank 0 is: {}",
         placement.launcher, setup_advice);
}

}  // namespace

void check_scheme(const InitUrl& url, const RendezvousRegistry* schemes) {
  const std::string& scheme = url.scheme;
  if (scheme.empty() || is_built_in_scheme(scheme)) return;
  if (schemes != nullptr && schemes->find(scheme) != nullptr) return;
  reject("{} has the unknown scheme '{}': use env://, tcp://HOST:PORT or file:///PATH", url.setting.text(), scheme);
}

StoreLocation find_store_location(const InitUrl& url, const RendezvousRegistry* schemes, const LaunchInfo& placement) {
  const std::string reason = fmt::format("{} says so", url.setting.name);
  if (url.scheme == "file") return file_location(StoreLocation::Kind::file, url.path, reason);
  if (url.scheme == "tcp") return tcp_location(url.server, reason);
  if (!url.scheme.empty() && url.scheme != "env") {
    return {.kind = StoreLocation::Kind::custom,
            .url = url.setting.value,
            .reason = reason,
            .open = *schemes->find(url.scheme)};
  }
  const std::optional<std::string> master = read_variable("MASTER_ADDR");
  return master ? location_at_master(*master) : location_from_launcher(url, placement);
}

std::string find_key_prefix(const LaunchInfo& placement) {
  std::string prefix = "tutti/";
  if (const auto run = read_variable("TORCHELASTIC_RUN_ID")) prefix += *run + "/";
  // Each agent counts its own restarts, so nodes may disagree.
  if (const auto restarts = read_variable("TORCHELASTIC_RESTART_COUNT"); restarts && placement.is_local) {
    prefix += *restarts + "/";
  }
  return prefix;
}

}  // namespace tutti::bootstrap
