// Runs a file of recorded cases on TUTTI_BACKEND.
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "conformance/case.hpp"
#include "conformance/json.hpp"

namespace {

namespace conformance = tutti::conformance;
using conformance::Json;

/// Runs a case of any format, which its fields show.
void run_case(const Json& test, const std::string& backend) {
  if (test.contains("api")) return conformance::run_collective(test, backend);
  if (test.contains("steps")) return conformance::run_mesh(test);
  if (test.contains("topo")) return conformance::run_cost(test);
  if (test.contains("mesh_shape")) return conformance::run_redistribute(test, backend);
  conformance::require(test.contains("layout") || test.contains("sizes"), "the case is in no known format");
  conformance::run_layout(test);
}

std::string name_of_case(const std::string& line) {
  const Json test = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  return test.contains("id") && test["id"].is_string() ? test["id"].get<std::string>() : "a case";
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

  int passed = 0;
  int failed = 0;
  int skipped = 0;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      run_case(Json::parse(line), backend == nullptr ? "" : backend);
      ++passed;
    } catch (const conformance::Skipped&) {
      ++skipped;
    } catch (const std::exception& error) {
      ++failed;
      fmt::print("FAILED {} (line {}): {}\n", name_of_case(line), number, error.what());
    }
  }
  if (passed + failed == 0) fmt::print(stderr, "conformance: '{}' has no cases\n", argv[1]);
  if (skipped > 0) fmt::print("{} skipped: NCCL lacks them or rounds otherwise, or they need more ranks\n", skipped);
  fmt::print("{} passed, {} failed\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}
