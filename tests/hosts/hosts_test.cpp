// Jobs of 1 + 2 + 3 ranks in network namespaces. The suite `loopback` needs none: TUTTI_TRANSPORT=tcp makes each of
// its ranks a host.
#include <linux/io_uring.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hosts/deployment.hpp"

namespace tutti::test {
namespace {

const std::string on_ipv4 = "10.77.0.1 10.77.0.2 10.77.0.2 10.77.0.3 10.77.0.3 10.77.0.3";
const std::string on_ipv6 = "fd77::1 fd77::2 fd77::2 fd77::3 fd77::3 fd77::3";
const std::string in_a_file = "TUTTI_INIT=file://$TMPDIR/store";
const std::string without_ipv4 = "for n in 0 1 2; do ip -n host$n -4 address flush eth0; done";
const std::string with_eth1 = R"(ip link add bridge1 up type bridge
  for n in 0 1 2; do
    ip link add second$n up master bridge1 type veth peer name eth1 netns host$n
    ip -n host$n address add 10.88.0.$((n + 1))/24 dev eth1
    ip -n host$n address add fd88::$((n + 1))/64 dev eth1 nodad
    ip -n host$n link set eth1 up
  done)";

/// Shell that gives each rank a stand-in for the kernel's account of its caches. The users are masks of CPUs.
std::string with_caches(const char* second_level_sizes, const char* first_level_users = "1",
                        const char* second_level_users = "1") {
  return fmt::format(R"sh(for cpu in $(cd /sys/devices/system/cpu; echo cpu[0-9]*); do
      cache=cpus$RANK/$cpu/cache; mkdir -p $cache/index0 $cache/index1
      echo 1 > $cache/index0/level; echo {} > $cache/index0/shared_cpu_map
      echo 2 > $cache/index1/level; echo {} > $cache/index1/shared_cpu_map
      echo {} | cut -d' ' -f$((RANK + 1)) > $cache/index1/size
    done
    mount --bind cpus$RANK /sys/devices/system/cpu)sh",
                     first_level_users, second_level_users, second_level_sizes);
}

std::string addresses_in(const Deployment& deployment) { return found_by_each(deployment.diagnose(), "address"); }

/// A letter for the way from each rank to each other one: m for shared memory, u for io_uring, s for plain sockets.
std::string ways_in(const nlohmann::json& ranks) {
  const std::map<std::string, char> letters{{"shared_memory", 'm'}, {"tcp_io_uring", 'u'}, {"tcp_sockets", 's'}};
  std::string text;
  for (const auto& rank : ranks) {
    text += ' ';
    for (const auto& peer : rank.at("peers")) text += letters.at(peer.at("transport"));
  }
  return text.substr(1);
}

void check_scenario(const Deployment& deployment, const std::string& name) {
  INFO(name, " on hosts ", deployment.hosts, " with ", deployment.variables);
  check_done(deployment.run(R"("$SCENARIO" )" + name), static_cast<int>(deployment.hosts.size() + 1) / 2);
}

std::string over_tcp(int ranks, std::string_view program) {
  return fmt::format(R"(env TUTTI_TRANSPORT=tcp "$TUTTI" run -n {} {})", ranks, program);
}

void check_over_tcp(int ranks, const std::string& scenario, const std::string& wrapper = "") {
  INFO(scenario, " on ", ranks, " ranks");
  check_done(run(over_tcp(ranks, fmt::format(R"({} "$SCENARIO" {})", wrapper, scenario))), ranks);
}

/// Asks the kernel, and not the code under test.
bool has_io_uring() {
  io_uring_params parameters{};
  const auto ring = static_cast<int>(::syscall(SYS_io_uring_setup, 1, &parameters));
  return ring >= 0 && ::close(ring) == 0;
}

TEST_SUITE("backend") {
  TEST_CASE("the ranks meet through tcp:// and env://, on IPv4 and IPv6") {
    for (const auto& [variables, addresses] : std::map<std::string, std::string>{
             {"TUTTI_INIT=tcp://10.77.0.1:29500", on_ipv4},
             {"TUTTI_INIT='tcp://[fd77::1]:29500'", on_ipv6},
             {"MASTER_ADDR=10.77.0.1 MASTER_PORT=29500", on_ipv4},
             {"TUTTI_INIT=env:// MASTER_ADDR=fd77::1 MASTER_PORT=29500 TUTTI_SECRET=sesame", on_ipv6}}) {
      CHECK(addresses_in({.variables = variables}) == addresses);
      check_scenario({.variables = variables}, "tour");
    }
  }

  TEST_CASE("the ranks meet in a shared file, on hosts with IPv4 or with only IPv6") {
    CHECK(addresses_in({.variables = in_a_file}) == on_ipv4);
    CHECK(addresses_in({.variables = in_a_file, .network = without_ipv4}) == on_ipv6);
  }

  TEST_CASE("TUTTI_SOCKET_IFNAME chooses the interface, in the family by which the store is reached") {
    // The other hosts can reach only rank 0's through eth0, so any data that took it would be lost.
    const std::string network = with_eth1 + "\nfor n in 1 2; do bridge link set dev port$n isolated on; done";
    const std::string variables = "TUTTI_SOCKET_IFNAME=ib0,eth1 MASTER_PORT=29500 MASTER_ADDR=";
    CHECK(addresses_in({.variables = variables + "10.77.0.1", .network = network}) ==
          "10.88.0.1 10.88.0.2 10.88.0.2 10.88.0.3 10.88.0.3 10.88.0.3");
    CHECK(addresses_in({.variables = variables + "fd77::1", .network = network}) ==
          "fd88::1 fd88::2 fd88::2 fd88::3 fd88::3 fd88::3");
  }

  TEST_CASE("each rank advertises an address that the others can reach, whatever its name resolves to") {
    for (const char* names :
         {"127.0.1.1 node$HOST", "", "::1 node$HOST\\n127.0.0.1 node$HOST", "10.99.0.1 node$HOST"}) {
      INFO(std::string(names));
      Deployment deployment{.on_each = "hostname node$HOST", .names = names};
      CHECK(addresses_in(deployment) == on_ipv4);
      deployment.variables = in_a_file;
      CHECK(addresses_in(deployment) == on_ipv4);
    }
  }
}

TEST_CASE("MASTER_ADDR is a name that rank 0's host resolves to loopback") {
  CHECK(addresses_in({.variables = "MASTER_ADDR=node0 MASTER_PORT=29500",
                      .hosts = "0 0 1 2",
                      .on_each = "hostname node$HOST",
                      .names = "127.0.1.1 node$HOST\\n$([ $HOST = 0 ] || echo 10.77.0.1 node0)"}) ==
        "10.77.0.1 10.77.0.1 10.77.0.2 10.77.0.3");
}

TEST_CASE("MASTER_ADDR resolves to IPv4 and IPv6, of which the hosts have both or one") {
  Deployment deployment{.variables = "MASTER_ADDR=head MASTER_PORT=29500", .names = "10.77.0.1 head\\nfd77::1 head"};
  const std::string either = addresses_in(deployment);
  CHECK_MESSAGE((either == on_ipv4 || either == on_ipv6), either);
  deployment.network = without_ipv4;
  CHECK(addresses_in(deployment) == on_ipv6);
  deployment.network = "for n in 0 1 2; do ip -n host$n -6 address flush eth0; done";
  CHECK(addresses_in(deployment) == on_ipv4);
}

TEST_CASE("rank 0 listens only at the address that it was given") {
  // Rank 2 starts late, and first lists what listens on the host of rank 0 once its second port is open.
  const Deployment deployment{.hosts = "0 1 0", .network = with_eth1, .on_each = R"sh(if [ $RANK = 2 ]; then
    for try in $(seq 3000); do [ $(ss -Hltn | wc -l) -lt 2 ] || break; sleep 0.01; done
    ss -Hltn | awk '{ sub(/:[0-9]+$/, "", $4); print $4 }' >&2
  fi)sh"};
  const Outcome outcome = deployment.run(R"("$SCENARIO" tour)");
  check_done(outcome, 3);
  CHECK(outcome.err == "10.77.0.1\n10.77.0.1\n");
}

TEST_CASE("ranks share memory if they share a host, whatever the names say") {
  for (const char* rename : {"hostname twin", "hostname node$RANK"}) {
    const Deployment deployment{.variables = "TUTTI_IO_URING=off " + in_a_file, .on_each = rename};
    CHECK(ways_in(deployment.diagnose()) == "sssss smsss smsss sssmm sssmm sssmm");
  }
}

TEST_CASE("two hosts that cannot reach each other are named, with the address") {
  const Deployment deployment{.hosts = "0 1 2", .network = "ip -n host2 route add unreachable 10.77.0.2"};
  const Outcome outcome = deployment.run(R"("$TUTTI" doctor --timeout 3)");
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(contains(outcome.err, "rank 2 could not reach rank 1 at 10.77.0.2:"), outcome.err);
}

TEST_CASE("connections are made on first use") {
  check_scenario({}, "connect_one_pair");
  check_scenario({}, "connect_along_tree");
}

TEST_CASE("large calls send as few bytes between hosts as they can") {
  for (const char* hosts : {"0 1 1 2 2 2", "0 1 2 0 1 0 0", "0 1 2"}) check_scenario({.hosts = hosts}, "count_bytes");
}

TEST_CASE("a chunk is an eighth of the least second-level cache that any rank's core has") {
  struct Case {
    const char* hosts;
    const char* sizes;  // By rank.
    const char* first_level_users;
    const char* second_level_users;
    int chunk_kib;
  };
  const std::array cases{Case{"0 0", "1024K 1024K", "1", "1", 128},
                         Case{"0 0", "1280K 512K", "1", "1", 64},
                         Case{"0 0", "768K 768K", "1", "1", 64},
                         Case{"0 0 1", "1024K 1024K 256K", "1", "1", 32},
                         Case{"0 0", "1024K 1024K", "00000001,00000001", "00000001,00000001", 128},  // Two threads.
                         Case{"0 0", "2048K 2048K", "1", "f", 64},                                   // Four cores.
                         Case{"0 0", "65536K 65536K", "1", "1", 128},
                         Case{"0 0", "1K 1K", "1", "1", 32},
                         Case{"0 0", "0K large", "", "", 64}};
  for (const Case& each : cases) {
    const Deployment deployment{.hosts = each.hosts,
                                .on_each = with_caches(each.sizes, each.first_level_users, each.second_level_users)};
    const Outcome outcome = deployment.run(R"("$SCENARIO" measure_chunks)");
    INFO(deployment.on_each, "\n", outcome.out, outcome.err);
    CHECK(outcome.status == 0);
    CHECK(contains(outcome.out, fmt::format("chunks of {} KiB", each.chunk_kib)));
  }
}

TEST_CASE("two ranks reduce Group::zeros memory where it lies sooner than they leave one round") {
  cpu_set_t cores;
  REQUIRE(::sched_getaffinity(0, sizeof cores, &cores) == 0);
  const Deployment deployment{.hosts = "0 0", .on_each = with_caches("1024K 1024K")};
  const Outcome outcome = deployment.run(R"("$SCENARIO" map_early)");
  check_done(outcome, 2);
  CHECK_MESSAGE(contains(outcome.out, CPU_COUNT(&cores) > 1 ? "mapped from 48 KiB" : "mapped from 144 KiB"),
                outcome.out);
}

TEST_CASE("reductions follow one tree over uneven and interleaved hosts") {
  for (const char* hosts : {"0 1 1 2 2 2", "0 2 1 0 2 0 0 1 0", "0 1 1 0 1"}) {
    check_scenario({.hosts = hosts}, "reduce_along_tree");
  }
}

TEST_SUITE("loopback") {
  TEST_CASE("more than 8 hosts") {
    for (const int ranks : {9, 19}) check_over_tcp(ranks, "reduce_along_tree");
    check_over_tcp(19, "connect_along_tree");
    check_over_tcp(9, "count_bytes");
  }

  TEST_CASE("where io_uring is denied, the same program uses plain sockets and says so") {
    if (const Outcome probe = run(R"("$DENY" io_uring_setup true)"); probe.status != 0) {
      MESSAGE("skipped, for want of seccomp: ", probe.err);
      return;
    }
    for (const std::string call : {"io_uring_setup", "io_uring_enter"}) {
      const std::string deny = R"("$DENY" )" + call;
      const auto report = nlohmann::json::parse(run(over_tcp(3, deny + R"( "$TUTTI" doctor --json)")).out);
      CHECK(ways_in(report.at("ranks")) == "ss ss ss");
      CHECK(found_by_each(report["ranks"], "io_uring") == "denied denied denied");
      check_over_tcp(5, "tour", deny);
      check_over_tcp(5, "reduce_along_tree", deny);
      check_done(run(fmt::format(R"("$TUTTI" run -n 2 {} "$SCENARIO" tour)", deny)), 2);
    }
  }

  TEST_CASE("io_uring is used where it is allowed, and may be lost in the middle of a call") {
    if (!has_io_uring()) {
      MESSAGE("skipped, for want of io_uring");
      return;
    }
    const std::string mixed = R"(sh -c '[ $RANK = 1 ] && set "$DENY" io_uring_setup "$@"; exec "$@"' sh)";
    const auto report = nlohmann::json::parse(run(over_tcp(3, mixed + R"( "$TUTTI" doctor --json)")).out);
    CHECK(ways_in(report.at("ranks")) == "uu ss uu");
    CHECK(found_by_each(report["ranks"], "io_uring") == "on denied on");
    check_over_tcp(5, "reduce_along_tree", mixed);
    check_over_tcp(3, "lose_io_uring");
  }
}

TEST_CASE("more than 64 hosts, for a tree of three levels" * doctest::test_suite("slow")) {
  check_over_tcp(67, "connect_along_tree");
  check_over_tcp(67, "reduce_along_tree");
}

}  // namespace
}  // namespace tutti::test
