// `Group::grow`, with each process on a thread.
#include <tutti/tutti.hpp>

#include <asio/io_context.hpp>
#include <future>
#include <thread>

#include "elastic/applicant.hpp"
#include "support/outcome.hpp"
#include "support/sockets.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using Groups = std::vector<Group>;

Groups wait_for_each(const std::vector<Async<Group>>& calls) {
  Groups groups;
  for (const Async<Group>& call : calls) groups.push_back(call.wait());
  return groups;
}

/// Each world has a thread of its own, so one thread can make the calls of all ranks.
auto on_each(const Groups& groups, const auto& call) {
  std::vector<decltype(call(groups.front()))> calls;
  for (const Group& group : groups) calls.push_back(call(group));
  return calls;
}

std::vector<Async<Group>> start_growing(const Groups& groups, const GrowOptions& options = {}) {
  return on_each(groups, [&](const Group& group) { return group.grow(options); });
}

Groups grow(const Groups& groups, const GrowOptions& options = {}) {
  return wait_for_each(start_growing(groups, options));
}

Groups shrink(const Groups& groups) {
  return wait_for_each(on_each(groups, [](const Group& group) { return group.shrink(); }));
}

void await_joiner(const Groups& groups) {
  when_all(on_each(groups, [](const Group& group) { return group.await_joiner(); })).wait();
}

void check_sum(const Groups& groups) {
  std::vector<std::array<int, 1>> ones(groups.size(), {1});
  when_all(on_each(groups, [&](const Group& group) { return group.all_reduce(ones.at(group.rank())); })).wait();
  for (const auto& [sum] : ones) CHECK(sum == std::ssize(groups));
}

Groups with(Groups groups, const Async<Group>& joiner) {
  groups.push_back(joiner.wait());
  return groups;
}

std::vector<int> ranks_of(const Groups& groups) {
  return on_each(groups, [](const Group& group) { return group.rank(); });
}

class Job {
 public:
  explicit Job(int size) : size_(size) {
    std::vector<Async<Group>> starting;
    starting.reserve(size);
    for (int rank = 0; rank < size; ++rank) starting.push_back(join(rank));
    members = wait_for_each(starting);
  }

  [[nodiscard]] InitOptions options(std::optional<int> rank = {}) const {
    return {.init_method = url_,
            .rank = rank,
            .world_size = rank ? std::optional(size_) : std::nullopt,
            .timeout = 1min,
            .secret = "right",
            .elastic = true};
  }
  [[nodiscard]] Async<Group> join(std::optional<int> rank = {}) const { return init(no_loop, options(rank)); }

 private:
  ReservedPort port_;
  std::string url_ = port_.url();
  int size_;

 public:
  Groups members;
};

/// A stand-in for a faulty joiner. It applies in the proper way, and takes no part in the start-up that follows.
class FalseJoiner {
 public:
  explicit FalseJoiner(const Job& job) : job_(bootstrap::find_job(job.options(), /*is_fake=*/false)) {
    job_.config_fingerprint = "the backend native in an elastic world";
    while (!applicant_.has_found_job()) applicant_.call_members(Clock::now() + 10ms);
  }

  void await_invitation() { REQUIRE(applicant_.await_invitation()); }
  bool is_admitted() { return applicant_.await_verdict(); }

 private:
  bootstrap::Job job_;
  Deadline limit_{.deadline = Clock::now() + 1min, .cancel_fd = -1};
  std::unique_ptr<bootstrap::BootstrapStore> store_ = open_bootstrap_store(job_, limit_);
  elastic::Applicant applicant_{job_, *store_, limit_};
};

TEST_CASE("with nobody waiting, grow gives the same group") {
  const Job job(3);
  CHECK(grow(job.members) == job.members);
  CHECK(job.members[0].can_grow());
  CHECK(job.members[0].newcomers().empty());
  check_sum(job.members);
}

TEST_CASE("joiners take the highest ranks, and the old group goes on working") {
  for (const int size : {1, 2, 9}) {
    const Job job(size);
    const std::array joiners{job.join(), job.join(size + 5)};
    const Groups grown = with(with(grow(job.members, {.min_size = size + 2}), joiners[0]), joiners[1]);
    for (int rank = 0; rank < size; ++rank) CHECK(grown[rank].rank() == rank);
    for (const Group& group : grown) CHECK(group.newcomers() == std::vector{size, size + 1});
    check_sum(grown);
    check_sum(job.members);
    CHECK(shrink(grown)[0].newcomers().empty());
  }
}

TEST_CASE("max_size leaves the rest waiting for a later grow") {
  const Job job(2);
  const Async<Group> first = job.join();
  await_joiner(job.members);
  CHECK(grow(job.members, {.max_size = 2}) == job.members);
  const Async<Group> second = job.join();
  const Groups pair = grow(job.members, {.min_size = 3, .max_size = 3});
  while (!first.wait_for(1ms) && !second.wait_for(1ms)) {
  }
  const auto [admitted, waiting] = first.is_done() ? std::pair(first, second) : std::pair(second, first);
  CHECK_FALSE(waiting.is_done());
  check_sum(with(grow(with(pair, admitted), {.min_size = 4}), waiting));
}

TEST_CASE("joiners take the places of the dead, even one at a time, and their own where they can") {
  Job job(5);
  const Groups old = std::exchange(job.members, {});
  for (const int rank : {0, 2, 3}) old[rank].close().wait();
  const Async<Group> first = job.join();
  const Groups three = with(grow(shrink({old[1], old[4]}), {.min_size = 3, .replace_dead = true}), first);
  CHECK(ranks_of(three) == std::vector{1, 2, 0});
  const Async<Group> second = job.join(3);
  await_joiner(three);
  const Async<Group> third = job.join();
  const Groups five = with(with(grow(three, {.min_size = 5, .replace_dead = true}), second), third);
  CHECK(ranks_of(five) == std::vector{1, 4, 0, 3, 2});
  CHECK(five[0].newcomers() == std::vector{2, 3});
  for (const Group& group : five) CHECK(group.local_rank() == group.rank());
  check_sum(five);
}

TEST_CASE("a joiner gets a local rank that no member of its host has") {
  Job job(3);
  job.members[0].close().wait();
  const Async<Group> joiner = job.join();
  const Groups grown = with(grow(shrink({job.members[1], job.members[2]}), {.min_size = 3}), joiner);
  CHECK(on_each(grown, [](const Group& group) { return group.local_rank(); }) == std::vector{1, 2, 0});
}

TEST_CASE("too few joiners are a timeout, which harms neither them nor the group") {
  const Job job(2);
  const Async<Group> joiner = job.join();
  for (const Async<Group>& growing : start_growing(job.members, {.min_size = 4, .timeout = 1s})) {
    CHECK_REFUSED(timeout, "too few processes have come to bring 2 ranks to min_size=4", growing.wait());
  }
  check_sum(job.members);
  check_sum(with(grow(job.members, {.min_size = 3}), joiner));
}

TEST_CASE("calls go on while a joiner is awaited, and the wait ends with the group") {
  const Job job(3);
  const std::vector<Work> waits = on_each(job.members, [](const Group& group) { return group.await_joiner(); });
  for (int round = 0; round < 50; ++round) check_sum(job.members);
  CHECK_FALSE(waits[0].is_done());
  job.members[1].abort("enough");
  for (const Work& wait : waits) CHECK_REFUSED(aborted, "rank 1 aborted the group: enough", wait.wait());

  const Job other(2);
  const Groups& pair = other.members;
  const std::vector<Work> more = on_each(pair, [](const Group& group) { return group.await_joiner(); });
  check_sum(pair);
  pair[0].close().wait();
  for (const Work& wait : more) CHECK_SAYS(outcome_of([&] { wait.wait(); }), "", "{0}: ", "closed");
}

TEST_CASE("a joiner is checked as at start-up, and the group never hears of one that is refused") {
  const Job job(2);
  const auto outcome_with = [&](const auto& change) {
    InitOptions options = job.options(1);
    change(options);
    return outcome_of([&] { init(no_loop, options).wait(); });
  };
  CHECK_SAYS(outcome_with([](InitOptions& options) { options.secret = "wrong"; }), "mismatch", "another TUTTI_SECRET");
  CHECK_SAYS(outcome_with([](InitOptions& options) { options.world_size = 3; }), "mismatch",
             "this process has WORLD_SIZE=3, but the job that it would join has WORLD_SIZE=2");
  CHECK_SAYS(outcome_with([](InitOptions& options) { options.encryption = "tls"; }), "mismatch",
             "TUTTI_ENCRYPTION=tls");
  CHECK(grow(job.members) == job.members);
  CHECK_SAYS(outcome_with([](InitOptions& options) { options.timeout = 2s; }), "timeout",
             "has not admitted this process");
  CHECK(grow(job.members) == job.members);
}

TEST_CASE("a joiner that dies or stalls once it is invited only delays the group") {
  const Job job(2);
  for (const bool stalls : {false, true}) {
    std::future<void> false_joiner = std::async(std::launch::async, [&] {
      FalseJoiner joiner(job);
      joiner.await_invitation();
      if (stalls) CHECK_FALSE(joiner.is_admitted());
    });
    await_joiner(job.members);
    CHECK(grow(job.members) == job.members);
    false_joiner.get();
    check_sum(job.members);
  }
  const Async<Group> joiner = job.join();
  check_sum(with(grow(job.members, {.min_size = 3}), joiner));
}

TEST_CASE("a joiner that is frozen is passed over") {
  const Job job(2);
  const FalseJoiner frozen(job);
  std::this_thread::sleep_for(1500ms);
  const Async<Group> joiner = job.join();
  const Groups grown = with(grow(job.members, {.min_size = 3}), joiner);
  CHECK(grown[0].size() == 3);
}

TEST_CASE("the grown group has the old one's timeout and hooks") {
  const Job job(1);
  std::promise<void> has_heard;
  job.members[0].set_timeout(77s);
  job.members[0].on_call([&](const FinishedCall& call) {
    if (call.kind == CallKind::barrier) has_heard.set_value();
  });
  const Async<Group> joiner = job.join();
  const Groups grown = with(grow(job.members, {.min_size = 2}), joiner);
  CHECK(grown[0].timeout() == 77s);
  when_all(grown[0].barrier(), grown[1].barrier()).wait();
  CHECK(has_heard.get_future().wait_for(1min) == std::future_status::ready);
}

TEST_CASE("a loop may be destroyed while its process waits to join, or its group to grow") {
  const Job job(1);
  Async<Group> waiting;
  {
    asio::io_context loop;
    waiting = init(loop.get_executor(), job.options());
    await_joiner(job.members);
  }
  CHECK_REFUSED(aborted, "cancelled", waiting.wait());
  {
    asio::io_context loop;
    const Async<Group> joining = init(loop.get_executor(), job.options());
    const Async<Group> growing = job.members[0].grow({.min_size = 2});
    const Group world = joining.wait();
    waiting = world.grow({.min_size = 3});
    const Async<Group> other = growing.wait().grow({.min_size = 3});
    CHECK_FALSE(waiting.wait_for(100ms));
  }
  CHECK_THROWS_AS(waiting.wait(), Error);
}

TEST_CASE("a grow that cannot be is refused, and one on which the ranks differ is a mismatch") {
  const Group plain = init(no_loop, {.world_size = 1}).wait();
  CHECK_FALSE(plain.can_grow());
  CHECK_REFUSED(invalid_argument, "TUTTI_ELASTIC", plain.grow());
  const Group alone = init(no_loop, {.world_size = 1, .elastic = true}).wait();
  CHECK(alone.grow().wait() == alone);
  CHECK_REFUSED(invalid_argument, "it has no store", alone.grow({.min_size = 2}));
  CHECK_REFUSED(invalid_argument, "min_size=3 must be from 1 to 2", alone.grow({.min_size = 3, .max_size = 2}));
  CHECK_REFUSED(invalid_argument, "only the world", alone.new_subgroups(1).wait().grow());
  CHECK_REFUSED(invalid_argument, "only the world", alone.scope(1).grow());

  const Job job(2);
  const std::array calls{job.members[0].grow(), job.members[1].grow({.min_size = 2})};
  for (const Async<Group>& call : calls)
    CHECK_REFUSED(mismatch, "min_size: rank 0 gave 1, but rank 1 gave 2", call.wait());
}

TEST_CASE("ranks that differ on being elastic fail to start") {
  const ReservedPort port;
  const std::string url = port.url();
  const std::array starting{init(no_loop, {.init_method = url, .rank = 0, .world_size = 2, .elastic = true}),
                            init(no_loop, {.init_method = url, .rank = 1, .world_size = 2})};
  for (const Async<Group>& rank : starting) CHECK_REFUSED(mismatch, "in an elastic world", rank.wait());
}

}  // namespace
}  // namespace tutti::test
