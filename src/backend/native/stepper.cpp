#include "backend/native/stepper.hpp"

#include <algorithm>
#include <bit>

#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"

namespace tutti::native {
namespace {

using algorithms::Action;
using algorithms::Place;
using algorithms::Step;

/// Above this many bytes from all peers together, a second round that divides the work pays for itself. In shared
/// memory that is where they outgrow the first-level cache.
constexpr std::size_t one_round_total_bytes = 32 << 10;
constexpr std::size_t tcp_one_round_total_bytes = 64 << 10;
/// The tree of hosts also serves any tensor that would give each host less than this to reduce.
constexpr std::size_t min_bytes_per_host = 2 << 10;

/// Taking a ring's lines back from a distant core makes a one-way stream four times slower than going through memory,
/// which costs a near core a third. So a stream goes that way after its first lap of the ring.
constexpr std::int64_t cached_chunks = 16;

/// Streams on one link share this many full windows.
constexpr int windows_per_link = 4;

/// What a step costs against a budget beyond the bytes that it moves.
constexpr std::int64_t chunk_overhead_bytes = 256;

/// The dtype in which contributions travel. Products are not rounded before they are summed.
DType contributed_dtype(const Collective& moved) noexcept {
  return moved.reduction.op() == ReduceOp::premul_sum ? kernels::accumulator_of(moved.dtype) : moved.dtype;
}

bool takes_partials(Action action) noexcept {
  return action == Action::continue_reduction || action == Action::end_reduction;
}

bool gives_partials(Action action) noexcept {
  return action == Action::begin_reduction || action == Action::continue_reduction;
}

/// That of partial results. A custom function has no wider one to work in.
DType partial_dtype(const Collective& moved) noexcept {
  return moved.reduction.op() == ReduceOp::custom ? moved.dtype : kernels::accumulator_of(moved.dtype);
}

bool is_stream(const Place& place) noexcept { return place.kind == Place::Kind::stream; }

}  // namespace

/// The part of one step that is next to run.
struct Stepper::Chunk {
  [[nodiscard]] Link& link(const Place& place) const noexcept { return transfer.links[place.link]; }
  [[nodiscard]] Link::Stream& stream(const Place& place) const noexcept { return link(place).streams[place.stream]; }

  [[nodiscard]] DType dtype_in() const noexcept {
    if (!is_reduction(step.action)) return moved.dtype;
    return takes_partials(step.action) ? partial_dtype(moved) : contributed_dtype(moved);
  }
  [[nodiscard]] DType dtype_out() const noexcept {
    if (gives_partials(step.action)) return partial_dtype(moved);
    return step.action == Action::contribute ? contributed_dtype(moved) : moved.dtype;
  }
  [[nodiscard]] std::size_t bytes_in() const noexcept { return count * size_of(dtype_in()); }
  [[nodiscard]] std::size_t bytes_out() const noexcept { return count * size_of(dtype_out()); }
  [[nodiscard]] std::size_t note_bytes() const noexcept { return is_eager ? transfer.note.bytes : 0; }
  [[nodiscard]] bool is_gathered_by(const Peer& peer) const noexcept {
    return peer.gathers(bytes_out()) && note_bytes() == 0;
  }

  [[nodiscard]] std::byte* mapped(const Place& place) const noexcept {
    return link(place).mapped->data() + (place.offset + first) * size_of(moved.dtype);
  }

  Transfer& transfer;
  const Collective& moved;
  const Step& step;
  std::span<const Place> sources;
  std::span<const Place> sinks;
  Transfer::Progress& progress;
  std::int64_t first;
  std::int64_t count;
  bool is_eager = false;
  bool is_gathered = false;        ///< Some peer takes it from wherever it lies.
  bool is_one_way = false;         ///< It is far into a stream to a peer that sends nothing back.
  std::byte* output = nullptr;     ///< Its place in the output, if that is dense.
  const Place* strided = nullptr;  ///< Or else.
};

Stepper::Stepper(const transport::Geometry& geometry)
    : geometry_(geometry),
      packed_(geometry.chunk_bytes),
      multiplied_(geometry.chunk_bytes),
      unpacked_(geometry.chunk_bytes) {}

std::size_t Stepper::small_bytes(const Membership& group) const noexcept {
  const int parties = group.topology ? group.topology->hosts() : group.size();
  const int peers_shift = std::bit_width(static_cast<unsigned>(std::max(parties - 2, 0)));
  if (group.topology) return std::max(tcp_one_round_total_bytes >> peers_shift, min_bytes_per_host * parties);
  // Two ranks send each other the same bytes either way.
  if (group.spans_hosts && parties == 2) return geometry_.chunk_bytes;
  const std::size_t total_bytes = group.spans_hosts ? tcp_one_round_total_bytes : one_round_total_bytes;
  return std::min(total_bytes >> peers_shift, geometry_.chunk_bytes);
}

void Stepper::plan(Transfer& transfer, bool is_mapped) const {
  const Collective& moved = *transfer.request.moved;
  const Membership& group = transfer.group();
  const bool has_partials = group.topology && reduces(moved.kind);
  const int element_shift = std::countr_zero(size_of(has_partials ? partial_dtype(moved) : contributed_dtype(moved)));
  const algorithms::Problem problem{
      .kind = moved.kind,
      .rank = group.rank,
      .size = group.size(),
      .root = moved.root,
      .count = moved.kind == CallKind::recv && !transfer.is_token() ? transfer.envelope.count : moved.count,
      .small_count = static_cast<std::int64_t>(small_bytes(group) >> element_shift),
      .is_in_place = moved.is_in_place,
      .is_mapped = is_mapped,
      .is_sparse = transfer.is_sparse,
      .topology = group.topology.get(),
      .topology_id = group.topology ? group.context : 0};
  const bool is_even = moved.input_counts.empty() && moved.output_counts.empty();
  if (!is_even || transfer.problem != problem) {
    algorithms::plan(problem, {.input = moved.input_counts, .output = moved.output_counts}, transfer.schedule);
    transfer.problem = is_even ? std::optional(problem) : std::nullopt;
  }
  transfer.chunk_shift = std::countr_zero(geometry_.chunk_bytes) - element_shift;
  const std::span<const Step> steps = transfer.schedule.steps();
  transfer.progress.resize(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    transfer.progress[i] = {.done = 0,
                            .total = (std::max<std::int64_t>(steps[i].count - 1, 0) >> transfer.chunk_shift) + 1};
  }
  transfer.unfinished = static_cast<int>(steps.size());
  transfer.next_step = 0;
  transfer.is_planned = true;
}

void Stepper::wire(Transfer& transfer) {
  const algorithms::Wiring* wiring = transfer.schedule.links().data();
  for (Link& link : transfer.links) {
    const auto window = [full = link.peer->window_chunks()](std::uint32_t streams) {
      return streams <= windows_per_link ? full : std::max(1, full * windows_per_link / static_cast<int>(streams));
    };
    link.window_out = window(wiring->streams_out);
    link.window_in = window(wiring->streams_in);
    const std::size_t streams = std::max(wiring->streams_out, wiring->streams_in);
    if (link.streams.size() < streams) link.streams.resize(streams);
    ++wiring;
  }
}

inline Stepper::Chunk Stepper::chunk_of(Transfer& transfer, std::size_t index, std::int64_t number) noexcept {
  const Step& step = transfer.schedule.steps()[index];
  const std::int64_t first = number << transfer.chunk_shift;
  return {.transfer = transfer,
          .moved = *transfer.request.moved,
          .step = step,
          .sources = transfer.schedule.sources(step),
          .sinks = transfer.schedule.sinks(step),
          .progress = transfer.progress[index],
          .first = first,
          .count = std::min(step.count - first, std::int64_t{1} << transfer.chunk_shift)};
}

inline bool Stepper::has_input(const Chunk& chunk) noexcept {
  if (chunk.step.trails != Step::no_step) {
    const Transfer::Progress& leader = chunk.transfer.progress[chunk.step.trails];
    const bool is_last = chunk.progress.done + 1 == chunk.progress.total;
    if (leader.done < leader.total && (is_last || leader.done <= chunk.progress.done)) return false;
  }
  return std::ranges::none_of(
      chunk.sources, [&](const Place& source) { return is_stream(source) && chunk.stream(source).parcels.empty(); });
}

/// Points `sinks_` at where the chunk is to be written.
inline bool Stepper::find_room(Chunk& chunk, Peer*& full) {
  const std::size_t bytes = chunk.note_bytes() + chunk.bytes_out();
  sinks_.clear();
  for (const Place& sink : chunk.sinks) {
    if (sink.kind == Place::Kind::output) {
      chunk.output = chunk.moved.output.dense(sink.offset + chunk.first, chunk.count);
      chunk.output != nullptr ? sinks_.push_back(chunk.output) : void(chunk.strided = &sink);
    } else if (sink.kind == Place::Kind::mapped) {
      sinks_.push_back(chunk.mapped(sink));
    } else {
      const Link& link = chunk.link(sink);
      if (chunk.progress.done >= chunk.stream(sink).acknowledged + link.window_out) return false;
      if (chunk.is_eager && !link.peer->has_credit(bytes)) return false;
      std::byte* payload = link.peer->reserve(bytes);
      if (payload == nullptr) {
        full = link.peer;
        return false;
      }
      chunk.is_one_way |= chunk.progress.done >= cached_chunks && link.peer->is_one_way();
      if (chunk.is_gathered_by(*link.peer)) {
        chunk.is_gathered = true;
      } else {
        sinks_.push_back(std::copy_n(chunk.transfer.note.data.begin(), chunk.note_bytes(), payload));
      }
    }
  }
  return true;
}

inline const std::byte* Stepper::read(const Chunk& chunk, const Place& source) {
  if (source.kind == Place::Kind::mapped) return chunk.mapped(source);
  if (is_stream(source)) return chunk.link(source).checked_data(chunk.stream(source).parcels.front(), chunk.bytes_in());
  const std::byte* data = chunk.moved.input.dense(source.offset + chunk.first, chunk.count);
  if (data == nullptr) {
    chunk.moved.input.read(source.offset + chunk.first, chunk.count, packed_.data());
    data = packed_.data();
  }
  const std::optional<double> factor = chunk.moved.reduction.factor();
  if (!factor) return data;
  kernels::premultiply(chunk.moved.dtype, *factor, data, multiplied_.data(), chunk.count);
  return multiplied_.data();
}

/// This and `reduce` fill `sinks_`, and return the result if it has other places to go.
inline const std::byte* Stepper::copy(const Chunk& chunk) {
  const std::byte* data = read(chunk, chunk.sources.front());
  for (std::byte* sink : sinks_) {
    if (sink == data) continue;
    const bool is_past_caches = chunk.is_one_way && sink != chunk.output;
    kernels::copy(data, sink, chunk.bytes_out(), is_past_caches ? kernels::Lines::past_caches : kernels::Lines::far);
  }
  return data;
}

inline const std::byte* Stepper::reduce(const Chunk& chunk) {
  sources_.resize(chunk.sources.size());
  for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i] = read(chunk, chunk.sources[i]);
  const std::byte* result = chunk.output;
  if (result == nullptr && (chunk.strided != nullptr || chunk.is_gathered)) {
    result = sinks_.emplace_back(unpacked_.data());
  }
  const ReduceOp op = chunk.moved.reduction.op();
  if (op == ReduceOp::custom) {
    kernels::reduce_custom(chunk.moved.reduction, sources_, sinks_, chunk.count);
  } else {
    const bool is_sum = op == ReduceOp::premul_sum || (op == ReduceOp::avg && gives_partials(chunk.step.action));
    kernels::reduce({.op = is_sum ? ReduceOp::sum : op,
                     .source_dtype = chunk.dtype_in(),
                     .sink_dtype = chunk.dtype_out(),
                     .divisor = chunk.transfer.group().size()},
                    sources_, sinks_, chunk.count);
  }
  return result;
}

/// Sends what the chunk produced. Returns false if the transfer must not go on.
inline bool Stepper::deliver(const Chunk& chunk, const std::byte* result) {
  const Transfer& transfer = chunk.transfer;
  for (const Place& sink : chunk.sinks) {
    if (sink.kind == Place::Kind::output) continue;
    Link& link = chunk.link(sink);
    if (sink.kind == Place::Kind::mapped) {
      if (link.mapped->is_alive()) continue;
      return false;  // Its owner has seen the group fail, and the notice of the cause is on its way.
    }
    const Header header = chunk.is_eager ? transfer.announcement(link, FrameType::open_with_data)
                                         : transfer.header(FrameType::data, link.remote, sink.stream);
    if (chunk.is_gathered_by(*link.peer)) {
      link.peer->commit_from(header, {result, chunk.bytes_out()});
    } else {
      link.peer->commit(header, chunk.note_bytes() + chunk.bytes_out());
    }
    link.is_announced |= chunk.is_eager;
    link.mark = link.peer->mark();
  }
  return true;
}

/// Gives back what the chunk consumed.
inline void Stepper::acknowledge(const Chunk& chunk) {
  for (const Place& source : chunk.sources) {
    if (!is_stream(source)) continue;
    const Link& link = chunk.link(source);
    link.peer->discard(chunk.stream(source).parcels.front());
    // Only what the sender waits for is acknowledged, so no ack can outlive its transfer.
    if (chunk.progress.done + link.window_in >= chunk.progress.total) continue;
    link.peer->send(chunk.transfer.header(FrameType::ack, link.remote, source.stream), {}, chunk.transfer);
    link.peer->publish();
  }
}

inline void Stepper::execute(const Chunk& chunk) {
  const std::byte* result = nullptr;
  if (chunk.count > 0) {
    result = is_reduction(chunk.step.action) ? reduce(chunk) : copy(chunk);
    if (chunk.strided != nullptr) chunk.moved.output.write(chunk.strided->offset + chunk.first, chunk.count, result);
  }
  if (!deliver(chunk, result)) {
    chunk.transfer.request.is_held = true;
    return;
  }
  acknowledge(chunk);
  if (++chunk.progress.done == chunk.progress.total) --chunk.transfer.unfinished;
}

void Stepper::send_eagerly(Transfer& transfer) {
  const auto is_first_stream = [](const Place& sink) { return is_stream(sink) && sink.stream == 0; };
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    Chunk chunk = chunk_of(transfer, index, 0);
    if (chunk.sources.size() != 1 || chunk.sources.front().kind != Place::Kind::input) continue;
    if (chunk.sinks.empty() || !std::ranges::all_of(chunk.sinks, is_first_stream)) continue;
    chunk.is_eager = true;
    Peer* full = nullptr;
    if (find_room(chunk, full)) execute(chunk);
  }
}

Stepper::Stop Stepper::run(Transfer& transfer, std::int64_t& budget) {
  Stop stop;
  const std::size_t steps = transfer.progress.size();
  for (std::size_t untried = steps; untried > 0 && transfer.unfinished > 0;) {
    if (budget <= 0) return {.is_out_of_budget = true};
    --untried;
    const std::size_t index = transfer.next_step;
    transfer.next_step = index + 1 == steps ? 0 : index + 1;
    const auto [done, total] = transfer.progress[index];
    if (done == total) continue;
    Chunk chunk = chunk_of(transfer, index, done);
    if (!has_input(chunk) || !find_room(chunk, stop.full)) continue;
    execute(chunk);
    if (transfer.request.is_held) return {};
    const std::size_t places = std::max(chunk.sources.size(), chunk.sinks.size());
    budget -= static_cast<std::int64_t>(chunk.bytes_out() * places) + chunk_overhead_bytes;
    stop.full = nullptr;
    untried = steps;
  }
  return stop;
}

std::byte* Stepper::landing_for(const Link& link, std::size_t stream, std::size_t bytes) noexcept {
  Transfer& transfer = *link.transfer;
  if (!transfer.is_planned || transfer.request.is_held || transfer.unopened > 0 || transfer.error) return nullptr;
  const Place arriving{.kind = Place::Kind::stream,
                       .stream = static_cast<std::uint32_t>(stream),
                       .link = static_cast<int>(&link - transfer.links.data())};
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    const Step& step = transfer.schedule.steps()[index];
    if (step.action != Action::copy || transfer.schedule.sources(step).front() != arriving) continue;
    if (link.streams[stream].arrived >= transfer.progress[index].total) return nullptr;
    const Chunk chunk = chunk_of(transfer, index, link.streams[stream].arrived);
    if (chunk.bytes_in() != bytes || chunk.sinks.empty() || chunk.sinks[0].kind != Place::Kind::output) return nullptr;
    return chunk.moved.output.dense(chunk.sinks[0].offset + chunk.first, chunk.count);
  }
  return nullptr;
}

bool Stepper::needs(const Transfer& transfer, const Link& link) noexcept {
  if (!link.is_open || !link.peer->has_sent(link.mark)) return true;
  if (transfer.unsent > 0 && link.peer->has_kept(transfer)) return true;
  if (transfer.is_short) return link.streams.front().arrived == 0;
  if (!transfer.is_planned) return false;
  const auto is_on_link = [&](const Place& place) { return is_stream(place) && &transfer.links[place.link] == &link; };
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    const auto [done, total] = transfer.progress[index];
    if (done == total) continue;
    const Step& step = transfer.schedule.steps()[index];
    if (std::ranges::any_of(transfer.schedule.sinks(step), is_on_link)) return true;
    for (const Place& source : transfer.schedule.sources(step)) {
      if (is_on_link(source) && link.streams[source.stream].arrived < total) return true;
    }
  }
  return false;
}

}  // namespace tutti::native
