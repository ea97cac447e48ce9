// `tutti trace`, on the dumps of real jobs and on stored ones.
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>

#include "processes/jobs.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;

class Dumps : public Folder {
 public:
  /// Adds the dumps of a job in which rank 1 of the world goes wrong at call 5.
  void add_job(const std::string& scenario, int ranks = 3) const {
    const bool dies = contains(scenario, "death");
    check_job(fmt::format("env TUTTI_TRACE_DIR={} {}", path().string(), job(ranks, "trace_" + scenario)),
              dies ? ranks - 1 : ranks, dies ? killed : 0);
  }

  /// Adds the dumps of tests/processes/dumps, which are never changed, since every release must open them.
  void add_stored() const {
    std::filesystem::copy(std::filesystem::path(std::getenv("STORED_DUMPS")) / "version1", path());
  }

  [[nodiscard]] std::string file_of(int rank) const {
    for (const auto& entry : std::filesystem::directory_iterator(path())) {
      if (entry.path().string().ends_with(fmt::format("rank{}.json", rank))) return entry.path().filename();
    }
    throw std::logic_error(fmt::format("there is no dump of rank {}", rank));
  }

  void edit(int rank, const std::string& from, const std::string& to) const {
    std::string text = read(file_of(rank));
    write(file_of(rank), text.replace(text.find(from), from.size(), to));
  }

  [[nodiscard]] Outcome trace(const std::string& options = "") const {
    return run(fmt::format(R"("$TUTTI" trace {} {})", path().string(), options));
  }

  void check_says(std::initializer_list<std::string> parts, int status = 0) const {
    const Outcome outcome = trace();
    INFO(outcome.out, outcome.err);
    CHECK(outcome.status == status);
    for (const std::string& part : parts) CHECK_MESSAGE(contains(status == 0 ? outcome.out : outcome.err, part), part);
  }
};

const std::string diverged = "rank 1 diverged at call 5 of group 'crew':\n";

TEST_SUITE("trace") {
  TEST_CASE("a rank whose call differs is named, however little the ring holds") {
    for (const char* scenario : {"mismatch", "mismatch 2", "keyed_mismatch", "keyed_mismatch 2"}) {
      const Dumps dumps;
      dumps.add_job(scenario);
      dumps.check_says({"dumps of 3 of 3 ranks",
                        contains(scenario, "keyed") ? "rank 1 diverged at a call with key 7 of group 'crew'" : diverged,
                        "ranks 0, 2 called all_reduce(f32, 6 elements, sum) at ",
                        "rank 1 called all_reduce(i32, 6 elements, sum) at ", "pitfalls.cpp:"});
      CHECK(lines_of(dumps.trace().out).size() < 10);
    }
  }

  TEST_CASE("a rank that never entered a call is named as in the world, with what it last did") {
    for (const char* scenario : {"absence", "absence 1", "keyed_absence"}) {
      const Dumps dumps;
      dumps.add_job(scenario, 4);
      dumps.check_says({"rank 1 never entered ", "ranks 0, 2, 3 called all_reduce(f32, 6",
                        "rank 1 had not called: it last finished all_reduce(f32, ",
                        "in the group's own ranks, was timeout", "rank 2 never made the matching call"});
    }
  }

  TEST_CASE("a rank that was killed is named for its missing dump") {
    const Dumps dumps;
    dumps.add_job("death", 4);
    dumps.check_says({"dumps of 3 of 4 ranks, and none of rank 1", "rank 1 left no dump, and call 5 of group 'crew'"});
  }

  TEST_CASE("a receive that nobody answers is found in dumps that were asked for") {
    const Dumps dumps;
    dumps.add_job("silence");
    dumps.check_says({"rank 1 never answered a message of group 'crew'", "from rank 1 with tag 4"});
  }

  TEST_CASE("a sound job shows no divergence, and only the newest world is read") {
    for (const char* scenario : {"none", "keyed_none 2", "none 0"}) {
      const Dumps dumps;
      dumps.add_stored();
      dumps.edit(0, R"("time_us":1)", R"("time_us":)");  // The stored world is older, whatever this host's clock says.
      for (const int rank : {1, 2}) std::filesystem::remove(dumps.path() / dumps.file_of(rank));
      dumps.add_job(scenario);
      dumps.check_says({"dumps of 3 of 3 ranks", "took the newest of 2 worlds", "no divergence"});
    }
  }

  TEST_CASE("the timeline has every call, and no two of one row overlap") {
    const Dumps dumps;
    dumps.add_stored();
    REQUIRE(dumps.trace("--timeline " + (dumps.path() / "timeline").string()).status == 0);
    const json timeline = json::parse(dumps.read("timeline"));
    std::map<int, std::int64_t> row_ends;
    std::map<int, std::string> names;
    std::map<std::string, int> calls;
    for (const json& event : timeline.at("traceEvents")) {
      if (event.at("name") == "process_name") names[event.at("pid")] = event.at("args").at("name");
      if (event.at("ph") != "X") continue;
      const std::int64_t start = event.at("ts");
      const std::int64_t length = event.at("dur");
      CHECK(length >= 0);
      CHECK(std::exchange(row_ends[event.at("tid")], start + length) <= start);
      ++calls[names.at(event.at("pid"))];
    }
    CHECK(calls == std::map<std::string, int>{{"rank 0", 7}, {"rank 1", 7}, {"rank 2", 7}});
    CHECK(row_ends.size() > 3);

    const Outcome refused = dumps.trace("--timeline /dev/null/timeline");
    CHECK(refused.status == 1);
    CHECK(contains(refused.err, "cannot write /dev/null/timeline"));
  }

  TEST_CASE("stored dumps of version 1") {
    const Dumps dumps;
    dumps.add_stored();
    const std::string file = dumps.file_of(1);
    const std::string whole = dumps.read(file);

    SUBCASE("are read, as they are or reformatted") {
      dumps.check_says({diverged});
      dumps.write(file, json::parse(whole).dump(2));
      const json finding = json::parse(dumps.trace("--json").out).at("findings").at(0);
      CHECK(finding.at("kind") == "mismatch");
      CHECK(finding.at("culprits") == json{1});
      CHECK(finding.at("number") == 5);
      CHECK(finding.at("sides").at(0).at("ranks") == json{0, 2});
      CHECK(finding.at("error").at("code") == "mismatch");
    }
    SUBCASE("may be cut short anywhere") {
      const std::size_t first_call_ends = whole.find('\n', whole.find('\n') + 1);
      for (std::size_t size = 1; size < whole.size() - 1; size += 97) {
        dumps.write(file, whole.substr(0, size));
        dumps.check_says({file, "cut short", size >= first_call_ends ? diverged : "call 5 of group 'crew'"});
      }
    }
    SUBCASE("may lie among other files") {
      dumps.write("empty.json", "");
      dumps.write("other.json", R"({"traceEvents":[]})");
      dumps.write("binary.json", std::string("\xff\0[", 3) + std::string(100'000, '['));
      dumps.check_says({diverged, "empty.json: it is empty", "other.json: it is not a Tutti dump",
                        "binary.json: it is not a Tutti dump"});
      CHECK(contains(dumps.trace("nowhere").out, "skipped nowhere: No such file"));
    }
    SUBCASE("are skipped if damaged") {
      for (const auto& [from, to] : std::map<std::string, std::string>{{R"("rank":1)", R"("rank":3)"},
                                                                       {R"("ranks":[2,1,0])", R"("ranks":[-2])"},
                                                                       {R"("state":)", R"("status":)"},
                                                                       {R"("number":5)", R"("number":1e300)"},
                                                                       {R"({"group":")", R"({"group":"?)"}}) {
        dumps.write(file, whole);
        dumps.edit(1, from, to);
        dumps.check_says({file + ": it is damaged", "none of rank 1"});
      }
    }
    SUBCASE("are refused beside a newer version") {
      dumps.edit(1, R"("version":1)", R"("version":2)");
      dumps.check_says({file, "format version 2", "only up to 1"}, 1);
    }
  }

  TEST_CASE("having no dump is an error") {
    const Dumps dumps;
    dumps.write("empty.json", "");
    dumps.check_says({"found no dump", "empty.json: it is empty"}, 1);
    CHECK(run(R"("$TUTTI" trace)").status == 2);
  }
}

}  // namespace
}  // namespace tutti::test
