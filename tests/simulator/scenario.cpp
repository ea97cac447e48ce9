#include "simulator/scenario.hpp"

#include <algorithm>

#include "transport/tcp/stream_channel.hpp"

namespace tutti::simulator {
namespace {

/// In larger groups scripts are short, since a call can cost the square of the size.
constexpr int most_ranks_for_long_scripts = 8;

std::vector<int> draw_hosts(Random& random, int ranks) {
  int hosts = 0;
  if (ranks > 0) {
    hosts = std::max(1, ranks / random.pick({1, 2, 8, 16}));
  } else if (random.one_in(500)) {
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
  std::vector<int> lowest(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    lowest[rank] = static_cast<int>(std::ranges::find(labels, labels[rank]) - labels.begin());
  }
  return lowest;
}

Hardware draw_hardware(Random& random, int ranks) {
  // The longest chunks are sent from, and received in, the user's tensors.
  const auto chunk =
      random.pick<std::size_t>({64, 256, 1024, 4096, 2 * transport::tcp::StreamChannel::max_short_bytes});
  return {.hosts = draw_hosts(random, ranks),
          .geometry = {.chunk_bytes = chunk,
                       .window_chunks = random.between(1, 4),
                       .eager_bytes = (chunk + 256) * random.pick({0, 1, 4, 16}),
                       .tcp_window_bytes = chunk * random.pick({1, 2, 8}),
                       .cache_bytes = chunk * random.pick({4, 8, 8, 16}),
                       .has_shared_cores = random.one_in(2)},
          .ring_frames = random.pick<std::size_t>({2, 8, 64}),
          .socket_bytes = (chunk + 100) * random.pick({1, 4, 64, 64}) / 2,
          .notice_delay = random.pick<Duration>({10us, 300us, 5ms}),
          .data_delay = random.pick<Duration>({10us, 100us, 1ms}),
          .wake_delay = random.pick<Duration>({5us, 50us, 500us})};
}

class Playwright {
 public:
  Playwright(std::uint64_t seed, const Hardware& hardware, int members)
      : random_(seed), chunk_bytes_(static_cast<int>(hardware.geometry.chunk_bytes)), members_(members) {}

  Script write() && {
    script_.groups.emplace_back(members_);
    std::iota(script_.groups[0].begin(), script_.groups[0].end(), 0);
    for (int left = random_.below(3); left > 0; --left) {
      script_.groups.push_back(random_.sample(random_.between(1, members_), members_));
    }
    const bool is_long = members_ <= most_ranks_for_long_scripts;
    const int bursts = random_.between(1, is_long ? 3 : 2);
    const int slipping = random_.one_in(3) ? random_.below(bursts) : -1;
    for (; script_.bursts < bursts; ++script_.bursts) {
      if (script_.bursts == slipping) add_slip();
      if (script_.bursts == slipping && script_.slip.kind == Slip::Kind::absence) continue;
      const bool is_flood = is_long && random_.one_in(20);
      for (int left = is_flood ? 20 : random_.between(1, is_long ? 4 : 2); left > 0; --left) add_call(is_flood);
    }
    return std::move(script_);
  }

 private:
  [[nodiscard]] int size_of(const Step& step) const { return static_cast<int>(script_.groups[step.group].size()); }

  Verb draw_verb(Verb first, Verb last) {
    return static_cast<Verb>(random_.between(static_cast<int>(first), static_cast<int>(last)));
  }

  /// A call on one whole tensor is sometimes long enough for the schedules that relay slices between hosts.
  std::int64_t draw_count(const Step& step) {
    const bool is_whole = step.verb <= Verb::broadcast || step.is_message();
    if (is_whole && chunk_bytes_ >= 4096 && random_.one_in(4)) return random_.between(8000, 40000);
    const int few_chunks = std::min(chunk_bytes_ * 2, 2048) / (is_whole ? 1 : (size_of(step) + 1) / 2);
    return random_.below(random_.pick({2, 20, few_chunks + 1, few_chunks + 1}));
  }

  Step draw_step(Verb verb) {
    Step step{.group = random_.one_in(2) ? 0 : random_.below(script_.groups.size()), .burst = script_.bursts};
    step.verb = verb;
    step.dtype = random_.one_in(4) ? DType::bf16 : DType::f32;
    step.op = random_.pick({ReduceOp::sum, ReduceOp::sum, ReduceOp::avg, ReduceOp::max});
    step.count = draw_count(step);
    step.root = random_.below(size_of(step));
    step.destination = random_.below(size_of(step));
    step.key = verb == Verb::monitored_barrier || !random_.one_in(3) ? 0 : random_.between(1, 2);
    step.salt = random_.bits();
    step.is_uneven = random_.one_in(2);
    step.is_mapped = verb == Verb::all_reduce && random_.one_in(3);
    return step;
  }

  void add_call(bool is_short) {
    Step step = draw_step(random_.one_in(5) ? Verb::all_reduce : draw_verb(Verb::monitored_barrier, Verb::recv));
    if (is_short) step.count %= 50;
    if (!step.is_message()) return script_.steps.push_back(step);
    // A receive from any source has a tag of its own, or it could rightly take another's message. It does not wait
    // for its own rank to send once all others have left.
    step.is_from_any = random_.one_in(3) && step.root != step.destination;
    step.key = step.is_from_any ? 100 + script_.steps.size() : step.key + (3 * script_.bursts);
    for (const Verb half : {Verb::send, Verb::recv}) {
      step.verb = half;
      script_.steps.push_back(step);
    }
  }

  Step vary(Step step) {
    const auto is = [&](auto... verbs) { return ((step.verb == verbs) || ...); };
    const int field = random_.below(5);
    if (field == 0 && !is(Verb::barrier, Verb::all_gather_uneven)) {
      step.count = (step.count * random_.between(1, 2)) + 1;
    } else if (field == 1 && !is(Verb::barrier)) {
      step.dtype = step.dtype == DType::f32 ? DType::bf16 : DType::f32;
    } else if (field == 2 && is(Verb::reduce, Verb::broadcast, Verb::gather, Verb::scatter)) {
      step.root = (step.root + 1) % size_of(step);
    } else if (field == 3 && is(Verb::all_reduce, Verb::reduce, Verb::reduce_scatter)) {
      step.op = step.op == ReduceOp::sum ? ReduceOp::max : ReduceOp::sum;
    } else {
      step.count %= 500;
      for (const Verb own = step.verb; step.verb == own;) step.verb = draw_verb(Verb::barrier, Verb::all_gather_uneven);
    }
    return step;
  }

  void add_slip() {
    using enum Slip::Kind;
    const Slip::Kind kind = random_.pick({mismatch, mismatch, absence, absence, abort, early_close, early_shrink});
    const bool is_roll_call = kind == absence && random_.one_in(2);
    Step step = draw_step(is_roll_call ? Verb::monitored_barrier : draw_verb(Verb::barrier, Verb::all_gather_uneven));
    if (size_of(step) == 1) return;
    step.is_uneven = false;
    if (kind == absence) step.timeout = 5s;
    Slip& slip = script_.slip;
    slip.kind = kind;
    slip.step = static_cast<int>(script_.steps.size());
    slip.ranks = random_.sample(kind == absence ? random_.between(1, size_of(step) - 1) : 1, size_of(step));
    std::ranges::sort(slip.ranks);
    if (kind == mismatch) slip.variant = vary(step);
    script_.steps.push_back(step);
    // The odd rank's next call is then just what the others are waiting for.
    step.salt = random_.bits();
    if (kind == mismatch && random_.one_in(2)) script_.steps.push_back(step);
  }

  Random random_;
  int chunk_bytes_;
  int members_;
  Script script_;
};

}  // namespace

Scenario::Scenario(std::uint64_t given_seed, int ranks) : seed(given_seed) {
  using enum Fault::Kind;
  Random random(seed);
  hardware = draw_hardware(random, ranks);
  const auto size = static_cast<int>(hardware.hosts.size());
  epochs = random.between(1, size <= most_ranks_for_long_scripts ? 4 : 2);
  shrink_timeout = random.pick<Duration>({4s, 20s, 100s});
  // Faults that come in one vote are the likeliest to split it.
  const int stormy_vote = epochs > 1 && random.one_in(3) ? random.below(epochs - 1) : -1;
  for (int left = stormy_vote >= 0 ? random.between(1, 5) : random.pick({0, 0, 1, 1, 2, 3}); left > 0; --left) {
    Fault& fault = faults.emplace_back();
    fault.kind = random.pick({kill, kill, kill, freeze, freeze, stall, partition, partition, cut, reset});
    fault.rank = random.below(random.one_in(3) ? std::min(size, 2) : size);
    fault.epoch = stormy_vote >= 0 ? stormy_vote : random.below(epochs);
    fault.is_in_vote = stormy_vote >= 0 ? !random.one_in(5) : random.one_in(5);
    fault.actions = random.one_in(4) ? 0 : random.between(1, 5 * size);
    fault.delay = random.up_to(random.pick<Duration>({1ms, 20ms, shrink_timeout}));
    fault.length = random.up_to(random.pick<Duration>({100ms, shrink_timeout, 2 * group_timeout, 1000s}));
  }
}

Script Scenario::script_for(int epoch, int members) const {
  return Playwright(mix(seed, epoch), hardware, members).write();
}

}  // namespace tutti::simulator
