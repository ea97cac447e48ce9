#include "simulator/scenario.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "bootstrap/neighbours.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::simulator {
namespace {

/// For each rank, the lowest one with its label.
std::vector<int> hosts_of(const std::vector<int>& labels) {
  std::vector<int> lowest(labels.size());
  for (std::size_t rank = 0; rank < labels.size(); ++rank) {
    lowest[rank] = static_cast<int>(std::ranges::find(labels, labels[rank]) - labels.begin());
  }
  return lowest;
}

/// Draws one full host and several small ones. A rank of a small one is the local leader for many pieces of a long
/// tensor.
std::vector<int> draw_lopsided_hosts(Random& random) {
  std::vector<int> labels(random.between(3, 5), 0);
  labels.insert(labels.end(), 2, 1);
  for (int host = random.between(2, 4); host > 1; --host) labels.insert(labels.end(), random.pick({1, 1, 2}), host);
  std::vector<int> shuffled = random.sample(static_cast<int>(labels.size()), static_cast<int>(labels.size()));
  for (int& label : shuffled) label = labels[label];
  return hosts_of(random.one_in(2) ? labels : shuffled);
}

std::vector<int> draw_hosts(Random& random, int ranks) {
  int hosts = 0;
  if (ranks > 0) {
    hosts = std::max(1, ranks / random.pick({1, 2, 8, 16}));
  } else if (random.one_in(2000)) {
    hosts = random.between(65, 68);
    ranks = hosts + random.below(6);
  } else if (random.one_in(20)) {
    hosts = random.between(9, 18);
    ranks = hosts + random.below(4);
  } else {
    ranks = random.one_in(50) ? 1 : random.between(2, 7);
    hosts = random.pick({1, ranks, random.between(1, ranks), std::min(ranks, 2)});
  }
  std::vector<int> labels = random.sample(ranks, ranks);
  const bool is_even = random.one_in(2);
  for (int& label : labels) label = label < hosts || is_even ? label % hosts : random.below(hosts);
  if (random.one_in(2)) std::ranges::sort(labels);
  return hosts_of(labels);
}

/// Draws spin times, mostly far shorter than in production, so that ranks sleep often and a seed is cheap.
runtime::Spinning draw_spinning(Random& random) {
  if (random.one_in(500)) return {.channel_polls_per_round = 4};
  const int rounds = random.pick({1, 1, 2, 3});
  return {.channel_polls_per_round = 1,
          .rounds_before_suspending = random.between(1, rounds),
          .rounds_before_sleeping = rounds,
          .rounds_before_sleeping_mid_frame = 1};
}

Hardware draw_hardware(Random& random, int ranks, bool is_lopsided) {
  // The longest chunks are sent from, and received in, the user's tensors.
  constexpr std::size_t longest = 2 * transport::tcp::StreamChannel::max_short_bytes;
  const auto chunk = is_lopsided ? random.pick<std::size_t>({4096, longest})
                                 : random.pick<std::size_t>({64, 256, 1024, 4096, longest});
  return {.hosts = is_lopsided ? draw_lopsided_hosts(random) : draw_hosts(random, ranks),
          .geometry = {.chunk_bytes = chunk,
                       .window_chunks = random.between(1, 4),
                       .eager_bytes = (chunk + 256) * random.pick({0, 1, 4, 16}),
                       .tcp_window_bytes = chunk * random.pick({1, 2, 8}),
                       .cache_bytes = chunk * random.pick({4, 8, 8, 16}),
                       .has_shared_cores = random.one_in(2)},
          .ring_frames = random.pick<std::size_t>({2, 8, 64}),
          .socket_bytes = (chunk + 100) * random.pick({1, 4, 64, 64}) / 2,
          .control_delay = random.pick<Duration>({10us, 300us, 5ms}),
          .data_delay = random.pick<Duration>({10us, 100us, 1ms}),
          .wake_delay = random.pick<Duration>({5us, 50us, 500us}),
          .spinning = draw_spinning(random),
          .is_oversubscribed = random.one_in(50)};
}

}  // namespace

Scenario::Scenario(std::uint64_t given_seed, int ranks) : seed(given_seed) {
  using enum Fault::Kind;
  Random random(seed);
  is_lopsided = ranks == 0 && random.one_in(100);
  hardware = draw_hardware(random, ranks, is_lopsided);
  const auto size = static_cast<int>(hardware.hosts.size());
  hardware.is_relayed = size > bootstrap::max_meshed_world || random.one_in(4);
  hardware.is_signalled = random.one_in(4);
  if (random.one_in(4)) hardware.silence_timeout = 12s;
  epochs = random.between(1, size <= most_ranks_for_long_scripts ? 4 : 2);
  shrink_timeout = random.pick<Duration>({4s, 20s, 100s});
  // Faults that come in one vote are the likeliest to split it.
  const int faulty_vote = epochs > 1 && random.one_in(3) ? random.below(epochs - 1) : -1;
  for (int left = faulty_vote >= 0 ? random.between(1, 5) : random.pick({0, 0, 1, 1, 2, 3}); left > 0; --left) {
    Fault& fault = faults.emplace_back();
    fault.kind = random.pick({kill, kill, kill, freeze, freeze, stall, partition, partition, cut, reset, reset, sever});
    fault.rank = random.below(random.one_in(3) ? std::min(size, 2) : size);
    fault.epoch = faulty_vote >= 0 ? faulty_vote : random.below(epochs);
    fault.is_in_vote = faulty_vote >= 0 ? !random.one_in(5) : random.one_in(5);
    fault.actions = random.one_in(4) ? 0 : random.between(1, 5 * size);
    fault.delay = random.up_to(random.pick<Duration>({1ms, 20ms, shrink_timeout}));
    fault.length = random.up_to(random.pick<Duration>({100ms, shrink_timeout, 2 * group_timeout, 1000s}));
  }
}

std::string text_of(const Step& step) {
  static constexpr std::array verbs{"monitored_barrier", "barrier",        "all_reduce", "reduce",  "broadcast",
                                    "all_gather",        "reduce_scatter", "gather",     "scatter", "all_to_all",
                                    "permute",           "split",          "send",       "recv"};
  static constexpr std::array forms{"", "functional ", "learned ", "object "};
  return fmt::format("{}{}{}{}({}, {}, {}, root {}, key {}){}", step.is_coalesced ? "coalesced " : "",
                     step.is_uneven ? "uneven " : "", forms[static_cast<int>(step.form)],
                     verbs[static_cast<int>(step.verb)], name_of(step.dtype), step.count, name_of(step.op), step.root,
                     step.key, step.producer < 0 ? "" : fmt::format(" of step {}", step.producer));
}

}  // namespace tutti::simulator
