#include "native/schedule_interpreter.hpp"

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"
#include "native/planning.hpp"
#include "transport/shm/adaptive_copier.hpp"

namespace tutti::native {
namespace {

using algorithms::Action;
using algorithms::Place;
using algorithms::Step;

/// What a step costs against a budget beyond the bytes that it moves.
constexpr std::int64_t chunk_overhead_bytes = 256;

bool takes_partials(Action action) noexcept {
  return action == Action::continue_reduction || action == Action::end_reduction;
}

bool gives_partials(Action action) noexcept {
  return action == Action::begin_reduction || action == Action::continue_reduction;
}

bool is_stream(const Place& place) noexcept { return place.kind == Place::Kind::stream; }

}  // namespace

/// The part of one step that is next to run.
struct ScheduleInterpreter::Chunk {
  [[nodiscard]] PeerState& link(const Place& place) const noexcept { return transfer.links[place.link]; }
  [[nodiscard]] PeerState::Stream& stream(const Place& place) const noexcept {
    return link(place).streams[place.stream];
  }

  [[nodiscard]] DType dtype_in() const noexcept {
    if (!is_reduction(step.action)) return payload.dtype;
    return takes_partials(step.action) ? partial_dtype(payload) : contributed_dtype(payload);
  }
  [[nodiscard]] DType dtype_out() const noexcept {
    if (gives_partials(step.action)) return partial_dtype(payload);
    return step.action == Action::contribute ? contributed_dtype(payload) : payload.dtype;
  }
  [[nodiscard]] std::size_t bytes_in() const noexcept { return count * size_of(dtype_in()); }
  [[nodiscard]] std::size_t bytes_out() const noexcept { return count * size_of(dtype_out()); }
  [[nodiscard]] std::size_t note_bytes() const noexcept { return is_eager ? transfer.note.bytes : 0; }
  [[nodiscard]] bool is_gathered_by(const Endpoint& peer) const noexcept {
    return peer.gathers(bytes_out()) && note_bytes() == 0;
  }

  [[nodiscard]] std::byte* mapped(const Place& place) const noexcept {
    return link(place).mapped->data() + (place.offset + first) * size_of(payload.dtype);
  }

  Transfer& transfer;
  const Collective& payload;
  const Step& step;
  std::span<const Place> sources;
  std::span<const Place> sinks;
  Transfer::Progress& progress;
  std::int64_t first;
  std::int64_t count;
  bool is_eager = false;
  bool is_gathered = false;        ///< Some peer takes it from wherever it lies.
  std::byte* output = nullptr;     ///< Its place in the output, if that is dense.
  const Place* strided = nullptr;  ///< Or else.
};

ScheduleInterpreter::ScheduleInterpreter(std::size_t chunk_bytes)
    : packed_(chunk_bytes), multiplied_(chunk_bytes), unpacked_(chunk_bytes) {}

inline ScheduleInterpreter::Chunk ScheduleInterpreter::chunk_of(Transfer& transfer, std::size_t index,
                                                                std::int64_t number) noexcept {
  const Step& step = transfer.schedule.steps()[index];
  const std::int64_t first = number << transfer.chunk_shift;
  return {.transfer = transfer,
          .payload = *transfer.request.payload,
          .step = step,
          .sources = transfer.schedule.sources(step),
          .sinks = transfer.schedule.sinks(step),
          .progress = transfer.progress[index],
          .first = first,
          .count = std::min(step.count - first, std::int64_t{1} << transfer.chunk_shift)};
}

inline bool ScheduleInterpreter::has_input(const Chunk& chunk) noexcept {
  if (chunk.step.trails != Step::no_step) {
    const Transfer::Progress& leader = chunk.transfer.progress[chunk.step.trails];
    const bool is_last = chunk.progress.done + 1 == chunk.progress.total;
    if (leader.done < leader.total && (is_last || leader.done <= chunk.progress.done)) return false;
  }
  return std::ranges::none_of(
      chunk.sources, [&](const Place& source) { return is_stream(source) && chunk.stream(source).parcels.empty(); });
}

/// Points `sinks_` at where the chunk is to be written.
inline bool ScheduleInterpreter::find_room(Chunk& chunk, Endpoint*& full) {
  const std::size_t bytes = chunk.note_bytes() + chunk.bytes_out();
  sinks_.clear();
  one_way_sinks_.clear();
  for (const Place& sink : chunk.sinks) {
    if (sink.kind == Place::Kind::output) {
      chunk.output = chunk.payload.output.dense(sink.offset + chunk.first, chunk.count);
      chunk.output != nullptr ? sinks_.push_back(chunk.output) : void(chunk.strided = &sink);
    } else if (sink.kind == Place::Kind::mapped) {
      sinks_.push_back(chunk.mapped(sink));
    } else {
      const PeerState& link = chunk.link(sink);
      if (chunk.progress.done >= chunk.stream(sink).acknowledged + link.window_out) return false;
      if (chunk.is_eager && !link.peer->has_credit(bytes)) return false;
      std::byte* payload = link.peer->reserve(bytes);
      if (payload == nullptr) {
        full = link.peer;
        return false;
      }
      payload = std::copy_n(chunk.transfer.note.data.begin(), chunk.note_bytes(), payload);
      if (chunk.is_gathered_by(*link.peer)) {
        chunk.is_gathered = true;
      } else if (auto* writer = is_reduction(chunk.step.action) ? nullptr : link.peer->one_way_writer(bytes)) {
        one_way_sinks_.emplace_back(writer, payload);
      } else {
        sinks_.push_back(payload);
      }
    }
  }
  return true;
}

inline const std::byte* ScheduleInterpreter::read(const Chunk& chunk, const Place& source) {
  if (source.kind == Place::Kind::mapped) return chunk.mapped(source);
  if (is_stream(source)) return chunk.link(source).checked_data(chunk.stream(source).parcels.front(), chunk.bytes_in());
  const std::byte* data = chunk.payload.input.dense(source.offset + chunk.first, chunk.count);
  if (data == nullptr) {
    chunk.payload.input.read(source.offset + chunk.first, chunk.count, packed_.data());
    data = packed_.data();
  }
  const std::optional<double> factor = chunk.payload.reduction.factor();
  if (!factor) return data;
  kernels::premultiply(chunk.payload.dtype, *factor, data, multiplied_.data(), chunk.count);
  return multiplied_.data();
}

/// This and `reduce` fill `sinks_`, and return the result if it has other places to go.
inline const std::byte* ScheduleInterpreter::copy(const Chunk& chunk) {
  const std::byte* data = read(chunk, chunk.sources.front());
  const std::size_t bytes = chunk.bytes_out();
  for (const auto& [writer, sink] : one_way_sinks_) writer->write(data, sink, bytes);
  for (std::byte* sink : sinks_) {
    if (sink == data) continue;
    if (bundle_.is_waiting() && bytes >= kernels::least_copy_bytes) {
      bundle_.make_with({.source = data, .sink = sink, .bytes = bytes});
    } else {
      kernels::copy(data, sink, bytes);
    }
  }
  return data;
}

inline const std::byte* ScheduleInterpreter::reduce(const Chunk& chunk) {
  sources_.resize(chunk.sources.size());
  for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i] = read(chunk, chunk.sources[i]);
  const std::byte* result = chunk.output;
  if (result == nullptr && (chunk.strided != nullptr || chunk.is_gathered)) {
    result = sinks_.emplace_back(unpacked_.data());
  }
  const ReduceOp op = chunk.payload.reduction.op();
  if (op == ReduceOp::custom) {
    kernels::reduce_custom(chunk.payload.reduction, sources_, sinks_, chunk.count);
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
inline bool ScheduleInterpreter::deliver(const Chunk& chunk, const std::byte* result) {
  const Transfer& transfer = chunk.transfer;
  for (const Place& sink : chunk.sinks) {
    if (sink.kind == Place::Kind::output) continue;
    PeerState& link = chunk.link(sink);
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

/// Gives back what the chunk consumed, and counts it as done.
inline void ScheduleInterpreter::revoke(const Chunk& chunk) {
  for (const Place& source : chunk.sources) {
    if (!is_stream(source)) continue;
    const PeerState& link = chunk.link(source);
    link.peer->discard(chunk.stream(source).parcels.front());
    // Only what the sender waits for is acknowledged, so no ack can outlive its transfer.
    if (chunk.progress.done + link.window_in >= chunk.progress.total) continue;
    link.peer->send(chunk.transfer.header(FrameType::ack, link.remote, source.stream), {}, chunk.transfer);
    link.peer->publish();
  }
  TUTTI_ASSERT(chunk.progress.done < chunk.progress.total && chunk.transfer.unfinished > 0);
  if (++chunk.progress.done == chunk.progress.total) --chunk.transfer.unfinished;
}

inline void ScheduleInterpreter::execute(const Chunk& chunk) {
  const std::byte* result = nullptr;
  if (chunk.count > 0) {
    result = is_reduction(chunk.step.action) ? reduce(chunk) : copy(chunk);
    if (chunk.strided != nullptr) chunk.payload.output.write(chunk.strided->offset + chunk.first, chunk.count, result);
  }
  if (!deliver(chunk, result)) {
    chunk.transfer.request.is_paused = true;
    return;
  }
  revoke(chunk);
}

/// Puts the chunk in the bundle, if all that it does is copy dense memory into the output.
inline bool ScheduleInterpreter::postpone(const Chunk& chunk, std::size_t index) {
  if (chunk.step.action != Action::copy || chunk.sinks.size() != 1 || chunk.output == nullptr) return false;
  if (chunk.bytes_out() < kernels::least_copy_bytes || !bundle_.has_room()) return false;
  const Place& source = chunk.sources.front();
  const std::byte* data =
      is_stream(source) ? read(chunk, source) : chunk.payload.input.dense(source.offset + chunk.first, chunk.count);
  if (data == nullptr || data == chunk.output) return false;
  bundle_.add(index, {.source = data, .sink = chunk.output, .bytes = chunk.bytes_out()});
  return true;
}

/// Finishes the chunks in the bundle.
inline void ScheduleInterpreter::settle(Transfer& transfer) {
  if (bundle_.is_waiting()) bundle_.make();
  for (const std::size_t index : bundle_.steps()) revoke(chunk_of(transfer, index, transfer.progress[index].done));
  bundle_.clear();
}

void ScheduleInterpreter::send_eagerly(Transfer& transfer) {
  bundle_.clear();
  const auto is_first_stream = [](const Place& sink) { return is_stream(sink) && sink.stream == 0; };
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    Chunk chunk = chunk_of(transfer, index, 0);
    if (chunk.sources.size() != 1 || chunk.sources.front().kind != Place::Kind::input) continue;
    if (chunk.sinks.empty() || !std::ranges::all_of(chunk.sinks, is_first_stream)) continue;
    chunk.is_eager = true;
    Endpoint* full = nullptr;
    if (find_room(chunk, full)) execute(chunk);
  }
}

ScheduleInterpreter::Stop ScheduleInterpreter::run(Transfer& transfer, std::int64_t& budget) {
  Stop stop;
  bundle_.clear();
  TUTTI_ASSERT(transfer.is_planned && transfer.unopened == 0);
  const std::size_t steps = transfer.progress.size();
  for (std::size_t untried = steps; untried > 0 && transfer.unfinished > 0;) {
    if (budget <= 0) {
      settle(transfer);
      return {.is_out_of_budget = transfer.unfinished > 0};
    }
    --untried;
    const std::size_t index = transfer.next_step;
    transfer.next_step = index + 1 == steps ? 0 : index + 1;
    if (bundle_.has(index)) {  // No copy to a peer has come in a whole round.
      settle(transfer);
      untried = steps - 1;
    }
    const auto [done, total] = transfer.progress[index];
    if (done == total) continue;
    Chunk chunk = chunk_of(transfer, index, done);
    if (!has_input(chunk) || !find_room(chunk, stop.full)) continue;
    if (!postpone(chunk, index)) execute(chunk);
    if (transfer.request.is_paused) return {};
    if (bundle_.is_made()) settle(transfer);
    const std::size_t places = std::max(chunk.sources.size(), chunk.sinks.size());
    budget -= static_cast<std::int64_t>(chunk.bytes_out() * places) + chunk_overhead_bytes;
    stop.full = nullptr;
    untried = steps;
  }
  return stop;
}

std::byte* ScheduleInterpreter::landing_for(const PeerState& link, std::size_t stream, std::size_t bytes) noexcept {
  Transfer& transfer = *link.transfer;
  if (!transfer.is_planned || transfer.request.is_paused || transfer.unopened > 0 || transfer.error) return nullptr;
  const Place arriving{.kind = Place::Kind::stream,
                       .stream = static_cast<std::uint32_t>(stream),
                       .link = static_cast<int>(&link - transfer.links.data())};
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    const Step& step = transfer.schedule.steps()[index];
    if (step.action != Action::copy || transfer.schedule.sources(step).front() != arriving) continue;
    if (link.streams[stream].arrived >= transfer.progress[index].total) return nullptr;
    const Chunk chunk = chunk_of(transfer, index, link.streams[stream].arrived);
    if (chunk.bytes_in() != bytes || chunk.sinks.empty() || chunk.sinks[0].kind != Place::Kind::output) return nullptr;
    return chunk.payload.output.dense(chunk.sinks[0].offset + chunk.first, chunk.count);
  }
  return nullptr;
}

bool ScheduleInterpreter::needs(const Transfer& transfer, const PeerState& link) noexcept {
  if (!link.is_open || !link.peer->has_sent(link.mark)) return true;
  if (link.peer->has_kept(transfer)) return true;
  if (transfer.is_short()) return transfer.short_stage == ShortStage::unsent || link.streams.front().arrived == 0;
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
