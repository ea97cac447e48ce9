// Jobs on the backend that PLUGIN names, which may also be one that is built in.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "cli/process.hpp"

namespace tutti::test {
namespace {

const std::string plugin = std::getenv("PLUGIN") != nullptr ? std::getenv("PLUGIN") : "native";
const bool is_mpi = plugin.starts_with("mpi");

Outcome check_job(int ranks, std::string_view command, std::string_view variables = {}) {
  Outcome outcome = run(fmt::format(R"(env {} "$LAUNCH" {} {} {})", variables, plugin, ranks, command));
  INFO(variables, " ", command, " on ", ranks, " ranks\n", outcome.out, outcome.err);
  CHECK(outcome.status == 0);
  return outcome;
}

void check_done(int ranks, const std::string& command, std::string_view variables = {}) {
  const Outcome outcome = check_job(ranks, command, variables);
  INFO(command, "\n", outcome.out, outcome.err);
  CHECK(std::ranges::count(lines_of(outcome.out), "done") == ranks);
}

TEST_SUITE("examples") {
  TEST_CASE("the program that is ported from MPI") {
    for (const int ranks : {1, 2, 5}) check_job(ranks, R"("$EXAMPLES/ported")");
  }

  TEST_CASE("a sample sort, with few records and with none") {
    for (const char* records : {"30000", "1", "0"}) {
      CHECK(contains(check_job(3, fmt::format(R"("$EXAMPLES/sample_sort" {})", records)).out, "from position 0"));
    }
  }
}

TEST_SUITE("scenarios") {
  TEST_CASE("every rank gets the same bits") { check_done(5, R"("$SCENARIO" agree_on_the_bits)"); }
  TEST_CASE("long sums are native's") { check_done(3, R"("$SCENARIO" agree_with_native_on_long_sums)"); }
  TEST_CASE("a short call does not wait for a long one") { check_done(2, R"("$SCENARIO" pass_a_long_call)"); }
  TEST_CASE("ranks connect their groups in any order") { check_done(3, R"("$SCENARIO" connect_in_any_order)"); }
  TEST_CASE("a call that a frozen rank holds up lets go of its memory") {
    check_done(3, R"("$SCENARIO" outlast_a_frozen_rank)");
    check_done(2, R"("$SCENARIO" keep_shared_memory_from_a_frozen_rank)");
  }
  TEST_CASE("an abort at any moment harms no later group") { check_done(3, R"("$SCENARIO" abort_at_any_moment)"); }
  TEST_CASE("a progress thread may do the polling") { check_job(3, R"("$EXAMPLES/tour")", "TUTTI_PROGRESS=thread"); }
}

TEST_CASE("the survivors of a death go on" * doctest::test_suite("scenarios") * doctest::skip(is_mpi)) {
  const Outcome outcome = run(fmt::format(
      R"(env TUTTI_BACKEND={} UCX_TLS=self,sm "$TUTTI" run -n 3 --keep-going "$SCENARIO" outlive_a_dead_rank)",
      plugin));
  CHECK_MESSAGE(std::ranges::count(lines_of(outcome.out), "done") == 2, outcome.out, outcome.err);
}

TEST_CASE("counts beyond 2^31" * doctest::test_suite("slow")) {
  check_done(2, R"("$SCENARIO" pass_the_range_of_an_int)");
}

TEST_SUITE("mpi" * doctest::skip(!is_mpi)) {
  TEST_CASE("worlds start from the program's communicators, at any thread level") {
    check_done(4, R"("$MPI_PROGRAM" single two_worlds)");
    check_done(4, R"("$MPI_PROGRAM" multiple two_worlds)", "TUTTI_INIT=nowhere");
    check_done(3, R"("$MPI_PROGRAM" serialized native_world)");
    check_done(3, R"("$MPI_PROGRAM" funneled plain_init)", "TUTTI_PROGRESS=thread");
    CHECK(
        contains(check_job(3, fmt::format(R"("$EXAMPLES/from_{}")", plugin)).out, "rank 0 to rank 2 sum to 6 on mpi"));
  }

  TEST_CASE("misuse of MPI is named") { check_done(2, R"("$MPI_PROGRAM" funneled misuse)"); }

  TEST_CASE("under a launcher that is not MPI's, no rank takes itself for the whole job") {
    const Outcome outcome = run(R"(env TUTTI_BACKEND=mpi "$TUTTI" run -n 2 "$EXAMPLES/ported")");
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(contains(outcome.err, "WORLD_SIZE=2, but MPI_COMM_WORLD has 1"), outcome.err);
  }
}

TEST_CASE("a file that is no plug-in is named" * doctest::test_suite("loading")) {
  const Folder folder;
  folder.write("ucc.so", "text");
  const Outcome outcome = run(fmt::format(
      R"(env TUTTI_BACKEND=' cpu:UCC' TUTTI_PLUGIN_PATH=': {}/ ' "$EXAMPLES/ported")", folder.path().string()));
  CHECK_MESSAGE(contains(outcome.err, "/ucc.so cannot be loaded"), outcome.err);
}

TEST_CASE("a copy of a program does not look in the build folder" * doctest::test_suite("loading")) {
  const Outcome outcome = run(R"(sh -c 'cp "$EXAMPLES/ported" . && TUTTI_BACKEND=ucc ./ported')");
  const bool is_installed = outcome.status == 0;
  CHECK_MESSAGE((is_installed || contains(outcome.err, "ucc.so is not in")), outcome.err);
  CHECK_FALSE(contains(outcome.err, "src/plugins"));
}

TEST_CASE("LightGBM learns as well as on its own sockets" * doctest::test_suite("lightgbm")) {
  std::array<double, 2> losses{};
  for (const int uses_sockets : {0, 1}) {
    const std::string out =
        check_job(3, fmt::format(R"("$EXAMPLES/lightgbm" {})", uses_sockets == 1 ? "sockets" : "")).out;
    fmt::print("{}", out);
    REQUIRE(contains(out, "log loss "));
    losses[uses_sockets] = std::stod(out.substr(out.find("log loss ") + std::strlen("log loss ")));
  }
  CHECK(losses[0] < 0.35);
  CHECK(losses[0] < losses[1] + 0.002);
}

}  // namespace
}  // namespace tutti::test
