#include "simulator/report.hpp"

#include <fmt/format.h>

#include <array>
#include <map>

#include "base/text.hpp"

namespace tutti::simulator {
namespace {

using Lines = std::multimap<Instant, std::string>;

void add_outcome(Lines& lines, int world_rank, const std::string& what, const Outcome& outcome) {
  lines.emplace(outcome.began, fmt::format("rank {} begins {}", world_rank, what));
  const char* wrong = outcome.has_wrong_output ? "a wrong result" : "done";
  lines.emplace(outcome.ended,
                fmt::format("rank {} ends {}: {}", world_rank, what, outcome.error ? outcome.error->what() : wrong));
}

void print_script(int number, const Epoch& epoch) {
  static constexpr std::array misuses{"", "mismatch", "absence", "abort", "early close", "early shrink"};
  const Script& script = epoch.script;
  fmt::print("epoch {} has [{}]\n", number, joined(epoch.members));
  for (int index = 0; index < std::ssize(script.steps); ++index) {
    const Step& step = script.steps[index];
    fmt::print("  step {}.{} in burst {}: {} in [{}]\n", number, index, step.burst, text_of(step),
               joined(script.groups[step.group]));
    if (index != script.misuse.step) continue;
    fmt::print("    {} by its {}\n", misuses[static_cast<int>(script.misuse.kind)], name_ranks(script.misuse.ranks));
    if (script.misuse.kind != Misuse::Kind::mismatch) continue;
    fmt::print("    which makes {}{}\n", script.misuse.variant.follows_refusal ? "a refused call, then " : "",
               text_of(script.misuse.variant));
  }
}

void add_epoch(Lines& lines, int number, const Epoch& epoch) {
  for (int index = 0; index < std::ssize(epoch.outcomes); ++index) {
    for (int rank = 0; rank < std::ssize(epoch.outcomes[index]); ++rank) {
      add_outcome(lines, epoch.world_rank(epoch.script.steps[index].group, rank),
                  fmt::format("step {}.{}", number, index), epoch.outcomes[index][rank]);
    }
  }
  for (const Attempt& attempt : epoch.attempts) {
    const std::string what =
        fmt::format("shrink {} without [{}], to [{}]", number, joined(attempt.excluded), joined(attempt.survivors));
    add_outcome(lines, epoch.members[attempt.rank], what, attempt.outcome);
  }
}

}  // namespace

void print_report(const Scenario& scenario, const History& history) {
  static constexpr std::array faults{"kill", "freeze", "stall", "partition", "cut", "reset", "severing"};
  const Hardware& hardware = scenario.hardware;
  fmt::print("hosts [{}], chunks of {} bytes, sockets of {} bytes, rings of {} frames\n", joined(hardware.hosts),
             hardware.geometry.chunk_bytes, hardware.socket_bytes, hardware.ring_frames);
  fmt::print("control messages are {}\n", hardware.is_relayed ? "relayed" : "direct");
  Lines lines;
  for (const InjectedFault& injected : history.injected_faults) {
    const std::string peer = injected.peer == injected.rank ? "" : fmt::format(" and {}", injected.peer);
    const std::string what = fmt::format("{} of {}{}", faults[static_cast<int>(injected.kind)], injected.rank, peer);
    lines.emplace(injected.began, what);
    lines.emplace(injected.ended, "end of the " + what);
  }
  for (const Instant when : history.resets) lines.emplace(when, "reset of a rank's data connections");
  for (int number = 0; number < std::ssize(history.epochs); ++number) {
    print_script(number, history.epochs[number]);
    add_epoch(lines, number, history.epochs[number]);
  }
  lines.erase(never);
  for (const auto& [when, line] : lines) fmt::print("{:11.6f} {}\n", seconds_in(when - Timeline::beginning), line);
}

}  // namespace tutti::simulator
