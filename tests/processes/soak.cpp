// Kills at random moments, each followed by a shrink. The first two processes of the job live through world after
// world, so that a leak adds up in them. Each of the others forks a victim for every world.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <numeric>
#include <random>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

constexpr int veterans = 2;
constexpr std::int64_t stripe_bytes = 1'021;

/// When a victim dies. Victims go in the order of their places, from the last.
class DeathTimer {
 public:
  DeathTimer(int place, unsigned seed) : place_(place), random_(seed) {}

  void on_working(const Group& group) {
    if (group.size() <= place_ + 1) light(std::chrono::microseconds(1 << (10 + (random_() % 10))));
  }

  /// Called when `group` fails. One victim in four dies about when the rest vote on the previous one.
  void on_failed(const Group& group) {
    if (group.size() <= place_ + 2 && random_() % 4 == 0) light(2ms);
  }

 private:
  void light(std::chrono::nanoseconds longest) {
    if (place_ < veterans || std::exchange(is_lit_, true)) return;
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    itimerspec when{};
    when.it_value.tv_nsec = 1 + (static_cast<long>(random_()) % longest.count());
    timer_t timer{};
    expect(::timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && ::timer_settime(timer, 0, &when, nullptr) == 0,
           "a timer");
  }

  int place_;
  std::mt19937 random_;
  bool is_lit_ = false;
};

/// Makes and checks a sum whose length and values follow from `step`, so ranks that are out of step cannot get it
/// right. Whole stripes are written and compared, which leaves most of the time, and most deaths, to the call.
Task sum_stripes(Group group, std::int64_t step) {
  const std::int64_t stripes = std::array{1, 13, 100, 701, 3}[step % 5];
  const Shape shape{stripes * stripe_bytes};
  const Tensor tensor = step % 3 == 0 ? group.zeros(shape, DType::u8) : Tensor::empty(shape, DType::u8);
  std::uint8_t* const bytes = tensor.span<std::uint8_t>().data();
  const std::vector<int>& members = group.global_ranks();
  const auto value = [step](std::int64_t stripe, int factor) {
    return static_cast<std::uint8_t>((step + stripe) * factor);
  };
  for (std::int64_t i = 0; i < stripes; ++i) {
    std::memset(bytes + (i * stripe_bytes), value(i, members[group.rank()] + 1), stripe_bytes);
  }
  co_await group.all_reduce(tensor);
  const int total = std::reduce(members.begin(), members.end(), group.size());
  for (std::int64_t i = 0; i < stripes; ++i) {
    const std::uint8_t* stripe = bytes + (i * stripe_bytes);
    expect(*stripe == value(i, total) && std::memcmp(stripe, stripe + 1, stripe_bytes - 1) == 0, "the members' sum");
  }
}

struct Tally {
  int shrinks = 0;
  int rewinds = 0;  ///< Shrinks after which this rank had to repeat a call that had succeeded on it.
  std::int64_t sums = 0;
};

Task outlive(Group group, DeathTimer& death_timer, Tally& tally) {
  co_await sum_stripes(group, 3);
  const ResourceUse at_first = ResourceUse::now();
  co_await meet(group, "connected");
  std::int64_t first_step = -1;
  for (std::int64_t step = 0; group.size() > veterans || step < first_step + 5;) {
    death_timer.on_working(group);
    try {
      co_await sum_stripes(group, step);
      ++step;
      ++tally.sums;
      continue;
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost) throw;
    }
    death_timer.on_failed(group);
    const Group failed = group;
    group = co_await failed.shrink();
    co_await failed.close();
    expect(group.size() < failed.size(), "the dead to be left out");
    first_step += group.resume_point();
    ++tally.shrinks;
    if (std::exchange(step, first_step) > first_step) ++tally.rewinds;
  }
  const auto is_tidy = [&] { return group.counters().known_groups == 1 && ResourceUse::now().is_within(at_first); };
  co_await until(is_tidy, "nothing to be left of the old groups");
  co_await group.barrier();
  co_await group.close();
}

/// Runs one rank of one world, and returns the exit status.
int take_part(int place, int size, unsigned seed, Tally& tally) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::shuffle(ranks.begin(), ranks.end(), std::mt19937(seed));
  const std::string folder = fmt::format("world{}", seed);
  std::filesystem::create_directory(folder);
  std::filesystem::current_path(folder);
  const std::string url = "file://" + std::filesystem::absolute("rendezvous").string();
  DeathTimer death_timer(place, (seed * size) + place);
  const auto program = [&](Group world) { return outlive(std::move(world), death_timer, tally); };
  const int status = run(program, {.init_method = url, .rank = ranks[place], .timeout = 1min});
  std::filesystem::current_path("..");
  return status;
}

void send_victim(int place, int size, unsigned seed) {
  const pid_t child = ::fork();
  Tally unused;
  if (child == 0) ::_exit(take_part(place, size, seed, unused));
  int status = 0;
  expect(::waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
         fmt::format("the victim to be killed in the world with seed {}", seed));
}

std::int64_t heap_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace

void soak() {
  const int place = number_in("RANK");
  const int size = number_in("WORLD_SIZE");
  const int worlds = number_in("SOAK_WORLDS");
  const auto first_seed = static_cast<unsigned>(number_in("SOAK_SEED"));
  if (place >= veterans) {
    for (int world = 0; world < worlds; ++world) send_victim(place, size, first_seed + world);
    return report("done");
  }
  Tally tally;
  ResourceUse baseline;
  std::int64_t heap_baseline = 0;
  for (int world = 0; world < worlds; ++world) {
    const unsigned seed = first_seed + world;
    expect(take_part(place, size, seed, tally) == 0, fmt::format("to outlive the world with seed {}", seed));
    if (world > 0) continue;
    baseline = ResourceUse::now();
    heap_baseline = heap_bytes();
  }
  const std::int64_t growth = heap_bytes() - heap_baseline;
  report(fmt::format("# {} kills, {} shrinks, {} sums, {} repeated; the heap grew by {} bytes",
                     worlds * (size - veterans), tally.shrinks, tally.sums, tally.rewinds, growth));
  expect(ResourceUse::now().is_within(baseline), "no more descriptors or threads than after the first world");
  expect(growth < (128 << 10), "no more on the heap than the allocator's caches explain");
  report("done");
}

}  // namespace tutti::scenario
