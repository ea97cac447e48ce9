// Silence, resets, firewalls and encryption, and jobs on many hosts. A world of over 8 ranks relays its control
// messages, so each kind of fault is tried on a small one and on a large one.
#include <csignal>

#include "hosts/deployment.hpp"
#include "support/sanitizer.hpp"

namespace tutti::test {
namespace {

constexpr std::array worlds{"0 1 1 2", "0 0 0 0 1 1 1 1 2 2 2"};
const std::string plain = "TUTTI_INIT=tcp://10.77.0.1:29500";
const std::string encrypted = plain + " TUTTI_SECRET=sesame TUTTI_ENCRYPTION=tls";

/// A firewall on each host that forgets a connection after 3 s without a packet, and then drops its packets.
const std::string with_forgetful_firewall = R"(for n in 0 1 2; do
    ip netns exec host$n nft 'add table ip wall
      add set ip wall seen { type ipv4_addr . inet_service . inet_service; flags dynamic; timeout 3s; }
      add chain ip wall in { type filter hook input priority 0; }
      add rule ip wall in tcp flags & syn == syn update @seen { ip saddr . tcp sport . tcp dport } accept
      add rule ip wall in ip saddr . tcp sport . tcp dport != @seen drop
      add rule ip wall in update @seen { ip saddr . tcp sport . tcp dport }'
  done)";

Outcome run_scenario(const Deployment& deployment, const std::string& name) {
  return deployment.run(R"("$SCENARIO" )" + name);
}

Outcome check_on_hosts(const Deployment& deployment, const std::string& name) {
  INFO(name, " on hosts ", deployment.hosts, " with ", deployment.variables);
  Outcome outcome = run_scenario(deployment, name);
  check_done(outcome, static_cast<int>(deployment.hosts.size() + 1) / 2);
  return outcome;
}

Outcome run_on_many_hosts(int hosts, int ranks, std::string_view scenario) {
  return run(fmt::format(R"("$ON_MANY_HOSTS" {} {} "$SCENARIO" {})", hosts, ranks, scenario));
}

TEST_SUITE("silence") {
  TEST_CASE("idle ranks notice a host that leaves the network, and go on without it") {
    for (const char* hosts : worlds) {
      check_on_hosts({.variables = plain + " TUTTI_SILENCE_TIMEOUT=2", .hosts = hosts}, "lose_a_host");
    }
  }

  TEST_CASE("a job that is suspended as a whole accuses nobody" * doctest::skip(may_hang_after_fork)) {
    check_on_hosts({.variables = plain + " TUTTI_SILENCE_TIMEOUT=2", .hosts = worlds[0]}, "suspend_the_job");
  }

  TEST_CASE("a silent rank is logged, and without silence_timeout fails only late calls" *
            doctest::skip(may_hang_after_fork)) {
    check_on_hosts({.hosts = "0 1 2"}, "log_the_silent");
  }

  TEST_CASE("heartbeats keep a firewall from forgetting quiet connections") {
    Deployment deployment{
        .variables = plain + " TUTTI_HEARTBEAT_INTERVAL=1", .hosts = worlds[1], .network = with_forgetful_firewall};
    check_on_hosts(deployment, "outlast_the_firewall");
    deployment.variables = plain + " TUTTI_HEARTBEAT_INTERVAL=60";
    deployment.hosts = "0 1";
    CHECK(contains(run_scenario(deployment, "outlast_the_firewall").err, "monitored_barrier"));
  }
}

TEST_SUITE("links") {
  TEST_CASE("resetting every connection loses no rank") {
    for (const char* hosts : worlds) {
      for (const std::string& variables : {plain, encrypted}) {
        for (const char* scenario : {"reset_while_idle", "reset_under_short_calls", "reset_under_long_calls"}) {
          check_on_hosts({.variables = variables, .hosts = hosts}, scenario);
        }
      }
    }
  }

  TEST_CASE("calls give the same results under TLS") {
    for (const char* scenario : {"tour", "reduce_along_tree"}) check_on_hosts({.variables = encrypted}, scenario);
  }

  TEST_CASE("a capture shows what is sent, unless it is under TLS") {
    const Outcome open = check_on_hosts({.variables = plain, .hosts = "0 1 2"}, "capture_the_traffic");
    CHECK(contains(open.out, "seen in data: true, in control: true"));
    const Outcome closed = check_on_hosts({.variables = encrypted, .hosts = "0 1 2"}, "capture_the_traffic");
    CHECK(contains(closed.out, "seen in data: false, in control: false"));
  }

  TEST_CASE("under TLS, traffic that is altered fails the group") {
    for (const char* hosts : worlds) {
      for (const char* scenario : {"alter_the_data", "alter_the_control"})
        check_on_hosts({.variables = encrypted, .hosts = hosts}, scenario);
    }
  }

  TEST_CASE("TLS on only some ranks is an error on all") {
    for (const int rank : {0, 1}) {
      const Deployment deployment{.variables = encrypted,
                                  .hosts = "0 1",
                                  .on_each = fmt::format("[ $RANK != {} ] || unset TUTTI_ENCRYPTION", rank)};
      const std::string cause =
          fmt::format("rank 1 has TUTTI_ENCRYPTION={}, but rank 0 has", rank == 0 ? "tls" : "none");
      const std::vector<std::string> lines = lines_of(run_scenario(deployment, "tour").err);
      CHECK(std::ranges::count_if(lines, [&](const std::string& line) { return contains(line, cause); }) == 2);
    }
  }

  TEST_CASE("ranks whose neighbours have all left still reach each other") {
    for (const char* transport : {"auto", "tcp"}) {
      for (const char* scenario : {"outlive_the_neighbours", "abort_with_no_neighbour"}) {
        check_done(run(fmt::format(R"(env TUTTI_TRANSPORT={} "$TUTTI" run -n 20 "$SCENARIO" {})", transport, scenario)),
                   20);
      }
    }
  }

  TEST_CASE("an idle rank learns of a death that no neighbour saw") {
    check_done(run(R"("$TUTTI" run -n 20 --keep-going "$SCENARIO" die_with_no_neighbour)"), 19, 128 + SIGKILL);
  }
}

TEST_CASE("without silence_timeout, an outage while idle harms nobody" * doctest::test_suite("outage")) {
  check_on_hosts({.hosts = worlds[1]}, "outlast_an_outage");
}

TEST_SUITE("large") {
  TEST_CASE("128 hosts sum with few descriptors") { check_done(run_on_many_hosts(128, 128, "count_descriptors"), 128); }

  TEST_CASE("96 ranks on 4 hosts lose a rank and shrink") {
    check_done(run_on_many_hosts(4, 96, "lose_one_of_many"), 95, 1);
  }
}

TEST_CASE("1,000 ranks on 32 hosts start, sum, lose a rank and shrink" * doctest::test_suite("thousand")) {
  check_done(run_on_many_hosts(32, 1000, "lose_one_of_many"), 999, 1);
}

}  // namespace
}  // namespace tutti::test
