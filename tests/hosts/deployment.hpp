#pragma once

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/process.hpp"

namespace tutti::test {

/// A job of real processes on three fresh hosts, those of on_hosts.sh. Its parts are lines of shell.
struct Deployment {
  std::string variables = "TUTTI_INIT=tcp://10.77.0.1:29500";
  std::string hosts = "0 1 1 2 2 2";  ///< Each rank's host.
  std::string network{};              ///< Shell that runs once, first.
  std::string on_each{};              ///< Runs for each rank, with its host's number in HOST.
  std::string names{};                ///< The lines of each rank's /etc/hosts, which may use HOST. There is no DNS.

  [[nodiscard]] Outcome run(const std::string& program) const {
    const Folder scripts;
    scripts.write("rank", fmt::format(R"(printf "{}\n" > names$RANK
                                         mount --bind names$RANK /etc/hosts
                                         mount --bind nsswitch /etc/nsswitch.conf
                                         {}
                                         exec {})",
                                      names, on_each, program));
    scripts.write("job", fmt::format(R"(echo hosts: files > nsswitch
                                        {}
                                        exec env {} "$SPREAD" '{}' sh -e {}/rank)",
                                     network, variables, hosts, scripts.path().string()));
    return test::run(fmt::format(R"("$ON_HOSTS" sh -e {}/job)", scripts.path().string()));
  }

  /// Each rank's entry in the report of a doctor that found no problem.
  [[nodiscard]] nlohmann::json diagnose() const {
    const Outcome outcome = run(R"("$TUTTI" doctor --json)");
    REQUIRE_MESSAGE(outcome.status == 0, variables, "\n", outcome.out, outcome.err);
    return nlohmann::json::parse(outcome.out).at("ranks");
  }
};

/// What the ranks of a doctor's report found about `topic`, with spaces between.
inline std::string found_by_each(const nlohmann::json& ranks, const char* topic) {
  std::string text;
  for (const auto& rank : ranks) text += " " + rank.at("findings").at(topic).at("value").get<std::string>();
  return text.substr(1);
}

/// Checks that each of a scenario's `ranks` got to its end, and passes on its measurements.
inline void check_done(const Outcome& outcome, int ranks, int status = 0) {
  INFO(outcome.out, outcome.err);
  CHECK(outcome.status == status);
  for (const std::string& line : lines_of(outcome.out)) {
    if (line.starts_with("done")) --ranks;
    if (line.starts_with('#')) fmt::print("{}\n", line);
  }
  CHECK(ranks == 0);
}

}  // namespace tutti::test
