// How a job of `tutti run` ends: failures, signals and what is left behind.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "cli/launch/posix.hpp"
#include "cli/process.hpp"

namespace tutti::test {
namespace {

using Lines = std::vector<std::string>;

/// Two ranks, each with a grandchild that has left its parent and its session and ignores SIGTERM.
std::string job_with_daemons(const std::string& then) {
  return fmt::format(R"($TUTTI run -n 2 --kill-after 0.1 sh -c '
      trap "" TERM; (setsid sleep 600 & echo $! > daemon$RANK); echo $PPID > supervisor; echo $$ > rank$RANK; {}')",
                     then);
}

std::vector<pid_t> await_family(const Process& job) {
  std::vector<pid_t> family;
  for (const char* name : {"rank0", "rank1", "daemon0", "daemon1", "supervisor"}) {
    family.push_back(std::stoi(job.await_line(name)));
  }
  return family;
}

/// A zombie counts as gone: reaping one whose parents are dead is up to init.
bool is_running(pid_t pid) {
  std::error_code error;
  return std::filesystem::exists(fmt::format("/proc/{}/cwd", pid), error);
}

bool nothing_is_left(const Process& job, const std::vector<pid_t>& family) {
  return std::ranges::none_of(family, is_running) && std::filesystem::is_empty(job.folder().path() / "tmp");
}

/// A pseudo-terminal.
class Terminal {
 public:
  Terminal() : keyboard_(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)) { REQUIRE(::unlockpt(keyboard_.get()) == 0); }
  [[nodiscard]] std::string path() const { return ::ptsname(keyboard_.get()); }
  void type(std::string_view keys) const { REQUIRE(cli::write_all(keyboard_.get(), keys)); }

 private:
  Descriptor keyboard_;
};

TEST_CASE("the first failure is named, gives the status and stops the rest") {
  const Outcome exited = run("$TUTTI run -n 3 --label sh -c '[ $RANK = 1 ] && echo bye >&2 && exit 7; exec sleep 600'");
  CHECK(exited.status == 7);
  CHECK(exited.err == "[1] bye\ntutti run: rank 1 exited with status 7\ntutti run: stopping the other ranks\n");

  const Outcome killed = run("$TUTTI run -n 3 sh -c '[ $RANK != 2 ] || kill -KILL $$'");
  CHECK(killed.status == 128 + SIGKILL);
  CHECK(killed.err == "tutti run: rank 2 was killed by SIGKILL\n");
}

TEST_CASE("the others have a moment to report a failure themselves") {
  const Outcome outcome = run(R"($TUTTI run -n 2 sh -c '
      [ $RANK = 1 ] && exit 3; until [ -s err ]; do sleep 0.01; done; echo lost a peer; exit 1')");
  CHECK(outcome.status == 3);
  CHECK(outcome.out == "lost a peer\n");
  CHECK(outcome.err == "tutti run: rank 1 exited with status 3\ntutti run: then rank 0 exited with status 1\n");
}

TEST_CASE("with --keep-going the others outlive a failure") {
  const Outcome outcome = run("$TUTTI run -n 2 --keep-going sh -c '[ $RANK = 0 ] && exit 4; sleep 1.5; echo done'");
  CHECK(outcome.status == 4);
  CHECK(outcome.out == "done\n");
  CHECK(outcome.err == "tutti run: rank 0 exited with status 4\n");
}

TEST_CASE("a signal reaches every rank, even a suspended one, and then ends the launcher") {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    Process job(fmt::format(R"($TUTTI run -n 2 --kill-after 60 sh -c '
        trap "echo caught $RANK; exit" {}; echo $$ > rank$RANK; while :; do sleep 0.01; done')",
                            signal));
    REQUIRE(is_running(std::stoi(job.await_line("rank0"))));
    ::kill(std::stoi(job.await_line("rank1")), SIGSTOP);
    ::kill(job.pid(), signal);
    const Outcome outcome = job.finish();
    CHECK(outcome.signal == signal);
    CHECK(sorted_lines_of(outcome.out) == Lines{"caught 0", "caught 1"});
    CHECK(std::filesystem::is_empty(job.folder().path() / "tmp"));
  }
}

TEST_CASE("a job ends in the same way if the launcher inherits ignored or blocked signals") {
  for (const char* inherited : {"--ignore-signal=TERM,CHLD", "--block-signal"}) {
    CAPTURE(inherited);
    const std::string launcher = fmt::format("env {} $TUTTI run --kill-after 60 ", inherited);
    const Outcome failed = run(launcher + "-n 2 sh -c '[ $RANK = 1 ] && exit 7; exec sleep 600'");
    CHECK(failed.status == 7);
    CHECK_FALSE(contains(failed.err, "killing"));

    Process job(launcher + "-n 1 sh -c 'echo up > up; exec sleep 600'");
    CHECK(job.await_line("up") == "up");
    ::kill(job.pid(), SIGTERM);
    const Outcome stopped = job.finish();
    CHECK(stopped.signal == SIGTERM);
    CHECK(stopped.err.empty());
  }
}

TEST_CASE("as process 1 of a container the launcher passes a signal on, and exits with 128 plus its number") {
  const std::string container = "unshare --map-root-user --pid --fork --kill-child ";
  if (run(container + "--mount-proc true").status != 0) {
    MESSAGE("skipped, for want of the right to make PID namespaces");
    return;
  }
  // Without --mount-proc, /proc shows every process under another id.
  for (const std::string proc : {"--mount-proc", ""}) {
    const Outcome outcome = run(container + proc + R"( $TUTTI run -n 1 --kill-after 60 sh -c '
        (trap "echo caught; exit" TERM; kill -TERM 1; while :; do sleep 0.01; done) & wait')");
    INFO(proc, outcome.err);
    CHECK(outcome.status == 128 + SIGTERM);
    CHECK(outcome.out == "caught\n");
  }
  // The terminal's process group has no id in the container, and the ranks must stay in it.
  const Terminal terminal;
  Process job(container + "--mount-proc $TUTTI run -n 1 sh -c 'read word; echo $word > word; exec sleep 600'",
              terminal.path());
  terminal.type("hello\n");
  CHECK(job.await_line("word") == "hello");
}

TEST_CASE("under nohup a hangup is ignored") {
  Process job("nohup $TUTTI run -n 1 --kill-after 0 sh -c 'echo up > up; until [ -e go ]; do sleep 0.01; done'");
  CHECK(job.await_line("up") == "up");
  ::kill(job.pid(), SIGHUP);
  job.folder().write("go", "");
  CHECK(job.finish().status == 0);
}

TEST_CASE("on a terminal rank 0 can read, Ctrl-C arrives once, and a second one kills") {
  const Terminal terminal;
  Process job(R"($TUTTI run -n 1 --kill-after 600 sh -c '
      trap "echo interrupted" INT; read word; echo $word > word; while :; do sleep 0.01; done')",
              terminal.path());
  terminal.type("hello\n");
  CHECK(job.await_line("word") == "hello");
  terminal.type("\x03");
  CHECK(job.await_line("out") == "interrupted");
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  CHECK(job.folder().read("out") == "interrupted\n");
  terminal.type("\x03");
  CHECK(job.finish().signal == SIGINT);
}

TEST_CASE("nothing is left after the ranks succeed") {
  Process job(job_with_daemons("true"));
  CHECK(job.finish().status == 0);
  CHECK(nothing_is_left(job, await_family(job)));
}

TEST_CASE("nothing is left, however a running job is ended") {
  Process job(job_with_daemons("exec sleep 600"));
  const std::vector<pid_t> family = await_family(job);
  REQUIRE(std::ranges::all_of(family, is_running));

  SUBCASE("a rank is killed") {
    ::kill(family[1], SIGKILL);
    CHECK(contains(job.finish().err, "killing the processes that have not stopped"));
  }
  SUBCASE("the launcher gets a SIGTERM that the ranks ignore") {
    ::kill(job.pid(), SIGTERM);
    CHECK(job.finish().signal == SIGTERM);
  }
  SUBCASE("the supervisor is killed") {
    ::kill(family.back(), SIGKILL);
    CHECK(job.finish().err == "tutti: the ranks' supervisor was killed by SIGKILL\n");
  }
  SUBCASE("the launcher is killed") {
    ::kill(job.pid(), SIGKILL);
    eventually([&] { return nothing_is_left(job, family); });
  }
  SUBCASE("the launcher's process group is killed") {
    ::kill(-job.pid(), SIGKILL);
    eventually([&] { return nothing_is_left(job, family); });
  }
  CHECK(nothing_is_left(job, family));
}

}  // namespace
}  // namespace tutti::test
