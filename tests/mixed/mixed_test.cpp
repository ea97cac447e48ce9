// Every form of call at once, in one rank of a job of real processes, against a serial reference.
//
// A round makes some sub-groups, starts several steps without waiting, and then verifies them. Its seed decides all
// of that, and the next round has the next seed. MIXED_SEED is the first, and MIXED_ROUNDS how many there are.
#include <fmt/format.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "mixed/steps.hpp"

namespace tutti::test {
namespace {

std::uint64_t setting_or(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoull(text);
}

/// The world, and two groups of any of its ranks in any order, one from `new_group` and one from `split`.
asio::awaitable<std::vector<Team>> make_teams(Group world, Choices* choices) {
  std::vector<Team> teams{{.world_ranks = world.global_ranks(), .group = world}};
  for (const bool by_split : {false, true}) {
    std::vector<int> ranks = choices->permutation(world.size());
    ranks.resize(1 + choices->below(world.size()));
    const auto place = static_cast<int>(std::ranges::find(ranks, world.rank()) - ranks.begin());
    const Async<Group> making =
        by_split ? world.split(place < std::ssize(ranks) ? 0 : no_color, place) : world.new_group(ranks);
    const Group group = co_await making;
    teams.push_back({.world_ranks = ranks, .group = group});
  }
  co_return teams;
}

struct Planned {
  const StepKind* kind;
  Setting setting;
};

/// This rank's steps. Those of one group and key keep their order, and the rest come in an order of its own.
std::vector<Planned> plan_steps(std::span<const Team> teams, Choices& choices, Choices& own) {
  std::map<std::pair<int, std::uint64_t>, std::deque<Planned>> queues;
  for (int number = 1 + choices.below(10); number > 0; --number) {
    const StepKind& kind = step_kinds()[choices.below(std::ssize(step_kinds()))];
    const Setting setting{.teams = teams,
                          .team = kind.needs_world || choices.one_in(2) ? 0 : choices.below(std::ssize(teams)),
                          .key = static_cast<std::uint64_t>(choices.below(3)),
                          .number = number,
                          .seed = choices.seed()};
    if (setting.group()) queues[{setting.team, setting.key}].push_back({.kind = &kind, .setting = setting});
  }
  std::vector<Planned> plan;
  while (!queues.empty()) {
    const auto queue = std::next(queues.begin(), own.below(std::ssize(queues)));
    plan.push_back(queue->second.front());
    queue->second.pop_front();
    if (queue->second.empty()) queues.erase(queue);
  }
  return plan;
}

Task play_round(Group world, std::uint64_t seed) {
  Choices choices(seed);
  Choices own(choices.seed() + world.rank());
  const std::vector<Team> teams = co_await make_teams(world, &choices);
  const std::vector<Planned> plan = plan_steps(teams, choices, own);
  std::vector<std::unique_ptr<Step>> steps;
  for (const auto& [kind, setting] : plan) {
    steps.push_back(kind->start(setting));
    // A rank may fall behind, with or without letting its loop run, so that frames come both early and late.
    if (own.one_in(16)) std::this_thread::sleep_for(std::chrono::microseconds(own.size(12)));
    if (own.one_in(8)) co_await pause_for(std::chrono::microseconds(own.size(10)));
  }
  for (const int index : own.permutation(static_cast<int>(steps.size()))) {
    const Planned& step = plan[index];
    const std::string place = fmt::format("step {}: {} in team {} with key {}", step.setting.number, step.kind->name,
                                          step.setting.team, step.setting.key);
    INFO(place);
    co_await steps[index]->verify();
  }
}

Task play_rounds(Group world) {
  const std::uint64_t first = setting_or("MIXED_SEED", 1);
  const std::uint64_t rounds = setting_or("MIXED_ROUNDS", 30);
  for (std::uint64_t seed = first; seed < first + rounds; ++seed) {
    const std::string replay =
        fmt::format("rank {} of {}, in the round of MIXED_SEED={} MIXED_ROUNDS=1", world.rank(), world.size(), seed);
    INFO(replay);
    try {
      co_await play_round(world, seed);
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}: {}", replay, error.what()));
    }
  }
}

TEST_CASE("every form of call, mixed with the others, gives what a serial reference does") {
  CHECK(run(play_rounds, {.timeout = 1min}) == 0);
}

}  // namespace
}  // namespace tutti::test
