// What very many groups, or very many waits, cost.
//
//   tutti run -n 2 many groups|death|oldest-first|newest-first|store COUNT
//
// Rank 0 prints the microseconds that it takes:
//
//   groups                      to make COUNT groups, pass a barrier in each, and close them
//   death                       to notice that rank 1 has died, while it has COUNT groups
//   oldest-first, newest-first  to cancel COUNT waits on one handle in that order, and run their handlers
//   store                       to set COUNT keys of a store one after another, each of which a call is waiting for
#include <fmt/format.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/post.hpp>
#include <cstdio>
#include <map>

namespace {

using Clock = std::chrono::steady_clock;
using Timing = asio::awaitable<Clock::duration>;

asio::awaitable<std::vector<tutti::Group>> make_used_groups(tutti::Group world, std::size_t count) {
  std::vector<tutti::Group> groups;
  std::vector<tutti::Work> barriers;
  for (std::size_t i = 0; i < count; ++i) {
    groups.push_back(world.new_subgroups(world.size()).wait());
    barriers.push_back(groups.back().barrier());
  }
  co_await tutti::when_all(barriers);
  co_await world.barrier();
  co_return groups;
}

Timing time_groups(tutti::Group world, std::size_t count) {
  const Clock::time_point start = Clock::now();
  {
    const std::vector<tutti::Group> groups = co_await make_used_groups(world, count);
    for (const tutti::Group& group : groups) co_await group.close();
  }
  co_await world.barrier();
  co_return Clock::now() - start;
}

Timing time_death(tutti::Group world, std::size_t count) {
  const std::vector<tutti::Group> groups = co_await make_used_groups(world, count);
  const Clock::time_point start = Clock::now();
  // To its peer, a rank that exits without closing has died. The launcher sees no failure.
  if (world.rank() == 1) ::_exit(0);
  try {
    co_await world.barrier();
  } catch (const tutti::Error& error) {
    if (error.code() != tutti::errc::peer_lost) throw;
    for (const tutti::Group& group : groups) {
      if (!group.error()) throw std::logic_error("a group has not heard of the death");
    }
    co_return Clock::now() - start;
  }
  throw std::logic_error("a barrier succeeded without rank 1");
}

template <bool is_oldest_first>
Timing time_cancelling(tutti::Group world, std::size_t count) {
  Clock::duration time{};
  if (world.rank() == 0) {
    const tutti::Work pending = world.barrier({.key = 1});
    std::vector<asio::cancellation_signal> signals(count);
    std::size_t cancelled = 0;
    const auto on_end = [&cancelled](const std::exception_ptr& error) {
      if (!error) throw std::logic_error("a wait was not cancelled");
      ++cancelled;
    };
    for (asio::cancellation_signal& signal : signals)
      pending.async_wait(asio::bind_cancellation_slot(signal.slot(), on_end));
    const Clock::time_point start = Clock::now();
    for (std::size_t i = 0; i < count; ++i)
      signals[is_oldest_first ? i : count - 1 - i].emit(asio::cancellation_type::terminal);
    while (cancelled < count) co_await asio::post(world.executor(), asio::use_awaitable);
    time = Clock::now() - start;
  }
  co_await world.barrier();
  if (world.rank() != 0) co_await world.barrier({.key = 1});
  co_return time;
}

Timing time_store(tutti::Group world, std::size_t count) {
  if (world.rank() != 0) co_return Clock::duration();
  const tutti::Store store = tutti::Store::in_memory(world.executor());
  const Clock::time_point start = Clock::now();
  std::vector<tutti::Work> waits;
  waits.reserve(count);
  for (std::size_t i = 0; i < count; ++i) waits.push_back(store.wait(std::to_string(i)));
  for (std::size_t i = 0; i < count; ++i) co_await store.set(std::to_string(i), "");
  co_await tutti::when_all(waits);
  co_return Clock::now() - start;
}

using Measure = Timing (*)(tutti::Group, std::size_t);

asio::awaitable<void> print_time(tutti::Group world, Measure measure, std::size_t count) {
  co_await world.barrier();
  const std::chrono::duration<double, std::micro> time = co_await measure(world, count);
  if (world.rank() == 0) fmt::print("{}\n", time.count());
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, Measure> measures{{"groups", time_groups},
                                                     {"death", time_death},
                                                     {"oldest-first", time_cancelling<true>},
                                                     {"newest-first", time_cancelling<false>},
                                                     {"store", time_store}};
  if (argc != 3 || !measures.contains(argv[1])) {
    std::fputs("Usage: many groups|death|oldest-first|newest-first|store COUNT\n", stderr);
    return 2;
  }
  return tutti::run(
      [&](tutti::Group world) { return print_time(std::move(world), measures.at(argv[1]), std::stoul(argv[2])); });
}
