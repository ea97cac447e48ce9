// Ranks that die, freeze or leave. Rank 1 is the one that does.
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <asio/io_context.hpp>
#include <csignal>
#include <fstream>
#include <thread>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

constexpr int victim = 1;
constexpr std::int64_t large_bytes = 24 << 20;

/// A sum of bytes that, once it is under way, raises a signal in this process if it has one.
struct SignallingSum {
  [[nodiscard]] Reduction sum() const { return Reduction::custom(DType::u8, &add, this); }

  static void add(void* out, const void* left, const void* right, std::int64_t count, const void* context) {
    const auto& signalling = *static_cast<const SignallingSum*>(context);
    if (signalling.signal != 0 && signalling.added > (256 << 10)) std::raise(std::exchange(signalling.signal, 0));
    signalling.added += count;
    for (std::int64_t i = 0; i < count; ++i) {
      static_cast<std::uint8_t*>(out)[i] = static_cast<std::uint8_t>(static_cast<const std::uint8_t*>(left)[i] +
                                                                     static_cast<const std::uint8_t*>(right)[i]);
    }
  }

  mutable int signal = 0;
  mutable std::int64_t added = 0;
};

Task expect_blame(Work work, errc code) { co_await expect_failure(std::move(work), code, {victim}); }

/// Makes sure that every backend has connected, and that the others are past that. Returns the victim's process.
asio::awaitable<pid_t> warm_up(Group world) {
  std::array pid{::getpid()};
  co_await world.broadcast(pid, victim);
  if (world.rank() != victim) co_await world.send(pid, victim);
  for (int peer = 1; peer < world.size() && world.rank() == victim; ++peer) co_await world.recv(pid, any_source);
  co_return pid[0];
}

Task killed_idle(Group world) {
  const Group survivors = co_await world.split(world.rank() == victim ? no_color : 0);
  const Group unused = co_await world.split(0);
  co_await warm_up(world);
  if (world.rank() == victim) std::raise(SIGKILL);
  std::array value{world.rank()};
  co_await expect_blame(world.recv(value, victim).work(), errc::peer_lost);
  co_await expect_blame(world.all_reduce(value), errc::peer_lost);
  co_await expect_blame(unused.barrier(), errc::peer_lost);
  value[0] = survivors.rank() + 1;
  co_await survivors.all_reduce(value);
  expect(value[0] == total_factor(survivors), "the survivors' group to work");
  report("done");
}

/// The survivor never runs its loop again.
Task killed_after_sending(Group world) {
  co_await warm_up(world);
  if (world.rank() == victim) {
    const std::vector<char> message(8192);
    for (int sent = 0; sent < 40; ++sent) co_await world.send(message, 0, {.tag = 1});
    std::raise(SIGKILL);
  }
  for (int tries = 0; tries < 6000 && !world.error(); ++tries) std::this_thread::sleep_for(10ms);
  expect(world.error() && world.error()->ranks() == std::vector{victim}, "to hear of the death");
  report("done");
}

/// The others wait in a barrier and for each other, and do nothing at all in a third group.
Task killed_bystander(Group world) {
  const Group waiting = co_await world.split(0);
  const Group unused = co_await world.split(0);
  co_await warm_up(world);
  std::array value{0};
  const bool is_victim = world.rank() == victim;
  const Work barrier = is_victim ? Work() : waiting.barrier();
  const Work message = is_victim ? Work() : world.recv(value, world.rank() == 0 ? 2 : 0).work();
  co_await meet(world, "waiting");
  if (is_victim) std::raise(SIGKILL);
  co_await expect_blame(barrier, errc::peer_lost);
  co_await expect_blame(message, errc::peer_lost);
  co_await unused.ended();  // Another survivor's word on those two may have come before this rank's own link closed.
  const std::optional<Error> error = unused.error();
  expect(error && error->code() == errc::peer_lost && error->ranks() == std::vector{victim}, "an idle group to know");
  report("done");
}

Tensor large_tensor(const Group& world, bool is_shared) {
  Tensor bytes = is_shared ? world.zeros({large_bytes}, DType::u8) : Tensor::empty({large_bytes}, DType::u8);
  fill_pattern(bytes, world.rank() + 1);
  return bytes;
}

/// TCP and Gloo make their data links in the first call.
Task killed_connecting(Group world) {
  const Work first = world.all_reduce(Tensor::zeros({large_bytes}, DType::u8));
  if (world.rank() == victim) std::raise(SIGKILL);
  co_await expect_blame(first, errc::peer_lost);
  report("done");
}

/// Whether this rank has greeted rank 0. It listens just before that, and then sleeps until the answer comes.
bool has_greeted() {
  const auto is_listening = [](const std::filesystem::path& entry) {
    int listens = 0;
    socklen_t length = sizeof listens;
    return ::getsockopt(std::stoi(entry.filename()), SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0;
  };
  const auto is_at_rest = [](const std::filesystem::path& task) {
    return std::stoi(task.filename()) == ::gettid() || state_of(task) == 'S';
  };
  return std::ranges::any_of(std::filesystem::directory_iterator("/proc/self/fd"), is_listening) &&
         std::ranges::all_of(std::filesystem::directory_iterator("/proc/self/task"), is_at_rest);
}

Task killed_busy(Group world, bool is_shared) {
  const SignallingSum signalling{.signal = world.rank() == victim ? SIGKILL : 0};
  co_await expect_blame(world.all_reduce(large_tensor(world, is_shared), {.op = signalling.sum()}), errc::peer_lost);
  report("done");
}

/// A rank whose peer has died first follows it.
Task all_killed(Group world) {
  const SignallingSum signalling{.signal = SIGKILL};
  co_await error_from(world.all_reduce(large_tensor(world, world.rank() == 0), {.op = signalling.sum()}));
  std::raise(SIGKILL);
}

Task frozen_idle(Group world) {
  const Group others = co_await world.split(world.rank() == victim ? no_color : 0);
  const pid_t pid = co_await warm_up(world);
  if (world.rank() == victim) {
    std::raise(SIGSTOP);
    // The barrier could still succeed here, since every other rank did call it.
    co_await expect_blame(world.recv_tensor(0).work(), errc::timeout);
  } else {
    while (!is_stopped(pid)) co_await pause_for(1ms);
    co_await others.barrier();
    const auto start = std::chrono::steady_clock::now();
    const Work late = world.barrier({.timeout = others.rank() == 0 ? 1s : 60s});
    co_await error_from(late);
    const auto waited = std::chrono::steady_clock::now() - start;
    co_await others.barrier();
    ::kill(pid, SIGCONT);
    co_await expect_blame(late, errc::timeout);
    expect(others.rank() != 0 || waited >= 1s, "no timeout before the deadline");
  }
  report("done");
}

/// The victim freezes inside a reduction, and wakes after rank 0 has given up and reused its memory.
Task frozen_busy(Group world, bool is_shared) {
  const Group group = co_await world.split(0);
  const Tensor bytes = large_tensor(world, is_shared);
  const pid_t pid = co_await warm_up(group);
  const SignallingSum signalling{.signal = world.rank() == victim ? SIGSTOP : 0};
  if (world.rank() == victim) {
    const Error error = co_await error_from(group.all_reduce(bytes, {.op = signalling.sum()}));
    expect(error.code() == errc::timeout, fmt::format("to hear of the timeout, but got {}", error.what()));
  } else {
    const Work sum = group.all_reduce(bytes, {.op = signalling.sum(), .timeout = 2s});
    co_await error_from(sum);
    while (!is_stopped(pid)) co_await pause_for(1ms);
    fill_pattern(bytes, 77);
    ::kill(pid, SIGCONT);
    co_await expect_blame(sum, errc::timeout);
    const bool is_mapped =
        is_shared && world.backend() == "native" && world.route(victim).transport == Transport::shared_memory;
    expect(!is_mapped || world.counters().bytes_sent < (64 << 10), "a reduction in the mapped memory");
  }
  co_await world.barrier();
  expect(world.rank() == victim || has_pattern(bytes, 77), "the woken rank to leave this one's memory alone");
  report("done");
}

/// A rank exits as soon as its call has finished, without closing. Rank 0 is slow to look at its own.
Task exit_at_once(Group world, CallKind kind, std::int64_t length) {
  const Tensor bytes = Tensor::empty({length}, DType::u8);
  fill_pattern(bytes, world.rank() + 1);
  Work work;
  int factor = world.rank() + 1;
  if (kind == CallKind::all_reduce) {
    work = world.all_reduce(bytes);
    factor = total_factor(world);
  } else if (kind == CallKind::broadcast) {
    work = world.broadcast(bytes, victim);
    factor = victim + 1;
  } else if (world.rank() == victim) {
    work = world.send(bytes, 0);
  } else if (world.rank() == 0) {
    co_await pause_for(100ms);
    work = world.recv(bytes, victim).work();
    factor = victim + 1;
  } else {
    co_await world.close();  // A bystander that died would fail the group.
  }
  if (world.rank() == 0) ::usleep(50'000);
  co_await work;
  const bool is_right = has_pattern(bytes, factor);
  report(is_right ? "done" : "wrong data");
  ::_exit(0);
}

}  // namespace

/// Of 4 ranks, rank 3 never comes. Rank 2 and then rank 1 greet rank 0, and then the rank VICTIM dies.
void killed_starting() {
  const int rank = number_in("RANK");
  const int doomed = number_in("VICTIM");
  const auto await_file = [](const char* name) {
    while (!std::filesystem::exists(name)) ::usleep(1'000);
  };
  if (rank == 3) return;
  if (rank == 1) await_file("greeted2");
  asio::io_context loop;
  const Async<Group> joining = init(loop.get_executor(), {.timeout = 3min});
  if (rank > 0) {
    while (!has_greeted()) ::usleep(1'000);
    std::ofstream(fmt::format("greeted{}", rank)) << '.';
  }
  if (rank == doomed) {
    await_file("greeted1");
    std::raise(SIGKILL);
  }
  try {
    std::ignore = joining.wait();
  } catch (const Error& error) {
    expect(error.code() == errc::peer_lost && error.ranks() == std::vector{doomed},
           fmt::format("rank {} to be named as lost, but got {}", doomed, error.what()));
    report("done");
  }
}

Scenarios faults() {
  Scenarios all{{"killed_idle", killed_idle},
                {"killed_after_sending", killed_after_sending},
                {"killed_bystander", killed_bystander},
                {"killed_connecting", killed_connecting},
                {"all_killed", all_killed},
                {"frozen_idle", frozen_idle}};
  for (const bool is_shared : {false, true}) {
    const std::string suffix = is_shared ? "_shared" : "";
    all["killed_busy" + suffix] = [=](Group world) { return killed_busy(std::move(world), is_shared); };
    all["frozen_busy" + suffix] = [=](Group world) { return frozen_busy(std::move(world), is_shared); };
  }
  for (const CallKind kind : {CallKind::all_reduce, CallKind::broadcast, CallKind::send}) {
    const std::string name = fmt::format("exit_after_{}", name_of(kind));
    all[name + "_short"] = [=](Group world) { return exit_at_once(std::move(world), kind, 9); };
    all[name + "_long"] = [=](Group world) { return exit_at_once(std::move(world), kind, 3'000'017); };
  }
  return all;
}

}  // namespace tutti::scenario
