// Runs a file of recorded cases on TUTTI_BACKEND.
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "conformance/case.hpp"
#include "conformance/json.hpp"
#include "support/ranks.hpp"

namespace {

namespace conformance = tutti::conformance;
using conformance::Json;
using conformance::WorldCase;

/// Runs a case of any format, which its fields show. One that needs real ranks is returned instead.
std::optional<WorldCase> run_or_defer(const Json& test) {
  if (test.contains("api")) return conformance::collective_case(test);
  if (test.contains("steps")) {
    conformance::run_mesh(test);
  } else if (test.contains("topo")) {
    conformance::run_cost(test);
  } else if (test.contains("mesh_shape")) {
    return conformance::redistribute_case(test);
  } else {
    conformance::require(test.contains("layout") || test.contains("sizes"), "the case is in no known format");
    conformance::run_layout(test);
  }
  return std::nullopt;
}

std::string name_of_case(const std::string& line) {
  const Json test = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  return test.contains("id") && test["id"].is_string() ? test["id"].get<std::string>() : "a case";
}

struct Tally {
  void count(const std::string& name, const std::string& failure) {
    ++(failure.empty() ? passed : failed);
    if (!failure.empty()) fmt::print("FAILED {}: {}\n", name, failure);
    std::fflush(stdout);
  }

  int passed = 0;
  int failed = 0;
  std::map<std::string, int> skipped;  // By reason.
};

/// The cases of one world size.
struct Deferred {
  void run(const std::string& backend, Tally& tally) const {
    std::size_t next = 0;
    try {
      conformance::run_in_one_world(cases, backend,
                                    [&](const std::string& failure) { tally.count(names[next++], failure); });
    } catch (const std::exception& error) {
      if (next == names.size()) tally.count("the closing of a world", error.what());
      while (next < names.size()) tally.count(names[next++], error.what());
    }
  }

  std::vector<std::string> names;
  std::vector<WorldCase> cases;
};

Tally run_all(std::istream& file, const std::string& backend) {
  Tally tally;
  std::map<int, Deferred> worlds;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::string name = fmt::format("{} (line {})", name_of_case(line), number);
    try {
      if (const std::optional<WorldCase> test = run_or_defer(Json::parse(line))) {
        worlds[test->world_size].names.push_back(name);
        worlds[test->world_size].cases.push_back(*test);
      } else {
        tally.count(name, "");
      }
    } catch (const conformance::Skipped& reason) {
      ++tally.skipped[reason.what()];
    } catch (const std::exception& error) {
      tally.count(name, error.what());
    }
  }
  for (const auto& [size, deferred] : worlds) deferred.run(backend, tally);
  return tally;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "Usage: conformance FILE.jsonl\n");
    return 2;
  }
  std::ifstream file(argv[1]);
  if (!file || std::filesystem::is_directory(argv[1])) {
    fmt::print(stderr, "conformance: cannot read the file '{}'\n", argv[1]);
    return 2;
  }
  const char* backend = std::getenv("TUTTI_BACKEND");
  const auto [passed, failed, skipped] = run_all(file, backend == nullptr ? "" : backend);
  // With a process for each rank, only the first has counted the cases.
  if (tutti::test::process_count() && std::stoi(std::getenv("RANK")) > 0) return failed == 0 ? 0 : 1;
  if (passed + failed == 0) fmt::print(stderr, "conformance: '{}' has no cases\n", argv[1]);
  for (const auto& [reason, count] : skipped) fmt::print("{} skipped because {}\n", count, reason);
  fmt::print("{} passed, {} failed\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}
