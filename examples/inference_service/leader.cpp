#include "leader.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "spawn.hpp"
#include "text.hpp"

namespace inference {
namespace {

constexpr int max_attempts = 3;

/// The workers shrink as soon as one of them dies, and would leave out an idle rank 0 that did not join in.
asio::awaitable<void> watch(std::shared_ptr<Team> team) {
  while (team && team->group().size() > 1) {
    co_await team->group().ended();
    if (!team->group().error()) break;  // It has closed. Workers shrink only after a failure, which they pass on.
    team = co_await Team::healthy(team);
  }
}

}  // namespace

Leader::Leader(const tutti::Group& world) : team_(std::make_shared<Team>(world)) {
  spawn(world.executor(), watch(team_));
}

asio::awaitable<std::string> Leader::reply_to(std::string request) {
  std::string_view arguments = request;
  const std::string_view command = take_word(arguments);
  if (command == "status" && take_word(arguments).empty()) {
    team_ = co_await Team::healthy(team_);
    co_return fmt::format("ok ranks={} in_flight={} retries={}", team_->group().size(), in_flight_, retries_);
  }
  if (command != "infer") co_return fmt::format("error a request is 'status', or 'infer' and {} values", width);

  // A bad input stops here, so the workers never see it.
  Vector input{};
  try {
    input = parse_vector(arguments);
  } catch (const std::invalid_argument& error) {
    co_return fmt::format("error {}", error.what());
  }
  ++in_flight_;
  std::string reply = co_await infer(input);
  --in_flight_;
  co_return reply;
}

asio::awaitable<std::string> Leader::infer(Vector input) {
  for (int attempt = 1;; ++attempt) {
    team_ = co_await Team::healthy(team_);
    const std::shared_ptr<Team> team = team_;  // Another request may replace `team_` while this one waits.
    Job job{.key = ++last_key_, .input = input};
    try {
      co_await team->group().broadcast(job.bytes(), /*root=*/0);
      const Vector output = co_await team->forward(job);
      co_return "ok " + to_text(output);
    } catch (const tutti::Error& error) {
      if (attempt == max_attempts) co_return fmt::format("error {} attempts failed: {}", attempt, error.what());
      ++retries_;
    }
  }
}

asio::awaitable<void> Leader::stop() {
  team_ = co_await Team::healthy(team_);
  team_->group().abort("the service is stopping");
}

}  // namespace inference
