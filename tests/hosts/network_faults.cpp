// What a job survives of its network, and what it shows that network. These run on the hosts of on_hosts.sh.
#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <linux/if_ether.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "processes/scenario.hpp"
#include "support/sanitizer.hpp"

namespace tutti::scenario {
namespace {

void run_shell(const std::string& command) {
  expect(std::system(command.c_str()) == 0, command);  // NOLINT(cert-env33-c): the test's own commands.
}

bool says(const Error& error, std::string_view text) { return error.message().find(text) != std::string::npos; }

Task check_pattern_sum(Group group, std::int64_t bytes = 100) {
  const Tensor tensor = Tensor::empty({bytes}, DType::u8);
  fill_pattern(tensor, group.rank() + 1);
  co_await group.all_reduce(tensor, {.timeout = 30s});
  expect(has_pattern(tensor, total_factor(group)), "the sum of the patterns");
}

/// Connects every two ranks, and checks what each sent.
Task check_all_pairs(Group group) {
  const std::vector<int> ranks = co_await group.all_gather_object(group.rank(), {.timeout = 30s});
  for (int rank = 0; rank < group.size(); ++rank) expect(ranks.at(rank) == rank, "each rank's number");
}

// Silence.

/// The last rank's host leaves the network while every rank is idle. TUTTI_SILENCE_TIMEOUT is 2.
Task lose_a_host(Group world) {
  const int last = world.size() - 1;
  const auto is_lost = [&](int rank) { return world.route(rank).host == world.route(last).host; };
  co_await check_pattern_sum(world);
  co_await pause_for(2500ms);
  expect(!world.error(), "idle ranks to hear each other");
  co_await meet(world, "idle");
  if (world.rank() == last) run_shell("ip link set eth0 down");
  co_await meet(world, "unplugged");
  const Clock::time_point start = Clock::now();
  co_await world.ended();
  expect(Clock::now() - start < 3s, "to notice within a second of the timeout");
  const Error error = world.error().value();
  expect(error.code() == errc::peer_lost && says(error, "silent"), error.what());
  expect(!error.ranks().empty(), "a rank to be named");
  for (const int rank : error.ranks()) expect(is_lost(rank) != is_lost(world.rank()), error.what());
  if (!is_lost(world.rank())) {
    const Group rest = co_await world.shrink({.timeout = 20s});
    for (int rank = 0; rank <= last; ++rank) {
      expect(rest.group_rank(rank).has_value() != is_lost(rank), "exactly the other hosts to go on");
    }
    co_await check_pattern_sum(rest);
  }
  co_await meet(world, "shrunk");
  report("done");
}

/// Stops this process, and has a child continue it after `length`.
void suspend_for(std::chrono::seconds length) {
  const pid_t own = ::getpid();
  const pid_t child = ::fork();
  if (child == 0) {
    ::sleep(static_cast<unsigned>(length.count()));
    ::kill(own, SIGCONT);
    ::_exit(0);
  }
  std::raise(SIGSTOP);
  ::waitpid(child, nullptr, 0);
}

/// TUTTI_SILENCE_TIMEOUT is 2.
Task suspend_the_job(Group world) {
  std::vector<std::string> log;
  world.on_log([&](const LogRecord& record) { log.emplace_back(record.message); });
  co_await world.barrier();
  suspend_for(4s);
  co_await pause_for(1s);
  // A rank that computes is not silent either.
  if (world.rank() == 0) ::sleep(3);
  co_await check_pattern_sum(world);
  expect(log.empty(), fmt::format("no accusation, but got {}", log));
  world.on_log(nullptr);
  report("done");
}

/// With no `silence_timeout`, rank 1 is frozen for 12 s.
Task log_the_silent(Group world) {
  std::vector<std::string> log;
  world.on_log([&](const LogRecord& record) { log.emplace_back(record.message); });
  const Group part = co_await world.new_subgroups(world.size());
  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  if (world.rank() == 1) {
    suspend_for(12s);
  } else {
    const Error error = co_await expect_failure(part.barrier({.timeout = 5s}), errc::timeout, {1});
    expect(says(error, "has been silent for"), error.what());
    const auto has_logged = [&] {
      return !log.empty() && log.back().starts_with("rank 1 of the world has been silent for 10");
    };
    co_await until(has_logged, "the silence to be logged");
    expect(Clock::now() - start > 8s, "no line in the log before its time");
    const auto is_back = [&] { return log.back() == "rank 1 of the world is heard again"; };
    co_await until(is_back, "the end of the silence to be logged");
  }
  co_await check_pattern_sum(world);
  world.on_log(nullptr);
  report("done");
}

/// With no `silence_timeout`, the last rank's host is off the network for longer than a broken link may take to heal.
Task outlast_an_outage(Group world) {
  co_await check_all_pairs(world);
  co_await meet(world, "connected");
  if (world.rank() == world.size() - 1) run_shell("ip route del 10.77.0.0/24");
  co_await pause_for(15s);
  if (world.rank() == world.size() - 1) run_shell("ip route add 10.77.0.0/24 dev eth0");
  co_await meet(world, "healed");
  co_await check_all_pairs(world);
  expect((co_await world.shrink()).size() == world.size(), "every rank to be kept");
  report("done");
}

// Resets.

std::vector<int> tcp_connections() {
  std::vector<int> fds;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (::getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0 && peer.ss_family == AF_INET)
      fds.push_back(fd);
  }
  return fds;
}

/// Resets each of this process's TCP connections, and returns how many.
std::ptrdiff_t reset_connections() {
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  return std::ranges::count_if(tcp_connections(), [&](int fd) { return ::connect(fd, &nowhere, sizeof nowhere) == 0; });
}

Task reset_while_idle(Group world) {
  for (int round = 0; round < 3; ++round) {
    co_await check_all_pairs(world);
    co_await meet(world, fmt::format("idle{}", round));
    // In the first round every rank does it at once, and then only one end of each connection.
    if (round == 0 || world.rank() == (round == 1 ? 0 : world.size() - 1)) {
      const std::ptrdiff_t count = reset_connections();
      expect(count > 0 || round == 0, "connections to reset");
    }
    co_await meet(world, fmt::format("reset{}", round));
    co_await check_pattern_sum(world, 1'000'003);
  }
  report("done");
}

/// Short calls lose nothing, whenever the reset comes.
Task reset_under_short_calls(Group world) {
  for (int round = 0; round < 60; ++round) {
    std::array value{world.rank() + round};
    const Work sum = world.all_reduce(value, {.timeout = 30s});
    if (round % world.size() == world.rank()) reset_connections();
    co_await sum;
    expect(value[0] == total_factor(world) + ((round - 1) * world.size()), "the sum");
  }
  co_await meet(world, "summed");
  report("done");
}

/// A long call may fail, but only its own group does, and that keeps every rank.
Task reset_under_long_calls(Group world) {
  Group group = co_await world.new_subgroups(world.size());
  int failures = 0;
  for (int round = 0; round < 8; ++round) {
    const Tensor tensor = Tensor::empty({8'000'009}, DType::u8);
    fill_pattern(tensor, group.rank() + 1);
    co_await group.barrier();
    const Work sum = group.all_reduce(tensor, {.timeout = 30s});
    co_await pause_for(1ms * round);
    reset_connections();
    try {
      co_await sum;
      expect(has_pattern(tensor, total_factor(group)), "the sum of the patterns");
    } catch (const Error& error) {
      expect(error.code() == errc::peer_lost && error.ranks().empty() && says(error, "was reset"), error.what());
      ++failures;
    }
    co_await check_pattern_sum(world);
    group = co_await group.shrink({.timeout = 30s});
    expect(group.size() == world.size(), "every rank to be kept");
  }
  co_await meet(world, "summed");
  if (world.rank() == 0) report(fmt::format("# {} of 8 long calls failed in a reset", failures));
  report("done");
}

/// The firewall forgets a connection that has been quiet for 3 s.
Task outlast_the_firewall(Group world) {
  co_await check_all_pairs(world);
  co_await pause_for(4s);
  co_await meet(world, "idle");
  if (!test::may_hang_after_fork) suspend_for(4s);
  co_await world.monitored_barrier({.timeout = 3s});
  const Group rest = co_await world.shrink({.timeout = 3s});
  expect(rest.size() == world.size(), "the control links to work too");
  report("done");
}

// Encryption.

/// Rank 0 captures its host's packets while it sends a text in a tensor, and then in the reason for an abort.
Task capture_the_traffic(Group world) {
  constexpr std::string_view marker = "a text to look for on the wire";
  const int capture = ::socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL));
  expect(capture >= 0, "the right to capture packets");
  const auto count_marked = [&] {
    std::string packet(1 << 17, '\0');
    int packets = 0;
    int marked = 0;
    for (ssize_t size = 0; (size = ::recv(capture, packet.data(), packet.size(), 0)) > 0; ++packets) {
      marked += std::string_view(packet.data(), size).find(marker) != std::string_view::npos ? 1 : 0;
    }
    expect(packets > 0, "packets to be captured");
    return marked;
  };
  const std::string text = co_await world.broadcast_object(std::string(world.rank() == 0 ? marker : ""), 0);
  expect(text == marker, "the text to arrive");
  co_await meet(world, "sent");
  const int in_data = count_marked();
  co_await meet(world, "counted");
  if (world.rank() == 0) world.abort(std::string(marker));
  co_await world.ended();
  expect(says(world.error().value(), marker), "the reason to arrive");
  co_await meet(world, "aborted");
  if (world.rank() == 0) report(fmt::format("seen in data: {}, in control: {}", in_data > 0, count_marked() > 0));
  report("done");
}

/// Rank 0 slips a record that TLS did not make into its data connections, which have the shorter keepalive, or into the
/// others.
Task alter_the_traffic(Group world, bool alters_data) {
  co_await check_all_pairs(world);
  co_await meet(world, "connected");
  const std::string record = std::string("\x17\x03\x03\x00\x20", 5) + std::string(0x20, 'x');
  for (const int fd : world.rank() == 0 ? tcp_connections() : std::vector<int>()) {
    int seconds = 0;
    socklen_t size = sizeof seconds;
    ::getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, &size);
    if ((seconds == 1) == alters_data) ::send(fd, record.data(), record.size(), MSG_NOSIGNAL);
  }
  co_await meet(world, "altered");
  if (!alters_data) co_await world.ended();
  const Error error = co_await error_from(world.barrier({.timeout = 30s}));
  expect(error.code() == errc::peer_lost, error.what());
  co_await meet(world, "failed");
  report("done");
}

// Large jobs.

Task count_descriptors(Group world) {
  std::array value{world.rank() + 1};
  co_await world.all_reduce(value);
  expect(value[0] == total_factor(world), "the sum");
  std::array most{ResourceUse::now().descriptors};
  co_await world.all_reduce(most, {.op = ReduceOp::max});
  expect(most[0] <= 64, fmt::format("at most 64 descriptors, but a rank has {}", most[0]));
  if (world.rank() == 0) report(fmt::format("# {} ranks hold at most {} descriptors each", world.size(), most[0]));
  report("done");
}

Task lose_one_of_many(Group world) {
  const int doomed = world.size() / 3;
  co_await check_pattern_sum(world, 8);
  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  if (world.rank() == doomed) {
    co_await pause_for(1s);
    std::raise(SIGKILL);
  }
  co_await expect_failure(world.barrier(), errc::peer_lost, {doomed});
  const Group rest = co_await world.shrink();
  expect(rest.size() == world.size() - 1 && !rest.group_rank(doomed), "all the others to go on");
  co_await check_pattern_sum(rest, 8);
  const std::chrono::duration<double> taken = Clock::now() - start - 1s;
  if (world.rank() == 0)
    report(fmt::format("# {} ranks lost one, shrank and summed in {:.1f} s", world.size(), taken.count()));
  report("done");
}

/// All but the first rank and the middle one exit, which leaves those two with no neighbour.
Task outlive_the_neighbours(Group world) {
  const int other = (world.size() / 2) + 1;
  co_await world.barrier();
  if (world.rank() == 0 || world.rank() == other) {
    const Group pair = co_await world.shrink();
    expect(pair.global_ranks() == std::vector{0, other}, "the two that stay to go on");
    co_await check_pattern_sum(pair);
    co_await pair.barrier();
    if (world.rank() == other) pair.abort("the last word");
    co_await pair.ended();
    expect(says(pair.error().value(), "the last word"), pair.error()->what());
  }
  report("done");
}

/// Returns once every process in `pids` has ended, but those of ranks `first` and `second`.
Task until_only_two_are_left(std::vector<int> pids, int first, int second) {
  std::erase_if(
      pids, [kept = std::pair(pids[first], pids[second])](int pid) { return pid == kept.first || pid == kept.second; });
  const auto are_gone = [&] { return std::ranges::none_of(pids, [](int pid) { return ::kill(pid, 0) == 0; }); };
  co_await until(are_gone, "the other ranks to exit");
}

/// The middle rank aborts and exits as soon as its neighbours have gone, before it has found new ones.
Task abort_with_no_neighbour(Group world) {
  const int other = (world.size() / 2) + 1;
  const std::vector<int> pids = co_await world.all_gather_object(::getpid());
  const Group pair = co_await world.split(world.rank() == 0 || world.rank() == other ? 0 : no_color, 0);
  co_await meet(world, "split");
  if (world.rank() == other) {
    co_await until_only_two_are_left(pids, 0, other);
    pair.abort("the last word");
  } else if (world.rank() == 0) {
    co_await pair.ended();
    expect(says(pair.error().value(), "the last word"), pair.error()->what());
  }
  report("done");
}

/// The middle rank is frozen while its neighbours exit, and is then killed, so no link sees its end.
Task die_with_no_neighbour(Group world) {
  const int other = (world.size() / 2) + 1;
  const std::vector<int> pids = co_await world.all_gather_object(::getpid());
  const Group pair = co_await world.split(world.rank() == 0 || world.rank() == other ? 0 : no_color, 0);
  co_await meet(world, "split");
  if (world.rank() == other) std::raise(SIGSTOP);
  const auto is_frozen = [&] { return is_stopped(pids[other]); };
  co_await until(is_frozen, "the middle rank to freeze");
  if (world.rank() == 0) {
    co_await until_only_two_are_left(pids, 0, other);
    ::kill(pids[other], SIGKILL);
    co_await pair.ended();
    const Error error = pair.error().value();
    expect(error.code() == errc::peer_lost && error.ranks() == std::vector{1}, error.what());
  }
  report("done");
}

}  // namespace

Scenarios network_faults() {
  return {{"lose_a_host", lose_a_host},
          {"suspend_the_job", suspend_the_job},
          {"log_the_silent", log_the_silent},
          {"outlast_an_outage", outlast_an_outage},
          {"reset_while_idle", reset_while_idle},
          {"reset_under_short_calls", reset_under_short_calls},
          {"reset_under_long_calls", reset_under_long_calls},
          {"outlast_the_firewall", outlast_the_firewall},
          {"capture_the_traffic", capture_the_traffic},
          {"alter_the_data", [](Group world) { return alter_the_traffic(std::move(world), true); }},
          {"alter_the_control", [](Group world) { return alter_the_traffic(std::move(world), false); }},
          {"count_descriptors", count_descriptors},
          {"lose_one_of_many", lose_one_of_many},
          {"outlive_the_neighbours", outlive_the_neighbours},
          {"abort_with_no_neighbour", abort_with_no_neighbour},
          {"die_with_no_neighbour", die_with_no_neighbour}};
}

}  // namespace tutti::scenario
