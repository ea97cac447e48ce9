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

}  // namespace
}  // namespace tutti::test
