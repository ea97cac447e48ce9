#include "backend/native/stepper.hpp"

#include <algorithm>
#include <bit>

#include "kernels/reduce.hpp"

namespace tutti::native {
namespace {

using algorithms::Action;
using algorithms::Place;
using algorithms::Step;

/// Above this many bytes from all peers together, a second round that halves the work pays for itself.
constexpr std::size_t one_round_total_bytes = 16 << 10;

/// What a step costs against a budget beyond the bytes that it moves.
constexpr std::int64_t chunk_overhead_bytes = 256;

/// The dtype in which contributions travel. Products are not rounded before they are summed.
DType contributed_dtype(const Collective& moved) noexcept {
  return moved.reduction.op() == ReduceOp::premul_sum ? kernels::accumulator_of(moved.dtype) : moved.dtype;
}

bool is_stream(const Place& place) noexcept { return place.kind == Place::Kind::stream; }

}  // namespace

/// The part of one step that is next to run.
struct Stepper::Chunk {
  [[nodiscard]] Link& link(const Place& place) const noexcept { return transfer.links[place.link]; }
  [[nodiscard]] Link::Stream& stream(const Place& place) const noexcept { return link(place).streams[place.stream]; }

  [[nodiscard]] std::size_t bytes(bool is_contributed) const noexcept {
    return count * size_of(is_contributed ? contributed_dtype(moved) : moved.dtype);
  }
  [[nodiscard]] std::size_t bytes_in() const noexcept { return bytes(step.action == Action::reduce); }
  [[nodiscard]] std::size_t bytes_out() const noexcept { return bytes(step.action == Action::contribute); }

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
};

Stepper::Stepper(const transport::Geometry& geometry)
    : geometry_(geometry),
      packed_(geometry.chunk_bytes),
      multiplied_(geometry.chunk_bytes),
      unpacked_(geometry.chunk_bytes) {}

std::size_t Stepper::one_round_bytes(const Membership& group) const noexcept {
  const int peers_shift = std::bit_width(static_cast<unsigned>(std::max(group.size() - 2, 0)));
  return std::min(one_round_total_bytes >> peers_shift, geometry_.chunk_bytes);
}

void Stepper::plan(Transfer& transfer, bool is_mapped) const {
  const Collective& moved = *transfer.request.moved;
  const Membership& group = transfer.group();
  const int element_shift = std::countr_zero(size_of(contributed_dtype(moved)));
  const algorithms::Problem problem{
      .kind = moved.kind,
      .rank = group.rank,
      .size = group.size(),
      .root = moved.root,
      .count = moved.kind == CallKind::recv ? transfer.envelope.count : moved.count,
      .one_round_count = static_cast<std::int64_t>(one_round_bytes(group) >> element_shift),
      .is_in_place = moved.is_in_place,
      .is_mapped = is_mapped};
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
  transfer.is_planned = true;
}

inline Stepper::Chunk Stepper::next_chunk(Transfer& transfer, std::size_t index) noexcept {
  const Step& step = transfer.schedule.steps()[index];
  Transfer::Progress& progress = transfer.progress[index];
  const std::int64_t first = progress.done << transfer.chunk_shift;
  return {.transfer = transfer,
          .moved = *transfer.request.moved,
          .step = step,
          .sources = transfer.schedule.sources(step),
          .sinks = transfer.schedule.sinks(step),
          .progress = progress,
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

/// Points `sinks_` at where the chunk goes. Output that is strided gets a null.
inline bool Stepper::find_room(const Chunk& chunk, Peer*& full) {
  const std::size_t note_bytes = chunk.is_eager ? chunk.transfer.note.bytes : 0;
  const std::size_t bytes = note_bytes + chunk.bytes_out();
  sinks_.resize(chunk.sinks.size());
  std::byte** next = sinks_.data();
  for (const Place& sink : chunk.sinks) {
    if (sink.kind == Place::Kind::output) {
      *next++ = chunk.moved.output.dense(sink.offset + chunk.first, chunk.count);
    } else if (sink.kind == Place::Kind::mapped) {
      *next++ = chunk.mapped(sink);
    } else {
      Peer& peer = *chunk.link(sink).peer;
      if (chunk.progress.done >= chunk.stream(sink).acknowledged + geometry_.window_chunks) return false;
      if (chunk.is_eager && !peer.has_credit(bytes)) return false;
      std::byte* payload = peer.reserve(bytes);
      if (payload == nullptr) {
        full = &peer;
        return false;
      }
      *next++ = std::copy_n(chunk.transfer.note.data.begin(), note_bytes, payload);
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

inline void Stepper::copy(const Chunk& chunk) {
  const std::byte* data = read(chunk, chunk.sources.front());
  for (std::size_t i = 0; i < sinks_.size(); ++i) {
    if (sinks_[i] == nullptr) {
      chunk.moved.output.write(chunk.sinks[i].offset + chunk.first, chunk.count, data);
    } else if (sinks_[i] != data) {
      std::memcpy(sinks_[i], data, chunk.bytes_out());
    }
  }
}

inline void Stepper::reduce(const Chunk& chunk) {
  sources_.resize(chunk.sources.size());
  for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i] = read(chunk, chunk.sources[i]);
  const Place* strided = nullptr;
  for (std::size_t i = 0; i < sinks_.size(); ++i) {
    if (sinks_[i] != nullptr) continue;
    sinks_[i] = unpacked_.data();
    strided = &chunk.sinks[i];
  }
  const Reduction& reduction = chunk.moved.reduction;
  if (reduction.op() == ReduceOp::custom) {
    kernels::reduce_custom(reduction, sources_, sinks_, chunk.count);
  } else {
    kernels::reduce({.op = reduction.op() == ReduceOp::premul_sum ? ReduceOp::sum : reduction.op(),
                     .source_dtype = contributed_dtype(chunk.moved),
                     .sink_dtype = chunk.moved.dtype,
                     .divisor = chunk.transfer.group().size()},
                    sources_, sinks_, chunk.count);
  }
  if (strided != nullptr) chunk.moved.output.write(strided->offset + chunk.first, chunk.count, unpacked_.data());
}

/// Sends what the chunk produced, and gives back what it consumed.
inline void Stepper::conclude(const Chunk& chunk) const {
  Transfer& transfer = chunk.transfer;
  for (const Place& sink : chunk.sinks) {
    if (sink.kind == Place::Kind::output) continue;
    Link& link = chunk.link(sink);
    if (sink.kind == Place::Kind::mapped) {
      if (link.mapped->is_alive()) continue;
      // Its owner has seen the group fail, and the notice of the cause is on its way.
      transfer.request.is_held = true;
      return;
    }
    if (chunk.is_eager) {
      link.peer->commit(transfer.announcement(link, FrameType::open_with_data),
                        transfer.note.bytes + chunk.bytes_out());
      link.is_announced = true;
    } else {
      link.peer->commit(transfer.header(FrameType::data, link.remote, sink.stream), chunk.bytes_out());
    }
  }
  for (const Place& source : chunk.sources) {
    if (!is_stream(source)) continue;
    const Link& link = chunk.link(source);
    link.peer->discard(chunk.stream(source).parcels.front());
    // Only what the sender waits for is acknowledged, so no ack can outlive its transfer.
    if (chunk.progress.done + geometry_.window_chunks >= chunk.progress.total) continue;
    link.peer->send(transfer.header(FrameType::ack, link.remote, source.stream), {}, transfer);
    link.peer->publish();
  }
  if (++chunk.progress.done == chunk.progress.total) --transfer.unfinished;
}

void Stepper::send_eagerly(Transfer& transfer) {
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    Chunk chunk = next_chunk(transfer, index);
    if (chunk.step.action == Action::reduce || chunk.sources.front().kind != Place::Kind::input) continue;
    if (chunk.sinks.empty() || !is_stream(chunk.sinks.front())) continue;
    chunk.is_eager = true;
    Peer* full = nullptr;
    if (!find_room(chunk, full)) continue;
    if (chunk.count > 0) copy(chunk);
    conclude(chunk);
  }
}

Stepper::Stop Stepper::run(Transfer& transfer, std::int64_t& budget) {
  Stop stop;
  for (bool has_moved = true; has_moved && transfer.unfinished > 0;) {
    if (budget <= 0) return {.is_out_of_budget = true};
    has_moved = false;
    stop.full = nullptr;
    for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
      if (transfer.progress[index].done == transfer.progress[index].total) continue;
      const Chunk chunk = next_chunk(transfer, index);
      if (!has_input(chunk) || !find_room(chunk, stop.full)) continue;
      if (chunk.count > 0) chunk.step.action == Action::reduce ? reduce(chunk) : copy(chunk);
      conclude(chunk);
      if (transfer.request.is_held) return {};
      const std::size_t places = std::max(chunk.sources.size(), chunk.sinks.size());
      budget -= static_cast<std::int64_t>(chunk.bytes_out() * places) + chunk_overhead_bytes;
      has_moved = true;
    }
  }
  return stop;
}

bool Stepper::needs(const Transfer& transfer, const Link& link) noexcept {
  if (!link.is_open) return true;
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
