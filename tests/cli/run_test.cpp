// What `tutti run` gives its ranks, and what it does with their output.
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <tutti/version.hpp>

#include "cli/process.hpp"

namespace tutti::test {
namespace {

using Lines = std::vector<std::string>;

TEST_CASE("every subcommand is listed, and has help of its own") {
  const Outcome overview = run("$TUTTI --help");
  CHECK(overview.status == 0);
  for (const auto& [name, option] :
       {std::pair{"run", "--keep-going"}, {"bench", "--json"}, {"doctor", "--json"}, {"trace", "--json"}}) {
    const Outcome help = run(fmt::format("$TUTTI {} --help", name));
    CAPTURE(help.out);
    CHECK(contains(overview.out, fmt::format("\n  {} ", name)));
    CHECK(help.status == 0);
    CHECK(help.err.empty());
    CHECK(contains(help.out, fmt::format("Usage: tutti {} ", name)));
    CHECK(contains(help.out, option));
  }
}

TEST_CASE("the version is that of the headers") {
  const Outcome outcome = run("$TUTTI --version");
  CHECK(outcome.status == 0);
  CHECK(outcome.out == fmt::format("tutti {}.{}.{}\n", TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR, TUTTI_VERSION_PATCH));
}

TEST_CASE("a bad command line is refused by name") {
  for (const auto& [words, named] : {std::pair{"", "Usage"},
                                     {"walk", "walk"},
                                     {"run true", "--ranks"},
                                     {"run -n 0 true", "Value 0"},
                                     {"run -n two true", "two"},
                                     {"run -n 2", "PROGRAM"},
                                     {"run -n 2 --lable true", "--lable"},
                                     {"run -n 2 --max-restarts -1 true", "--max-restarts"},
                                     {"run -n 2 --kill-after -1 true", "--kill-after"}}) {
    const Outcome outcome = run(std::string("$TUTTI ") + words);
    CAPTURE(outcome.err);
    CHECK(outcome.status == 2);
    CHECK(contains(outcome.err, named));
  }
}

TEST_CASE("only a rank that fails is started again, as often as the job allows in all") {
  const std::string program =
      R"(sh -c 'echo $RANK.$TUTTI_RESTART_COUNT.$TUTTI_ELASTIC; [ $TUTTI_RESTART_COUNT = $RANK ]')";
  const Outcome enough = run("$TUTTI run -n 3 --max-restarts 3 --label " + program);
  CHECK(enough.status == 0);
  CHECK(sorted_lines_of(enough.out) ==
        Lines{"[0] 0.0.1", "[1] 1.0.1", "[1] 1.1.1", "[2] 2.0.1", "[2] 2.1.1", "[2] 2.2.1"});
  CHECK(contains(enough.err, "rank 2 exited with status 1, and is started again"));
  const Outcome too_few = run("$TUTTI run -n 3 --max-restarts 2 " + program);
  CHECK(too_few.status == 1);
  CHECK(lines_of(too_few.out).size() == 5);
}

TEST_CASE("each rank learns its place") {
  const Outcome outcome =
      run("env RANK=9 $TUTTI run -n 3 sh -c 'echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE'");
  CHECK(outcome.status == 0);
  CHECK(outcome.err.empty());
  CHECK(sorted_lines_of(outcome.out) == Lines{"0 3 0 3", "1 3 1 3", "2 3 2 3"});
}

TEST_CASE("the ranks meet in one private folder, which is removed") {
  Process job(R"($TUTTI run -n 2 sh -c 'f=${TUTTI_INIT#file://}; touch $f; echo $(stat -c %a ${f%/*}) $TUTTI_INIT')");
  const Lines lines = lines_of(job.finish().out);
  REQUIRE(lines.size() == 2);
  CHECK(lines[0] == lines[1]);
  CHECK(lines[0].starts_with(fmt::format("700 file://{}/tmp/tutti-", job.folder().path().string())));
  CHECK(lines[0].ends_with("/rendezvous"));
  CHECK(std::filesystem::is_empty(job.folder().path() / "tmp"));
}

TEST_CASE("an unusable TMPDIR is named") {
  const Outcome outcome = run("env TMPDIR=/no/such/folder $TUTTI run -n 1 true");
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.err, "/no/such/folder"));
}

TEST_CASE("the program's arguments arrive as they were typed") {
  const std::string command = "printf '<%s>' -n 5 --help '' '[1,2]' '[]' run bench -- ++ 'a b'";
  for (const char* launcher : {"$TUTTI run -n 1 ", "$TUTTI run -n 1 -- "}) {
    CHECK(run(launcher + command).out == "<-n><5><--help><><[1,2]><[]><run><bench><--><++><a b>");
  }
}

TEST_CASE("a program that cannot start is one clear error") {
  const Outcome missing = run("$TUTTI run -n 3 --label ./nowhere");
  CHECK(missing.status == 127);
  CHECK(missing.err == "tutti run: cannot start './nowhere': No such file or directory\n");
  const Outcome not_a_program = run("$TUTTI run -n 3 ./out");
  CHECK(not_a_program.status == 126);
  CHECK(not_a_program.err == "tutti run: cannot start './out': Permission denied\n");
}

TEST_CASE("only rank 0 reads the standard input") {
  const Outcome outcome = run("$TUTTI run -n 3 sh -c 'echo $RANK:$(cat)' <<END\nhello\nEND");
  CHECK(sorted_lines_of(outcome.out) == Lines{"0:hello", "1:", "2:"});
}

TEST_CASE("ranks get the hard descriptor limit, and none of the launcher's descriptors or blocked signals") {
  const Outcome limit = run(R"(sh -c 'ulimit -Sn 64; ulimit -Hn 500; $TUTTI run -n 1 sh -c "ulimit -Sn"')");
  CHECK(limit.out == "500\n");
  for (const std::string probe : {"ls /proc/self/fd", "grep SigBlk /proc/self/status"}) {
    CHECK(run("$TUTTI run -n 1 " + probe).out == run(probe).out);
  }
}

TEST_CASE("a standard stream that the launcher lacks is /dev/null") {
  for (const char* option : {"", "--label"}) {
    const std::string job = fmt::format("$TUTTI run -n 2 {} sh -c 'cat && echo out && echo err >&2 && exit 5'", option);
    for (const char* closed : {" <&-", " >&-", " 2>&-", " <&- >&- 2>&-"}) {
      CAPTURE(job + closed);
      CHECK(run("timeout 120 " + job + closed).status == 5);
    }
  }
}

TEST_CASE("labelled lines stay whole and on their own stream") {
  const Outcome outcome = run(R"($TUTTI run -n 2 --label sh -c '
      printf "one of $RANK"; printf "oops" >&2; sleep 0.1; echo " in two writes"; echo; printf unfinished')");
  CHECK(sorted_lines_of(outcome.out) == Lines{"[0] ", "[0] one of 0 in two writes", "[0] unfinished",  //
                                              "[1] ", "[1] one of 1 in two writes", "[1] unfinished"});
  CHECK(sorted_lines_of(outcome.err) == Lines{"[0] oops", "[1] oops"});
}

TEST_CASE("a flood of labelled output arrives complete and in order") {
  std::vector<int> next(3, 1);
  int out_of_place = 0;
  for (const std::string& line : lines_of(run("$TUTTI run -n 3 --label seq 50000").out)) {
    const int rank = line.at(1) - '0';
    if (line != fmt::format("[{}] {}", rank, next.at(rank)++)) ++out_of_place;
  }
  CHECK(out_of_place == 0);
  CHECK(next == std::vector(3, 50001));
}

TEST_CASE("a line of over 1 MiB is split") {
  const Lines lines = lines_of(run("$TUTTI run -n 1 --label head -c 1048581 /dev/zero").out);
  REQUIRE(lines.size() == 2);
  CHECK(lines[0].size() == 4 + 1048576);
  CHECK(lines[1].size() == 4 + 5);
}

TEST_CASE("the job ends when the reader of labelled output goes") {
  const Outcome outcome = run("sh -c '$TUTTI run -n 1 --label yes | head -n 1'");
  CHECK(outcome.out == "[0] y\n");
  CHECK(outcome.err == "tutti run: rank 0 was killed by SIGPIPE\n");
}

}  // namespace
}  // namespace tutti::test
