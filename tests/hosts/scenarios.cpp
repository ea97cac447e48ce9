// What the native backend promises of a job on several hosts. Each works on whatever hosts the ranks find.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <random>

#include "hosts/seccomp.hpp"
#include "processes/scenario.hpp"
#include "unit/reference.hpp"

namespace tutti::scenario {
namespace {

/// The ranks of each host. Hosts are in the order of their lowest ranks in the group.
using Hosts = std::vector<std::vector<int>>;

Hosts hosts_of(const Group& group) {
  Hosts hosts;
  std::map<int, std::size_t> places;
  for (int rank = 0; rank < group.size(); ++rank) {
    const auto [place, is_new] = places.try_emplace(group.route(rank).host, hosts.size());
    (is_new ? hosts.emplace_back() : hosts[place->second]).push_back(rank);
  }
  return hosts;
}

// Connections.

/// Only the first rank and the last, which must be on different hosts, ever talk.
Task connect_one_pair(Group world) {
  const int last = world.size() - 1;
  const bool talks = world.rank() == 0 || world.rank() == last;
  co_await pause_for(100ms);
  expect(world.counters().tcp_connections == 0, "no connection before the first call");
  co_await meet(world, "counted");
  for (int round = 0; talks && round < 3; ++round) {
    const Work sent = world.send_object(round, last - world.rank());
    const Message<int> message = co_await world.recv_object<int>(last - world.rank());
    co_await sent;
    expect(message.value == round, "the other's message");
  }
  co_await meet(world, "talked");
  co_await pause_for(100ms);
  expect(world.counters().tcp_connections == (talks ? 1 : 0), "one connection, between the two that talked");
  report("done");
}

/// The first rank of a host has at most 7 neighbours on each level of the tree of hosts, and the others have none.
Task connect_along_tree(Group world) {
  std::array value{world.rank() + 1};
  co_await world.barrier();
  co_await world.all_reduce(value);
  co_await world.reduce(value, world.size() - 1);
  co_await world.broadcast(value, world.size() - 1);
  expect(value[0] == world.size() * total_factor(world), "the sum of the sums");
  const auto levels = (std::bit_width(hosts_of(world).size() - 1) + 2) / 3;
  const bool is_first = world.route(world.rank()).host == world.rank();
  const std::uint64_t made = world.counters().tcp_connections;
  expect(is_first ? made >= 1 && made <= 7 * static_cast<std::uint64_t>(levels) : made == 0,
         fmt::format("connections only along the tree, but there are {}", made));
  report("done");
}

// Bytes between hosts.

/// Checks what each host sends during a call against `optimum(ranks of the host)`, in multiples of `bytes`.
Task weigh(Group world, std::string name, std::int64_t bytes, std::function<Work()> call,
           std::function<double(const std::vector<int>&)> optimum) {
  const std::uint64_t before = world.counters().tcp_bytes_sent;
  co_await call();
  const std::vector<std::uint64_t> sent = co_await world.all_gather_object(world.counters().tcp_bytes_sent - before);
  std::string line;
  for (const std::vector<int>& host : hosts_of(world)) {
    double share = 0;
    for (const int rank : host) share += static_cast<double>(sent[rank]) / static_cast<double>(bytes);
    expect(
        std::abs(share - optimum(host)) < 0.01,
        fmt::format("{} to send {:.3f} S from the host of rank {}, not {:.3f} S", name, optimum(host), host[0], share));
    line += fmt::format(" {:.3f}", share);
  }
  if (world.rank() == 0) report(fmt::format("# {}: the hosts sent{} times the tensor", name, line));
}

/// For three hosts or more. Where a call reduces or copies, no schedule lets its busiest host move less.
Task count_bytes(Group world) {
  using Ranks = const std::vector<int>&;
  const int root = world.size() - 1;
  const double ranks = world.size();
  const auto hosts = static_cast<double>(hosts_of(world).size());
  const auto inside = [=](Ranks host) { return static_cast<double>(host.size()) / ranks; };
  const auto has_root = [=](Ranks host) { return host.back() == root; };
  const std::int64_t part_bytes = 400'000;
  const std::int64_t bytes = part_bytes * world.size();
  const Tensor whole = Tensor::empty({bytes}, DType::u8);
  const Tensor other = Tensor::zeros({bytes}, DType::u8);
  const Tensor part = Tensor::zeros({part_bytes}, DType::u8);
  fill_pattern(whole, world.rank() + 1);

  std::vector<Task> calls;
  const auto add = [&](const char* name, auto call, auto optimum) {
    calls.push_back(weigh(world, name, bytes, call, optimum));
  };
  add("all_reduce", [&] { return world.all_reduce(whole); }, [&](Ranks) { return 2 * (hosts - 1) / hosts; });
  add("reduce", [&] { return world.reduce(whole, root); }, [](Ranks) { return 1.0; });
  add(
      "broadcast", [&] { return world.broadcast(whole, root); },
      [&](Ranks host) { return has_root(host) ? 1 : (hosts - 2) / (hosts - 1); });
  add(
      "all_gather", [&] { return world.all_gather(other, part); },
      [&](Ranks host) { return inside(host) * (hosts - 1); });
  add(
      "reduce_scatter", [&] { return world.reduce_scatter(part, whole); },
      [&](Ranks host) { return 1 - inside(host); });
  add(
      "gather", [&] { return world.gather(other, part, root); },
      [&](Ranks host) { return has_root(host) ? 0 : inside(host); });
  add(
      "scatter", [&] { return world.scatter(part, whole, root); },
      [&](Ranks host) { return has_root(host) ? 1 - inside(host) : 0; });
  add(
      "all_to_all", [&] { return world.all_to_all(other, whole); },
      [&](Ranks host) { return ranks * inside(host) * (1 - inside(host)); });
  for (Task& call : calls) co_await std::move(call);
  expect(has_pattern(whole, world.size() * total_factor(world)), "the root's sum of the sums");
  report("done");
}

// Caches.

/// Rank 0 counts the frames of a long message to rank 1. Then all sum tensors on both sides of any chunk's size.
Task measure_chunks(Group world) {
  const Tensor message = Tensor::zeros({4 << 20}, DType::u8);
  const std::uint64_t before = world.counters().frames_sent;
  if (world.rank() == 1) co_await world.recv(message, 0);
  if (world.rank() == 0) {
    co_await world.send(message, 1);
    report(fmt::format("chunks of {} KiB", (message.nbytes() >> 10) / (world.counters().frames_sent - before)));
  }
  for (std::int64_t bytes = 16 << 10; bytes <= 512 << 10; bytes *= 2) {
    for (const int excess : {0, 1}) {
      const Tensor tensor = Tensor::empty({bytes + excess}, DType::u8);
      fill_pattern(tensor, world.rank() + 1);
      co_await world.all_reduce(tensor);
      expect(has_pattern(tensor, total_factor(world)), "the sum of the patterns");
    }
  }
  report("done");
}

/// Finds the least multiple of 16 KiB that is reduced where it lies. At each size, ranks also differ in their memory.
Task map_early(Group world) {
  for (std::int64_t bytes = 16 << 10; bytes <= 256 << 10; bytes += 16 << 10) {
    const Tensor shared = world.zeros({bytes}, DType::u8);
    const Tensor mixed = world.rank() == 0 ? shared : Tensor::empty({bytes}, DType::u8);
    std::uint64_t before = 0;
    for (const Tensor* tensor : {&mixed, &mixed, &shared}) {
      fill_pattern(*tensor, world.rank() + 1);
      before = world.counters().bytes_sent;
      co_await world.all_reduce(*tensor);
      expect(has_pattern(*tensor, total_factor(world)), "the sum of the patterns");
    }
    if (world.counters().bytes_sent - before > 1 << 10) continue;
    report(fmt::format("mapped from {} KiB", bytes >> 10));
    break;
  }
  report("done");
}

// The order of reductions.

constexpr int period = 1'009;

/// One period of a rank's values. Their magnitudes vary, so that the order of a sum shows in its last bits.
template <class T>
std::vector<T> values_of(int rank) {
  std::mt19937 random(rank);
  std::vector<T> values(period);
  for (T& value : values) {
    const int exponent = static_cast<int>(random() % 12) - 24;
    value = T(std::ldexp(static_cast<float>(random() % (1 << 21)) - (1 << 20), exponent));
  }
  return values;
}

template <class T>
std::vector<T> sums_over(const Hosts& hosts) {
  std::vector<std::vector<float>> partials(period);
  for (const std::vector<int>& host : hosts) {
    std::vector<std::vector<float>> terms(period);
    for (const int rank : host) {
      const std::vector<T> values = values_of<T>(rank);
      for (int i = 0; i < period; ++i) terms[i].push_back(values[i]);
    }
    for (int i = 0; i < period; ++i) partials[i].push_back(reference::fold_pairs(terms[i], std::plus()));
  }
  std::vector<T> sums(period);
  for (int i = 0; i < period; ++i) sums[i] = T(reference::fold_pairs(partials[i], std::plus()));
  return sums;
}

/// `count` elements of `values`, repeated, from the one at `first`.
template <class T>
Tensor tiled(const std::vector<T>& values, std::int64_t count, std::int64_t first = 0) {
  Tensor tensor = Tensor::empty({count}, dtype_of<T>);
  T* elements = tensor.span<T>().data();
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t start = (first + done) % period;
    const std::int64_t length = std::min(period - start, count - done);
    std::copy_n(values.begin() + start, length, elements + done);
    done += length;
  }
  return tensor;
}

template <class T>
Task check_bits(Group group) {
  const std::vector<T> own = values_of<T>(group.rank());
  const std::vector<T> sums = sums_over<T>(hosts_of(group));
  const auto check = [&](const Tensor& result, std::int64_t first, const char* call) {
    const Tensor expected = tiled(sums, result.numel(), first);
    expect(std::memcmp(result.span<T>().data(), expected.span<T>().data(), result.numel() * sizeof(T)) == 0,
           fmt::format("the fixed tree's bits from {} of {} {}", call, result.numel(), name_of(dtype_of<T>)));
  };
  // Small enough for the tree of hosts, then in one piece for each host, then in several pieces of several chunks.
  for (const std::int64_t count : {1, period, 40'003, 400'009}) {
    if (group.size() > 64 && count > period) break;  // So many hosts change only the tree.
    Tensor tensor = tiled(own, count);
    co_await group.all_reduce(tensor);
    check(tensor, 0, "all_reduce");
    for (const int root : {0, group.size() - 1}) {
      tensor = tiled(own, count);
      co_await group.reduce(tensor, root);
      if (group.rank() == root) check(tensor, 0, "reduce");
    }
    const std::int64_t share = 1 + (count / group.size());
    tensor = tiled(own, share);
    const Tensor input = tiled(own, share * group.size());
    co_await group.reduce_scatter(tensor, input);
    check(tensor, share * group.rank(), "reduce_scatter");
  }
}

Task reduce_along_tree(Group world) {
  std::vector<float> running(period);
  for (int rank = 0; rank < world.size(); ++rank) {
    std::ranges::transform(running, values_of<float>(rank), running.begin(), std::plus());
  }
  expect(running != sums_over<float>(hosts_of(world)), "values whose sum shows its order");
  co_await check_bits<float>(world);
  co_await check_bits<BFloat16>(world);
  co_await check_bits<Float16>(world);
  const Group backwards = co_await world.split(0, -world.rank());
  co_await check_bits<float>(backwards);
  report("done");
}

// io_uring.

Task lose_io_uring(Group world) {
  const Tensor bytes = Tensor::empty({3'000'017}, DType::u8);
  for (const Transport expected : {Transport::tcp_io_uring, Transport::tcp_sockets}) {
    fill_pattern(bytes, world.rank() + 1);
    const Work sum = world.all_reduce(bytes);
    if (expected == Transport::tcp_sockets) expect(test::deny_system_call(SYS_io_uring_enter), "a seccomp filter");
    co_await sum;
    expect(has_pattern(bytes, total_factor(world)), "the sum of the patterns");
    expect(world.route((world.rank() + 1) % world.size()).transport == expected, name_of(expected));
    co_await world.barrier();
  }
  report("done");
}

}  // namespace

Scenarios across_hosts() {
  return {{"connect_one_pair", connect_one_pair},
          {"connect_along_tree", connect_along_tree},
          {"count_bytes", count_bytes},
          {"measure_chunks", measure_chunks},
          {"map_early", map_early},
          {"reduce_along_tree", reduce_along_tree},
          {"lose_io_uring", lose_io_uring}};
}

}  // namespace tutti::scenario
