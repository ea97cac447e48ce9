// Times how soon a death and a silent mismatch are found, and how soon the survivors work again.
//
//   tutti run -n 5 build/bench/recovery
//
// Each round is a new world. The first process forks that world's rank 0, which is killed.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <stdexcept>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, which all the processes share.

constexpr int rounds = 15;

/// The times until the slowest survivor has `peer_lost`, has finished a sum in the new group, and has a mismatch.
using Milliseconds = std::array<double, 3>;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void die_at(Clock::time_point moment) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  const std::chrono::nanoseconds time = moment.time_since_epoch();
  const itimerspec when{.it_interval = {}, .it_value = {.tv_sec = time / 1s, .tv_nsec = (time % 1s).count()}};
  timer_t timer{};
  if (::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      ::timer_settime(timer, TIMER_ABSTIME, &when, nullptr) != 0) {
    throw std::system_error(errno, std::generic_category(), "timer");
  }
}

asio::awaitable<void> sum_ones(tutti::Group group) {
  std::vector<int> values(64 << 10, 1);
  co_await group.all_reduce(values);
  if (std::ranges::count(values, group.size()) != std::ssize(values)) throw std::logic_error("a sum is wrong");
}

asio::awaitable<void> time_round(tutti::Group world, std::vector<Milliseconds>& results) {
  co_await sum_ones(world);
  std::array planned{(Clock::now() + 50ms).time_since_epoch().count()};
  co_await world.broadcast(planned, 0);
  const Clock::time_point death{Clock::duration(planned[0])};
  if (world.rank() == 0) die_at(death);

  Milliseconds times{};
  try {
    while (true) co_await sum_ones(world);
  } catch (const tutti::Error& error) {
    if (error.code() != tutti::errc::peer_lost || error.ranks() != std::vector{0}) throw;
    times[0] = milliseconds_since(death);
  }
  const tutti::Group rest = co_await world.shrink();
  co_await sum_ones(rest);
  times[1] = milliseconds_since(death);

  // Each rank takes another for the root, so none has any data to send.
  const tutti::Group confused = co_await rest.split(0);
  const Clock::time_point start = Clock::now();
  try {
    co_await confused.broadcast(planned, (rest.rank() + 1) % rest.size());
    throw std::logic_error("a mismatch went unnoticed");
  } catch (const tutti::Error& error) {
    if (error.code() != tutti::errc::mismatch) throw;
    times[2] = milliseconds_since(start);
  }
  co_await rest.all_reduce(times, {.op = tutti::ReduceOp::max});
  if (rest.rank() == 0) results.push_back(times);
}

/// Returns whether the round went as planned.
bool take_part(const tutti::InitOptions& options, std::vector<Milliseconds>& results) {
  const auto program = [&results](tutti::Group world) { return time_round(std::move(world), results); };
  if (std::getenv("RANK") != std::string_view("0")) return tutti::run(program, options) == 0;
  const pid_t child = ::fork();
  if (child == 0) ::_exit(tutti::run(program, options));
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

void print_row(const std::string& title, std::vector<Milliseconds> results) {
  fmt::print("{:14}", title);
  for (std::size_t column = 0; column < Milliseconds().size(); ++column) {
    std::ranges::sort(results, {}, [column](const Milliseconds& times) { return times[column]; });
    fmt::print("{:>18}", fmt::format("{:.1f} ({:.1f})", results[results.size() / 2][column], results.back()[column]));
  }
  fmt::print("\n");
}

}  // namespace

int main() {
  const char* rank = std::getenv("RANK");
  const char* size = std::getenv("WORLD_SIZE");
  if (rank == nullptr || size == nullptr || size != std::string_view("5")) {
    fmt::print(stderr, "Start it with `tutti run -n 5`.\n");
    return 2;
  }
  if (rank == std::string_view("1")) {
    fmt::print("\nRank 0 of 5 is killed, in milliseconds: the median (and the worst) of {} rounds\n\n", rounds);
    fmt::print("{:14}{:>18}{:>18}{:>18}\n", "", "peer_lost", "4 work again", "silent mismatch");
  }
  for (const auto& [backend, transport] : {std::pair{"native", "auto"}, {"native", "tcp"}, {"gloo", "auto"}}) {
    if (tutti::BackendRegistry().find(backend) == nullptr) continue;
    std::vector<Milliseconds> results;
    for (int round = 0; round < rounds; ++round) {
      if (!take_part({.backend = backend, .timeout = 1min, .transport = transport}, results)) return 1;
    }
    if (!results.empty()) print_row(fmt::format("{}, {}", backend, transport), results);
  }
}
