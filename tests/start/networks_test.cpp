// Start-up between hosts whose names and addresses mislead.
#include <tutti/tutti.hpp>

#include <asio/io_context.hpp>

#include "hosts/deployment.hpp"
#include "support/outcome.hpp"

namespace tutti::test {
namespace {

const std::string at_head = "MASTER_ADDR=head MASTER_PORT=29500";
const std::string by_file = "TUTTI_INIT=file://$TMPDIR/store";

/// Shell that gives a rank a name server that drops every query. A look-up would take 150 s.
const std::string with_silent_name_server = R"sh(
  ip neighbour replace 10.77.0.53 lladdr 02:00:00:00:00:53 dev eth0
  printf 'nameserver 10.77.0.53\noptions timeout:30 attempts:5\n' > resolv$RANK
  if [ -L /etc/resolv.conf ] && [ ! -e /etc/resolv.conf ]; then install -D /dev/null $(readlink -m /etc/resolv.conf); fi
  mount --bind resolv$RANK /etc/resolv.conf
  echo hosts: files dns > nsswitch$RANK
  mount --bind nsswitch$RANK /etc/nsswitch.conf
)sh";

/// Shell that gives hosts 0 and 1 an interface `local0`, which leads nowhere and is listed before `eth0`.
std::string with_local_interface(const char* address, bool has_carrier) {
  return fmt::format(R"sh(for n in 0 1; do
      ip -n host$n link delete eth0
      ip -n host$n link add local0 type veth peer name local1
      ip -n host$n link add eth0 index 99 type veth peer name port$n netns $$
      ip link set port$n master bridge0 up
      ip -n host$n address add 10.77.0.$((n + 1))/24 dev eth0
      ip -n host$n address add {}/16 dev local0
      for link in eth0 local0 {}; do ip -n host$n link set $link up; done
    done
  )sh",
                     address, has_carrier ? "local1" : "");
}

/// The address that each rank advertised, in a job that started within the doctor's timeout and exchanged data.
std::string advertised_in(const Deployment& deployment) { return found_by_each(deployment.diagnose(), "address"); }

/// What the ranks said when their job, which must end by itself, did not start.
std::string failure_of(const Deployment& deployment) {
  const Outcome outcome = deployment.run(R"(timeout 60 "$TUTTI" doctor --timeout 0.5)");
  CHECK(outcome.status == 1);
  return outcome.err;
}

// A test below runs this one, on a host with such a name server.
TEST_CASE("behind a silent name server" * doctest::skip()) {
  using namespace std::chrono_literals;
  asio::io_context loop;
  CHECK_REFUSED(timeout, "head", Store::connect(loop.get_executor(), "head", 29'500, {.timeout = 100ms}).wait());
  CHECK_REFUSED(timeout, "head", Store::serve(loop.get_executor(), "head", 29'500, {.timeout = 100ms}).wait());
  Async<Group> joining;
  {
    asio::io_context brief;
    joining = init(brief.get_executor(), {.init_method = "tcp://head:29500", .rank = 0, .world_size = 2});
  }
  CHECK_REFUSED(aborted, "cancelled", joining.wait());
}

TEST_SUITE("hosts") {
  TEST_CASE("in a pod, rank 0 may be given any name for itself") {
    // The last two are a service's virtual address, and a name that appears only when the pod is ready.
    for (const char* name : {"localhost", "127.0.0.1", "::1", "0.0.0.0", "pod0", "10.96.0.9", "not-ready"}) {
      CAPTURE(name);
      CHECK(advertised_in({.variables = "KUBERNETES_SERVICE_HOST=10.96.0.1 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500",
                           .hosts = "0 1",
                           .on_each = fmt::format("[ $RANK != 0 ] || export MASTER_ADDR={}", name),
                           .names = "127.0.0.1 localhost\\n127.0.1.1 pod0"}) == "10.77.0.1 10.77.0.2");
    }
  }

  TEST_CASE("outside a pod loopback means loopback, and the timeout says so") {
    const std::string errors = failure_of(
        {.variables = "MASTER_ADDR=localhost MASTER_PORT=29500", .hosts = "0 1", .names = "127.0.0.1 localhost"});
    CHECK_SAYS(errors, "", "rank 1 never came to localhost:29500; rank 0 listens only on loopback");
    CHECK_SAYS(errors, "", "rank 0 never came", "that is a loopback address");
  }

  TEST_CASE("rank 0 waits for its own name, until the deadline") {
    CHECK(advertised_in({.variables = at_head,
                         .hosts = "0 1",
                         .on_each = "[ $RANK = 0 ] || { sleep 0.5; echo 10.77.0.1 head | tee names0 > names1; }"}) ==
          "10.77.0.1 10.77.0.2");
    CHECK_SAYS(failure_of({.variables = at_head, .hosts = "0", .on_each = "export WORLD_SIZE=2"}), "",
               "cannot resolve the host name 'head'", "timed out");
  }

  TEST_CASE("a name server that never answers does not outlast the deadline") {
    const std::string errors = failure_of({.variables = at_head, .hosts = "0 1", .on_each = with_silent_name_server});
    CHECK_SAYS(errors, "", "start-up: cannot resolve the host name 'head': the name server did not answer");
    CHECK_SAYS(errors, "", "rank 0 never came to head:29500 (cannot resolve");

    const std::string self = std::filesystem::read_symlink("/proc/self/exe");
    const Outcome calls = Deployment{.hosts = "0", .on_each = with_silent_name_server}.run(
        fmt::format("timeout 60 '{}' --no-skip --test-case='behind a silent name server'", self));
    CHECK_MESSAGE((calls.status == 0 && contains(calls.out, " 3 passed")), calls.out);
  }

  TEST_CASE("a name server that never answers does not hold up a start that needs no name") {
    Deployment deployment{
        .variables = by_file, .hosts = "0 1", .on_each = "hostname node$HOST" + with_silent_name_server};
    CHECK(advertised_in(deployment) == "10.77.0.1 10.77.0.2");
    deployment.network = with_local_interface("172.17.0.1", /*has_carrier=*/true);
    CHECK(advertised_in(deployment) == "10.77.0.1 10.77.0.2");
    deployment.variables = at_head + " LOCAL_WORLD_SIZE=2";
    deployment.hosts = "0 0";
    CHECK(advertised_in(deployment) == "none none");
  }

  TEST_CASE("an address that leads nowhere, or that both hosts have, is not advertised") {
    const std::string shared = with_local_interface("172.17.0.1", /*has_carrier=*/true);
    for (const std::string& network :
         {with_local_interface("172.17.0.1", /*has_carrier=*/false),
          with_local_interface("172.17.0.$((n + 1))", /*has_carrier=*/false), shared,
          with_local_interface("172.$((n + 17)).0.1", /*has_carrier=*/true),
          shared + "for n in 0 1; do ip -n host$n route add default via 172.17.0.254; done"}) {
      CAPTURE(network);
      CHECK(advertised_in({.variables = by_file, .hosts = "0 1", .network = network}) == "10.77.0.1 10.77.0.2");
    }
    // The hosts' own names, and then the name of rank 0, resolve to it.
    Deployment deployment{.variables = by_file,
                          .hosts = "0 1",
                          .network = shared,
                          .on_each = "hostname node",
                          .names = "172.17.0.1 node"};
    CHECK(advertised_in(deployment) == "10.77.0.1 10.77.0.2");
    deployment.variables = at_head;
    deployment.names = "172.17.0.1 head\\n10.77.0.1 head";
    CHECK(advertised_in(deployment) == "10.77.0.1 10.77.0.2");
  }
}

}  // namespace
}  // namespace tutti::test
