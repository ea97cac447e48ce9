#include "processes/jobs.hpp"

namespace tutti::test {
namespace {

TEST_CASE("the tour passes alone, and on 1, 2, 3 and 5 ranks") {
  check_job(R"("$TOUR")", 0);
  for (const int ranks : {1, 2, 3, 5}) check_job(fmt::format(R"("$TUTTI" run -n {} "$TOUR")", ranks), 0);
}

TEST_CASE("elastic_training loses a rank, and finishes with the right weights") {
  const std::string ending = "40 steps done, with the weights of an undisturbed run";
  CHECK(check_job(R"("$ELASTIC_TRAINING")", 0).out == ending + "\n");
  for (const int ranks : {2, 4}) {
    const std::string command = fmt::format(R"("$TUTTI" run -n {} --keep-going "$ELASTIC_TRAINING")", ranks);
    const std::vector<std::string> lines = lines_of(check_job(command, 0, killed).out);
    REQUIRE(lines.size() == 2);
    CHECK(lines[0].starts_with(fmt::format("{} of {} ranks resume at step 2", ranks - 1, ranks)));
    CHECK(lines[1] == ending);
  }
}

TEST_CASE("TUTTI_ELASTIC is read as people write it") {
  const auto run_with = [](std::string_view value) {
    return run(fmt::format(
        R"("$TUTTI" run -n 2 --keep-going --max-restarts 2 env TUTTI_ELASTIC='{}' "$ELASTIC_TRAINING")", value));
  };
  for (const char* value : {"True", " yes\r", "ON"}) CHECK(contains(run_with(value).err, "rank 1 was killed"));
  for (const char* value : {"0", "False", ""}) {
    const Outcome outcome =
        run(fmt::format(R"("$TUTTI" run -n 2 --keep-going env TUTTI_ELASTIC='{}' "$ELASTIC_TRAINING")", value));
    CHECK(outcome.out.starts_with("1 of 2 ranks resume at step 2"));
  }
  CHECK(contains(run_with("maybe").err, "TUTTI_ELASTIC='maybe' must be 1 or 0"));
}

TEST_CASE("elastic_training finishes with the right weights while every process is replaced in turn") {
  const Outcome outcome = check_job(R"("$TUTTI" run -n 4 --max-restarts 4 "$ELASTIC_TRAINING")", 0);
  CHECK(contains(outcome.err, "is started again (4 of 4)"));
  CHECK(outcome.out.ends_with("40 steps done, with the weights of an undisturbed run\n"));
}

}  // namespace
}  // namespace tutti::test
