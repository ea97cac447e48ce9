// The quickstart, unchanged, under each launcher and under settings as people type them.
#include <tutti/backend.hpp>

#include <list>
#include <map>

#include "cli/process.hpp"
#include "support/outcome.hpp"
#include "support/sockets.hpp"

namespace tutti::test {
namespace {

/// Checks that the outputs, between them, have the quickstart's line from each of `size` ranks and no other.
void check_sums(const std::vector<Outcome>& outcomes, int size) {
  std::string out;
  for (const Outcome& outcome : outcomes) {
    REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
    out += outcome.out;
  }
  std::string expected;
  for (int rank = 0; rank < size; ++rank) {
    expected +=
        fmt::format("rank {} of {} put in {} and got the sum {}\n", rank, size, rank + 1, size * (size + 1) / 2);
  }
  CHECK_MESSAGE(sorted_lines_of(out) == lines_of(expected), out);
}

/// Starts `command` once for each of `count` processes, the last first, with `#` replaced by its number.
std::vector<Outcome> run_each(int count, const std::string& command) {
  std::list<Process> processes;
  for (int number = count - 1; number >= 0; --number) {
    std::string own = command;
    for (char& letter : own) letter = letter == '#' ? static_cast<char>('0' + number) : letter;
    processes.emplace_back("timeout 120 " + own);
  }
  std::vector<Outcome> outcomes;
  for (Process& process : processes) outcomes.push_back(process.finish());
  return outcomes;
}

void check_job(const std::string& variables, int size = 2) {
  CAPTURE(variables);
  check_sums(run_each(size, "env " + variables + " $QUICKSTART"), size);
}

std::string refusal_of(const std::string& variables) {
  return run("timeout 120 env " + variables + " $QUICKSTART").err;
}

bool has_ipv6_loopback() {
  const int fd = ::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_addr = in6addr_loopback;
  const bool can_bind = ::bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  ::close(fd);
  return can_bind;
}

TEST_CASE("settings as people type them") {
  const ReservedPort port;
  const auto check = [&](const char* settings) {
    check_job("RANK=' #' WORLD_SIZE='2\r' " + fmt::format(fmt::runtime(settings), port.number()));
  };
  check("MASTER_ADDR=' LocalHost\r' MASTER_PORT='{} '");
  check("TUTTI_INIT=' ENV:// ' MASTER_ADDR=127.0.0.1:{} TUTTI_BACKEND=' NATIVE\r' TUTTI_TRANSPORT=TCP");
  check("TUTTI_INIT='TCP://localhost:{}/\r' TUTTI_TRANSPORT='tcp ' TUTTI_SOCKET_IFNAME='eth99, lo' TUTTI_IO_URING=Off");
  if (BackendRegistry().find("gloo") != nullptr) check("TUTTI_INIT=127.0.0.1:{} TUTTI_BACKEND=GLOO");
  check_job(fmt::format("TUTTI_INIT='{}?rank=#&world_size=3'", port.url()), 3);
  if (!has_ipv6_loopback()) {
    MESSAGE("skipped IPv6, which this host lacks");
    return;
  }
  check("TUTTI_INIT=[::1]:{}");
  check("MASTER_ADDR=::1 MASTER_PORT={}");
  check("MASTER_ADDR=[::1]:{}");
}

TEST_CASE("a setting that cannot work is named") {
  const auto with = [](const std::string& settings) { return refusal_of("RANK=0 WORLD_SIZE=2 " + settings); };
  CHECK_SAYS(with(""), "tutti: ", "MASTER_ADDR", "tutti run");
  CHECK_SAYS(with("MASTER_ADDR=localhost"), "tutti: ", "MASTER_PORT is not");
  CHECK_SAYS(with("MASTER_ADDR=localhost MASTER_PORT=29,500"), "tutti: MASTER_PORT='29,500'", "1 to 65535");
  CHECK_SAYS(with("MASTER_ADDR=localhost MASTER_PORT=65536"), "tutti: MASTER_PORT='65536'");
  CHECK_SAYS(with("MASTER_ADDR=localhost:1 MASTER_PORT=2"), "tutti: ", "different ports");
  CHECK_SAYS(with("MASTER_ADDR=tcp://localhost MASTER_PORT=1"), "tutti: MASTER_ADDR=", "not a URL");
  CHECK_SAYS(with("MASTER_ADDR=node[1-4] MASTER_PORT=1"), "tutti: MASTER_ADDR='node[1-4]'", "one host");
  CHECK_SAYS(with("TUTTI_INIT=tcp://::1:29500"), "tutti: TUTTI_INIT=", "[::1]:29500");
  CHECK_SAYS(with("TUTTI_INIT=etcd://localhost:1"), "tutti: TUTTI_INIT=", "unknown scheme 'etcd'");
  CHECK_SAYS(with("TUTTI_INIT=env://?size=2"), "tutti: TUTTI_INIT=", "unknown parameter 'size'");
  CHECK_SAYS(with("TUTTI_SOCKET_IFNAME=eth99"), "tutti: TUTTI_SOCKET_IFNAME='eth99'", "this host has lo");
  CHECK_SAYS(with("MASTER_ADDR=10.0.0.256 MASTER_PORT=1"), "tutti: cannot resolve", "'10.0.0.256'");
  CHECK_SAYS(with("TUTTI_IO_URING=maybe"), "tutti: TUTTI_IO_URING='maybe'", "auto or off");
  CHECK_SAYS(refusal_of("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2"),
             "tutti: ", "Open MPI spread them over several hosts", "MASTER_ADDR");
}

// These are the variables that srun sets. tests/slurm runs a real one.
TEST_CASE("Slurm, from its variables") {
  const Folder shared;
  const std::string step =
      fmt::format("TMPDIR={} SLURM_JOB_ID={} SLURM_STEP_ID=0 SLURM_PROCID=# SLURM_STEP_NUM_TASKS=3 ",
                  shared.path().string(), ::getpid());
  const std::string two_nodes = "SLURM_STEP_NUM_NODES=2 SLURM_STEP_TASKS_PER_NODE=2,1 ";
  check_job(step + "SLURM_STEP_NUM_NODES=1 SLURM_STEP_TASKS_PER_NODE=3 SLURM_LOCALID=#", 3);
  check_job(step + two_nodes + "SLURM_STEP_NODELIST=127.0.0.[1-2]", 3);
  check_job(step + two_nodes + "SLURM_STEP_NODELIST=localhost,other PMI_RANK=# PMI_SIZE=3", 3);  // With --mpi=pmi2.
  CHECK(std::filesystem::is_empty(shared.path()));
}

TEST_CASE("one of RANK and WORLD_SIZE is completed by a launcher that agrees with it") {
  const Folder shared;
  const std::string step =
      fmt::format("TMPDIR={} SLURM_JOB_ID={} SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=2 ",
                  shared.path().string(), ::getpid());
  check_job(step + "SLURM_PROCID=# WORLD_SIZE=2");
  check_job(step + "SLURM_PROCID=# RANK=#");
  check_job(step + "SLURM_PROCID=# WORLD_SIZE=2 PMIX_RANK=# PMIX_NAMESPACE=slurm.pmix.7.0 PALS_RANKID=#");
  CHECK_SAYS(refusal_of(step + "SLURM_PROCID=0 WORLD_SIZE=3"), "tutti: WORLD_SIZE=3", "SLURM_STEP_NUM_TASKS='2'");
  CHECK_SAYS(refusal_of(step + "SLURM_PROCID=1 RANK=0"), "tutti: RANK=0 is set, but WORLD_SIZE is not");
  const std::string in_file = fmt::format("TUTTI_INIT=file://{} ", shared.path().string());
  for (const char* place : {"WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=2", "WORLD_SIZE=2 PALS_RANKID=#",
                            "FLUX_TASK_RANK=# FLUX_JOB_SIZE=2", "JSM_NAMESPACE_RANK=# JSM_NAMESPACE_SIZE=2"}) {
    check_job(in_file + place);
  }
}

TEST_CASE("a process that a launcher started never takes itself to be alone") {
  // The launcher's own helper is the one task of this step.
  const std::string in_step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 ";
  for (const auto& [variables, named] : std::map<std::string, std::string>{
           {"PMI_ID=0 PMI_PORT=node:1 MPI_LOCALNRANKS=2", "MPICH's mpiexec -pmi-port sets PMI_ID='0'"},
           {in_step + "PMI_ID=0 PMI_PORT=node:1 MPI_LOCALNRANKS=2", "-pmi-port"},
           {in_step + "PMIX_RANK=0 PMIX_NAMESPACE=prterun-node-1@1", "PMIx"},
           {"PMIX_RANK=0", "PMIx"},
           {"PMI_RANK=0", "PMI_SIZE is not set"},
           {"PMI_FD=5", "PMI_FD"},
           {"OMPI_COMM_WORLD_RANK=0", "Open MPI"},
           {"PALS_RANKID=0", "PALS"},
           {"ALPS_APP_PE=1", "ALPS"},
           {"FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2", "Flux"},
           {"JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2", "jsrun"},
           {"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2 PMI_ID=0", "MVAPICH"},
           {"SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_NTASKS=2", "SLURM_STEP_NUM_TASKS is not set"},
           {"LOCAL_RANK=1", "LOCAL_RANK='1'"},
           {"LOCAL_WORLD_SIZE=2", "LOCAL_WORLD_SIZE='2'"}}) {
    CAPTURE(variables);
    CHECK_SAYS(refusal_of(variables), "tutti: ", named);
    check_job(variables + " WORLD_SIZE=1", 1);
  }
  // A batch script, the shell of salloc, settings of loaded modules, and launchers that say that they started one.
  for (const char* variables :
       {"SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4",
        "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=4294967290 SLURM_PTY_PORT=1",
        "PBS_JOBID=7 LSB_JOBID=7 FLUX_URI=local:// I_MPI_ROOT=/opt OMPI_MCA_btl=self LOCAL_RANK=-1 NODE_RANK=0",
        "LOCAL_RANK=0", "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1",
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 SLURM_PTY_PORT=1"}) {
    check_job(variables, 1);
  }
}

TEST_CASE("a program that was typed into the shell of srun --pty does not wait for the other tasks") {
  const std::string step = fmt::format(
      "SLURM_JOB_ID={} SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=1 ", ::getpid());
  // This test stands in for the shell: the program is not in its process group.
  Process typed(fmt::format("timeout 120 env {} SLURM_PROCID=0 SLURM_TASK_PID={} $QUICKSTART", step, ::getpid()));

  const Folder spool;
  spool.write("slurm_script",
              fmt::format("#!/bin/sh\nenv {} SLURM_PROCID=0 SLURM_TASK_PID=$$ $QUICKSTART\nexit", step));
  std::filesystem::permissions(spool.path() / "slurm_script", std::filesystem::perms::owner_all);
  Process submitted("timeout 120 " + (spool.path() / "slurm_script").string());

  // Here the program is the task itself, so it still waits when the others have given up.
  const Folder shared;
  const std::string task = fmt::format("env TMPDIR={} {} SLURM_TASK_PID=$$ ", shared.path().string(), step);
  Process first(task + "SLURM_PROCID=0 $QUICKSTART");
  CHECK_SAYS(typed.finish().err, "tutti: no other rank has come", "srun --pty", "WORLD_SIZE=1");
  CHECK_SAYS(submitted.finish().err, "tutti: no other rank has come");
  const Outcome second = run("timeout 120 " + task + "SLURM_PROCID=1 $QUICKSTART");
  check_sums({first.finish(), second}, 2);
}

TEST_CASE("a rank with too few descriptors says so, and does not wait out its deadline") {
  const ReservedPort port;
  const auto rank = [&](int number) {
    return fmt::format("env RANK={} WORLD_SIZE=2 TUTTI_INIT=tcp://localhost:{} $QUICKSTART", number, port.number());
  };
  for (const int short_rank : {0, 1}) {
    Outcome outcome;
    for (int limit = 5; outcome.status != 0 && limit < 100; ++limit) {
      const Process other(rank(1 - short_rank));
      outcome = run(fmt::format("timeout 120 sh -c 'ulimit -n {}; exec {}'", limit, rank(short_rank)));
      INFO("rank ", short_rank, " with ", limit, ": ", outcome.err);
      REQUIRE((outcome.status == 0 || outcome.err.ends_with(": exhausted\n")));
    }
    CHECK(outcome.status == 0);
  }
}

TEST_CASE("eight jobs at once do not collide") {
  for (const Outcome& job : run_each(8, "$TUTTI run -n 2 env TUTTI_TRANSPORT=tcp $QUICKSTART")) check_sums({job}, 2);
}

TEST_CASE("a host's name may resolve to loopback, to both families or to nothing" * doctest::test_suite("hosts")) {
  const Folder folder;
  // Each rank has a host and a file of names to itself.
  const auto start = [&](const char* names_at_0, const char* names_at_1, int ranks = 2) {
    folder.write("0", names_at_0);
    folder.write("1", names_at_1);
    // As in Kubernetes, rank 1 may learn the name late.
    std::optional<Process> name_service;
    if (ranks == 2 && *names_at_1 == '\0') {
      name_service.emplace(fmt::format("sh -c 'sleep 1; cat {0}/0 > {0}/1'", folder.path().string()));
    }
    return run_each(ranks, fmt::format("ip netns exec host# sh -c 'mount --bind {}/# /etc/hosts && exec env RANK=# "
                                       "WORLD_SIZE=2 MASTER_ADDR=first MASTER_PORT=29500 $QUICKSTART'",
                                       folder.path().string()));
  };
  check_sums(start("127.0.1.1 first\n", "10.77.0.1 first\n"), 2);
  check_sums(start("127.0.1.1 first\n", "fd77::1 first\n"), 2);
  check_sums(start("10.77.0.1 first\nfd77::1 first\n", "fd77::1 first\n"), 2);
  check_sums(start("10.77.0.1 first\n", "fd77::1 first\n10.77.0.1 first\n"), 2);
  check_sums(start("10.77.0.1 first\n", ""), 2);
  CHECK_SAYS(start("10.77.0.2 first\n", "", 1)[0].err, "tutti: ", "10.77.0.2", "this host has no such address");
}

TEST_CASE("rank 0 listens only where it was asked to, or on loopback in a local job" * doctest::test_suite("hosts")) {
  const auto listeners_with = [](const std::string& settings) {
    const Process waiting("ip netns exec host0 env RANK=0 WORLD_SIZE=2 MASTER_PORT=29500 " + settings + " $QUICKSTART");
    std::string listeners;
    REQUIRE(eventually([&] {
      listeners = run("ip netns exec host0 ss -Hltn | awk '{print $4}'").out;
      return !listeners.empty();
    }));
    return listeners;
  };
  CHECK(listeners_with("MASTER_ADDR=10.77.0.1") == "10.77.0.1:29500\n");
  CHECK(listeners_with("MASTER_ADDR=fd77::1") == "[fd77::1]:29500\n");
  CHECK(listeners_with("MASTER_ADDR=10.77.0.1 LOCAL_WORLD_SIZE=2") == "127.0.0.1:29500\n");
}

TEST_CASE("mpirun and mpiexec" * doctest::test_suite("mpi")) {
  const Folder shared;
  const ReservedPort port;
  const std::string open_mpi = "mpirun.openmpi --allow-run-as-root --oversubscribe ";
  for (const std::string& launcher : {open_mpi, std::string("mpiexec.mpich ")}) {
    CAPTURE(launcher);
    // With no settings, two jobs at once derive different files.
    const std::string command = fmt::format("{} -n 3 env TMPDIR={} $QUICKSTART", launcher, shared.path().string());
    for (const Outcome& job : run_each(2, command)) check_sums({job}, 3);
    CHECK(std::filesystem::is_empty(shared.path()));
  }
  check_sums(run_each(1, fmt::format("{} -x TUTTI_INIT={} -n 3 $QUICKSTART", open_mpi, port.url())), 3);
  check_sums(run_each(1, fmt::format("mpiexec.mpich -genv TUTTI_INIT {} -n 3 $QUICKSTART", port.url())), 3);

  // With -pmi-port, MPICH gives ranks but no size.
  const Outcome sizeless = run_each(1, "mpiexec.mpich -pmi-port -n 2 $QUICKSTART")[0];
  CHECK(sizeless.status != 0);
  CHECK_FALSE(contains(sizeless.out, "got the sum"));
  CHECK_SAYS(sizeless.err, "", "mpiexec -pmi-port sets PMI_ID");
  check_sums(
      run_each(1, fmt::format("env WORLD_SIZE=2 TUTTI_INIT={} mpiexec.mpich -pmi-port -n 2 $QUICKSTART", port.url())),
      2);

  const Outcome inherited = run_each(1, "env RANK=0 WORLD_SIZE=1 " + open_mpi + "-n 2 $TUTTI doctor")[0];
  CHECK(inherited.status == 0);
  CHECK_SAYS(inherited.out, "", "a world of one, although Open MPI sets OMPI_COMM_WORLD_SIZE='2'");
}

TEST_CASE("torchrun" * doctest::test_suite("slow")) {
  const ReservedPort port;
  const std::string torchrun = "$PYTORCH/bin/torchrun --no-python --local-addr 127.0.0.1 ";
  const std::string two_nodes = torchrun + "--nnodes 2 --nproc-per-node 2 ";
  SUBCASE("one node") { check_sums(run_each(1, torchrun + "--standalone --nproc-per-node 3 $QUICKSTART"), 3); }
  SUBCASE("two agents") {
    const std::string fixed = fmt::format("--node-rank # --master-addr 127.0.0.1 --master-port {}", port.number());
    check_sums(run_each(2, two_nodes + fixed + " $QUICKSTART"), 4);
    const std::string elastic = fmt::format("--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{}", port.number());
    check_sums(run_each(2, two_nodes + elastic + " $QUICKSTART"), 4);
  }
  SUBCASE("a restart") {
    // The last rank fails the first attempt, and the agent kills the others, whose keys stay in its store.
    const Folder folder;
    folder.write("worker", R"sh(
      if [ "$RANK" = $((WORLD_SIZE - 1)) ] && mkdir "$0.failed" 2> /dev/null; then sleep 1; exit 1; fi
      exec "$QUICKSTART")sh");
    const std::string worker = fmt::format(" --max-restarts 1 sh {}/worker", folder.path().string());
    check_sums(run_each(1, torchrun + "--standalone --nproc-per-node 3" + worker), 3);
    CHECK(std::filesystem::remove(folder.path() / "worker.failed"));
    const std::string elastic = fmt::format("--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{}", port.number());
    check_sums(run_each(2, two_nodes + elastic + worker), 4);
    CHECK(std::filesystem::remove(folder.path() / "worker.failed"));
  }
}

}  // namespace
}  // namespace tutti::test
