#include "leader.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "text.hpp"

namespace inference {
namespace {

constexpr int max_attempts = 3;
/// Far longer than a healthy batch takes, and the longest that a request which stalls holds up others.
constexpr auto max_shared_time = 100ms;

/// A shared scope leaves each of its requests half of its time, in which to run again alone.
Clock::duration timeout_for(const Batch& batch, Clock::duration longest) {
  const bool is_shared = batch.size() > 1;
  Clock::duration timeout = is_shared ? max_shared_time : longest;
  for (const auto& request : batch) {
    if (request->is_wanted()) timeout = std::min(timeout, request->time_left() / (is_shared ? 2 : 1));
  }
  return std::max<Clock::duration>(timeout, 1ms);
}

bool has_code(const std::exception& error, tutti::errc code) {
  const auto* fault = dynamic_cast<const tutti::Error*>(&error);
  return fault != nullptr && fault->code() == code;
}

asio::awaitable<void> send_workers_on(const Team& team) try {
  Job last;
  co_await team.group().broadcast(last.bytes(), /*root=*/0);
} catch (const tutti::Error&) {
  // The old team has failed, which sends them on too.
}

}  // namespace

Leader::Leader(const tutti::Group& world)
    : team_(std::make_shared<Team>(world)),
      batcher_(world.executor(), std::bind_front(&Leader::run, this)),
      batching_(world.executor()),
      watching_(world.executor()) {
  batching_.spawn(batcher_.run());
  watching_.spawn(watch());
}

asio::awaitable<Answer> Leader::infer(Row row, Clock::time_point deadline) {
  const Clock::time_point start = Clock::now();
  const auto request = std::make_shared<Request>(team_->group().executor(), row, deadline);
  batcher_.add(request);
  Answer answer = co_await request->wait();
  if (answer.outcome != Outcome::ok) batcher_.remove(request);
  ++statistics_.requests[static_cast<std::size_t>(answer.outcome)];
  statistics_.request_seconds += std::chrono::duration<double>(Clock::now() - start).count();
  co_return answer;
}

asio::awaitable<void> Leader::run(Batch batch) {
  team_ = co_await Team::healthy(team_);
  const std::shared_ptr<Team> team = team_;  // Another batch may replace `team_` while this one waits.
  std::erase_if(batch, [](const auto& request) { return !request->is_wanted(); });
  if (batch.empty()) co_return;

  ++statistics_.batches;
  statistics_.rows += batch.size();
  statistics_.in_flight += batch.size();
  try {
    co_await attempt(*team, batch);
  } catch (const std::exception& error) {
    recover(*team, batch, error);
  }
  statistics_.in_flight -= batch.size();
}

asio::awaitable<void> Leader::attempt(const Team& team, const Batch& batch) {
  // No request can fail this call, so its timeout means a silent rank, and rightly fails the whole team.
  Job job{.scope_id = ++last_scope_id_, .rows = batch.size()};
  co_await team.group().broadcast(job.bytes(), /*root=*/0);

  const tutti::Group scope = team.open(job, timeout_for(batch, team.group().timeout()));
  if (std::ranges::none_of(batch, &Request::is_wanted)) co_return scope.abort("no client is waiting");
  if (batch.size() == 1) batch[0]->own_scope = scope;

  std::vector<Row> rows;
  for (const auto& request : batch) rows.push_back(request->row());
  const std::vector<Vector> outputs = co_await team.forward(scope, std::move(rows));
  for (std::size_t i = 0; i < batch.size(); ++i) batch[i]->answer(Outcome::ok, to_text(outputs[i]));
}

void Leader::recover(const Team& team, const Batch& batch, const std::exception& error) {
  // A lone request that times out and is still wanted has met the group's timeout, so a rank may be frozen.
  const bool blames_ranks = team.group().error() || has_code(error, tutti::errc::peer_lost) ||
                            (batch.size() == 1 && has_code(error, tutti::errc::timeout));
  if (!blames_ranks && batch.size() > 1) ++statistics_.split_batches;
  for (const auto& request : batch) {
    request->own_scope = {};
    if (!request->is_wanted()) continue;
    // A scope can hear of a death before the team does, so one death may fail several attempts. Those count once.
    const bool is_repeat = has_code(error, tutti::errc::peer_lost) && request->failed_in == team.group();
    const bool counts = blames_ranks && !is_repeat;
    if (counts) request->failed_in = team.group();
    if (!blames_ranks && batch.size() == 1) {
      request->answer(Outcome::failed, error.what());
    } else if (counts && ++request->failed_attempts == max_attempts) {
      request->answer(Outcome::unavailable, fmt::format("{} attempts failed: {}", max_attempts, error.what()));
    } else {
      if (counts && request->failed_attempts == 1) ++statistics_.retries;
      batcher_.start_alone(request);
    }
  }
}

/// The workers shrink as soon as one of them dies, and would leave out an idle rank 0 that did not join in. They move
/// to a grown team when they are told to.
asio::awaitable<void> Leader::watch() {
  std::shared_ptr<Team> team = team_;
  while (team) {
    team_ = team;
    if (is_stopping_) team->group().abort("the service is stopping");
    const bool has_grown = co_await team->has_grown();
    if (has_grown) {
      co_await send_workers_on(*team);
    } else {
      co_await team->group().ended();
      if (!team->group().error()) break;  // It has closed. Workers shrink only after a failure, which they pass on.
    }
    team = co_await Team::healthy(team);
    if (has_grown && team) fmt::print("going on with {} ranks after growing\n", team->group().size());
  }
}

asio::awaitable<std::string> Leader::status() {
  team_ = co_await Team::healthy(team_);
  co_return fmt::format("ranks={} in_flight={} retries={}", team_->group().size(), statistics_.in_flight,
                        statistics_.retries);
}

std::string Leader::metrics() const {
  Statistics statistics = statistics_;
  statistics.ranks = team_->group().size();
  statistics.queued = batcher_.queued();
  return to_prometheus(statistics) + tutti::to_prometheus(team_->group().metrics());
}

asio::awaitable<void> Leader::stop() {
  batcher_.stop();
  co_await batching_.join();
  team_ = co_await Team::healthy(team_);
  is_stopping_ = true;
  team_->group().abort("the service is stopping");
  co_await watching_.join();
}

}  // namespace inference
