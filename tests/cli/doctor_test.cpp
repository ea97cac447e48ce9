// On one host. tests/hosts runs the doctor on several.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/doctor/diagnosis.hpp"
#include "cli/process.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;

json diagnose(const std::string& command, int status = 0) {
  const Outcome outcome = run(command + " doctor --json");
  REQUIRE_MESSAGE(outcome.status == status, command, ": ", outcome.err);
  json report = json::parse(outcome.out);
  CHECK(report.at("format_version") == 1);
  CHECK(report.at("problems").empty() == (status == 0));
  return report;
}

std::string found(const json& rank, const char* topic, const char* field = "value") {
  return rank.at("findings").at(topic).at(field);
}

TEST_CASE("the doctor alone says what this host has") {
  const json alone = diagnose("$TUTTI").at("ranks").at(0);
  CHECK(found(alone, "launcher") == "none");
  CHECK(found(alone, "world_size") == "1");
  CHECK(found(alone, "host_name") + "\n" == run("uname -n").out);
  CHECK(contains(found(alone, "interfaces"), "lo 127.0.0.1"));
  CHECK(found(alone, "backends").starts_with("native " + lines_of(run("$TUTTI --version").out).at(0).substr(6)));
#ifdef __x86_64__
  CHECK(found(alone, "simd").starts_with("AVX") == static_cast<bool>(__builtin_cpu_supports("avx2")));
#endif
  CHECK(alone.at("peers").empty());
}

TEST_CASE("the doctor finds a CPU quota") {
  // These files stand in for both versions of control groups.
  const auto confined = [](const char* version_1, const char* version_2, const char* command) {
    return fmt::format(
        "unshare --map-root-user --mount sh -c 'mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && mkdir cpu "
        "&& echo {} > cpu/cpu.cfs_quota_us && echo {} 100000 > cpu.max) && exec \"$@\"' - {}",
        version_1, version_2, command);
  };
  if (const Outcome probe = run(confined("-1", "max", "true")); probe.status != 0) {
    MESSAGE("skipped, for want of a mount namespace: ", probe.err);
    return;
  }
  CHECK(found(diagnose(confined("50000", "50000", "$TUTTI")).at("ranks").at(0), "cpu_quota") == "set");
  CHECK(found(diagnose(confined("-1", "max", "$TUTTI")).at("ranks").at(0), "cpu_quota") == "none");
}

TEST_CASE("under a launcher the doctor tries every pair, and rank 0 reports for all") {
  const json report = diagnose("$TUTTI run -n 3 $TUTTI");
  CHECK(report.at("has_reduced") == true);
  REQUIRE(report.at("ranks").size() == 3);
  CHECK(report["ranks"][1].at("peers") == json::parse(R"([{"rank": 0, "transport": "shared_memory", "wrong_bytes": 0},
                                                         {"rank": 2, "transport": "shared_memory", "wrong_bytes": 0}])"));
  for (const json& rank : report["ranks"]) {
    CHECK(found(rank, "store", "reason") == "TUTTI_INIT says so");
    CHECK(found(rank, "secret") == "set");
    CHECK(found(rank, "shared_memory") == "among ranks 0, 1, 2");
    CHECK(found(rank, "address") == "none");
  }
}

TEST_CASE("the doctor gives the settings behind its choices, and never the secret") {
  const Outcome outcome =
      run("env TUTTI_TRANSPORT=tcp TUTTI_IO_URING=off $TUTTI run -n 2 "
          "env TUTTI_SECRET=sesame $TUTTI doctor");
  INFO(outcome.out, outcome.err);
  CHECK(outcome.status == 0);
  CHECK(contains(outcome.out, "io_uring       off (TUTTI_IO_URING says so"));
  CHECK(contains(outcome.out, "shared_memory  none (TUTTI_TRANSPORT=tcp)\n"));
  CHECK(contains(outcome.out, "address        127.0.0.1 (every rank is on this host)\n"));
  CHECK(contains(outcome.out, "pairs          2 of 2 messages of 64 KiB came intact by tcp_sockets\n"));
  CHECK_FALSE(contains(outcome.out, "sesame"));
}

TEST_CASE("the doctor still reports when the job cannot start") {
  const json bad_setting = diagnose(R"(env 'TUTTI_TRANSPORT="pig\eon"' $TUTTI)", 1);
  CHECK(contains(bad_setting["problems"][0].get<std::string>(), R"(TUTTI_TRANSPORT='"pig\eon"')"));
  CHECK(found(bad_setting.at("ranks").at(0), "launcher") == "none");

  const Outcome lonely =
      run("env OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=3 TUTTI_INIT=file://$TMPDIR/store "
          "$TUTTI doctor --timeout 0.3");
  CHECK(lonely.status == 1);
  CHECK(contains(lonely.out, "Open MPI (OMPI_COMM_WORLD_SIZE is set)"));
  CHECK_MESSAGE(contains(lonely.err, "ranks 1, 2 never came"), lonely.err);
  CHECK(run("$TUTTI doctor --timeout 0").status == 2);
}

TEST_CASE("the doctor says when variables make a world of one under a launcher that started more") {
  const auto reason_with = [](const std::string& variables) {
    return found(diagnose("env RANK=0 WORLD_SIZE=1 " + variables + " $TUTTI").at("ranks").at(0), "launcher", "reason");
  };
  CHECK(reason_with("PMI_RANK=1 PMI_SIZE=2") ==
        "WORLD_SIZE=1 makes this process a world of one, although MPICH sets PMI_SIZE='2'");
  CHECK(contains(reason_with("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4"), "although Slurm"));
  CHECK(reason_with("PMI_RANK=0 PMI_SIZE=1") == "WORLD_SIZE is set");
}

TEST_CASE("the doctor tries nobody in a fake world") {
  const json report = diagnose("env TUTTI_BACKEND=fake RANK=5 WORLD_SIZE=1024 $TUTTI");
  CHECK(report.at("has_reduced") == false);
  CHECK(report.at("ranks").at(0).at("rank") == 5);
  CHECK(report["ranks"][0].at("peers").empty());
}

TEST_CASE("a diagnosis shows where ranks differ, and counts wrong bytes as a problem") {
  const auto rank = [](int number, const char* simd, std::int64_t wrong_bytes) {
    return cli::RankDiagnosis{
        number, {{"simd", simd, "why"}}, {{(number + 1) % 3, Transport::tcp_sockets, wrong_bytes}}};
  };
  const cli::Diagnosis diagnosis{.ranks = {rank(0, "AVX2", 0), rank(1, "SSE4", 7), rank(2, "AVX2", 0)}};
  CHECK(diagnosis.text() ==
        "simd           on ranks 0, 2: AVX2 (why)\n"
        "               on rank 1: SSE4 (why)\n"
        "pairs          2 of 3 messages of 64 KiB came intact by tcp_sockets\n");
  CHECK(diagnosis.problems() == std::vector<std::string>{"7 bytes from rank 2 to rank 1 were wrong"});
}

}  // namespace
}  // namespace tutti::test
