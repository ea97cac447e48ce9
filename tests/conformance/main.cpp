// Runs a file of recorded cases on TUTTI_BACKEND.
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "conformance/case.hpp"

int main(int argc, char** argv) {
  namespace conformance = tutti::conformance;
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
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      conformance::run(conformance::parse(line), backend == nullptr ? "" : backend);
      ++passed;
    } catch (const std::exception& error) {
      ++failed;
      fmt::print("FAILED {} (line {}): {}\n", conformance::id_of(line).value_or("a case"), number, error.what());
    }
  }
  if (passed + failed == 0) fmt::print(stderr, "conformance: '{}' has no cases\n", argv[1]);
  fmt::print("{} passed, {} failed\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}
