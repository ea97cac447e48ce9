#include "native/schedule_interpreter.hpp"

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/scan.hpp"
#include "native/loans.hpp"
#include "native/planning.hpp"
#include "native/thresholds.hpp"
#include "transport/shm/adaptive_copier.hpp"

namespace tutti::native {
namespace {

using algorithms::Action;
using algorithms::Operand;
using algorithms::Step;

/// What a step costs against a budget beyond the bytes that it moves.
constexpr std::int64_t chunk_overhead_bytes = 256;

bool takes_partials(Action action) noexcept {
  return action == Action::continue_reduction || action == Action::end_reduction;
}

bool gives_partials(Action action) noexcept {
  return action == Action::begin_reduction || action == Action::continue_reduction;
}

bool is_flow(const Operand& operand) noexcept { return operand.kind == Operand::Kind::flow; }

}  // namespace

/// The part of one step that is next to run.
struct ScheduleInterpreter::Chunk {
  [[nodiscard]] PeerState& link(const Operand& operand) const noexcept { return transfer.links[operand.link]; }
  [[nodiscard]] Flow& flow(const Operand& operand) const noexcept { return link(operand).flows[operand.flow]; }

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
  [[nodiscard]] std::size_t extension_bytes() const noexcept { return is_eager ? transfer.extension.bytes : 0; }
  [[nodiscard]] bool has_one_result() const noexcept { return step.action != Action::scan; }
  [[nodiscard]] bool is_gathered_by(const Endpoint& peer) const noexcept {
    return peer.gathers(bytes_out()) && extension_bytes() == 0 && has_one_result();
  }

  /// Whether `sink` is a flow to another rank of this host.
  [[nodiscard]] bool is_local(const Operand& sink) const noexcept {
    return is_flow(sink) && !link(sink).peer->capabilities().is_remote && link(sink).rank != transfer.group().rank;
  }
  [[nodiscard]] bool is_lent_to(const Operand& sink) const noexcept { return loan && is_local(sink); }

  [[nodiscard]] std::byte* mapped(const Operand& operand) const noexcept {
    return link(operand).mapped->data() + (operand.offset + first) * size_of(payload.dtype);
  }

  Transfer& transfer;
  const Collective& payload;
  const Step& step;
  std::span<const Operand> sources;
  std::span<const Operand> sinks;
  Transfer::StepState& progress;
  std::int64_t first;
  std::int64_t count;
  bool is_eager = false;
  bool is_gathered = false;                    ///< Some channel sends the chunk from wherever it lies.
  std::byte* output = nullptr;                 ///< The chunk's place in the output, if that is dense.
  const Operand* strided = nullptr;            ///< The sink that is the output, if that is not dense.
  std::optional<transport::shm::Loan> loan{};  ///< Where peers can read the result, once the chunk has run.
};

ScheduleInterpreter::ScheduleInterpreter(transport::Network& network, std::size_t chunk_bytes)
    : network_(network), packed_(chunk_bytes), multiplied_(chunk_bytes), unpacked_(chunk_bytes) {}

inline ScheduleInterpreter::Chunk ScheduleInterpreter::chunk_of(Transfer& transfer, std::size_t index,
                                                                std::int64_t number) noexcept {
  const Step& step = transfer.schedule.steps()[index];
  const std::int64_t first = number * transfer.chunk_count;
  return {.transfer = transfer,
          .payload = *transfer.request.payload,
          .step = step,
          .sources = transfer.schedule.sources(step),
          .sinks = transfer.schedule.sinks(step),
          .progress = transfer.progress[index],
          .first = first,
          .count = std::min(step.count - first, transfer.chunk_count)};
}

inline bool ScheduleInterpreter::has_input(const Chunk& chunk) noexcept {
  if (chunk.step.depends_on != Step::no_step) {
    const Transfer::StepState& leader = chunk.transfer.progress[chunk.step.depends_on];
    const bool is_last = chunk.progress.done + 1 == chunk.progress.total;
    if (leader.done < leader.total && (is_last || leader.done <= chunk.progress.done)) return false;
  }
  return std::ranges::none_of(
      chunk.sources, [&](const Operand& source) { return is_flow(source) && chunk.flow(source).frames.empty(); });
}

/// Sets the chunk's loan, if its result is in the input already or is to be in the output, and that is shared memory.
inline void ScheduleInterpreter::find_loan(Chunk& chunk) const {
  const Collective& payload = chunk.payload;
  if (!chunk.transfer.may_lend || chunk.step.count * size_of(payload.dtype) < min_lent_bytes || !chunk.has_one_result())
    return;
  if (std::ranges::none_of(chunk.sinks, [&](const Operand& sink) { return chunk.is_local(sink); })) return;
  const std::byte* result = nullptr;
  const Operand& source = chunk.sources.front();
  if (!is_reduction(chunk.step.action) && source.kind == Operand::Kind::input && !payload.reduction.factor()) {
    result = payload.input.dense(source.offset + chunk.first, chunk.count);
  } else if (chunk.sinks.front().kind == Operand::Kind::output) {
    result = payload.output.dense(chunk.sinks.front().offset + chunk.first, chunk.count);
  }
  if (result != nullptr) chunk.loan = loans::find(chunk.transfer, network_.arena(), {result, chunk.bytes_out()});
}

/// A reduction into a strided output is made in `unpacked_` first.
inline void ScheduleInterpreter::add_output_sink(Chunk& chunk, const Operand& sink) {
  chunk.output = chunk.payload.output.dense(sink.offset + chunk.first, chunk.count);
  if (chunk.output != nullptr) return sinks_.push_back(chunk.output);
  chunk.strided = &sink;
  if (is_reduction(chunk.step.action)) sinks_.push_back(unpacked_.data());
}

/// Points `sinks_` at where the chunk is to be written. Returns false if some sink cannot take it yet.
inline bool ScheduleInterpreter::reserve_sinks(Chunk& chunk, Endpoint*& full) {
  const std::size_t bytes = chunk.extension_bytes() + chunk.bytes_out();
  sinks_.clear();
  adaptive_sinks_.clear();
  for (const Operand& sink : chunk.sinks) {
    if (sink.kind == Operand::Kind::output) {
      add_output_sink(chunk, sink);
    } else if (sink.kind == Operand::Kind::mapped) {
      sinks_.push_back(chunk.mapped(sink));
    } else {
      const PeerState& link = chunk.link(sink);
      const bool is_lent = chunk.is_lent_to(sink);
      const int window = is_lent ? std::max(loans::window_chunks, link.window_out) : link.window_out;
      if (chunk.progress.done >= chunk.flow(sink).acknowledged + window) return false;
      if (chunk.is_eager && !link.peer->has_credit(bytes)) return false;
      std::byte* payload = link.peer->reserve(is_lent ? sizeof *chunk.loan : bytes);
      if (payload == nullptr) {
        full = link.peer;
        return false;
      }
      payload = std::copy_n(chunk.transfer.extension.data.begin(), chunk.extension_bytes(), payload);
      if (is_lent) {
        std::memcpy(payload, &*chunk.loan, sizeof *chunk.loan);
      } else if (chunk.is_gathered_by(*link.peer)) {
        chunk.is_gathered = true;
      } else if (auto* copier = is_reduction(chunk.step.action) ? nullptr : link.peer->adaptive_copier(bytes)) {
        adaptive_sinks_.emplace_back(copier, payload);
      } else {
        sinks_.push_back(payload);
      }
    }
  }
  return true;
}

inline const std::byte* ScheduleInterpreter::read(const Chunk& chunk, const Operand& source) {
  if (source.kind == Operand::Kind::mapped) return chunk.mapped(source);
  if (is_flow(source)) {
    Flow& flow = chunk.flow(source);
    if (loans::is_loan(flow.frames.front())) return loans::borrow(chunk.link(source), flow, chunk.bytes_in(), network_);
    return chunk.link(source).checked_data(flow.frames.front(), chunk.bytes_in());
  }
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

/// Copies the chunk to `sinks_`, and returns its data, for sinks that are strided or gathered.
inline const std::byte* ScheduleInterpreter::copy(const Chunk& chunk) {
  const std::byte* data = read(chunk, chunk.sources.front());
  const std::size_t bytes = chunk.bytes_out();
  for (const auto& [copier, sink] : adaptive_sinks_) copier->write(data, sink, bytes);
  for (std::byte* sink : sinks_) {
    if (sink == data) continue;
    if (batch_.is_waiting() && bytes >= kernels::least_copy_bytes) {
      batch_.make_with({.source = data, .sink = sink, .bytes = bytes});
    } else {
      kernels::copy(data, sink, bytes);
    }
  }
  return data;
}

/// If the result of two sources goes back to the sender of one, writes it over that one, whose lines are then at hand.
inline void ScheduleInterpreter::reuse_source_buffer(const Chunk& chunk) noexcept {
  const Operand& sink = chunk.sinks.back();
  if (chunk.sources.size() != 2 || !chunk.is_local(sink) || chunk.loan || chunk.bytes_in() != chunk.bytes_out()) return;
  for (const Operand& source : chunk.sources) {
    if (!is_flow(source) || source.link != sink.link) continue;
    RecvFrame& frame = chunk.flow(source).frames.front();
    if (frame.payload.size() == chunk.bytes_out()) sinks_.back() = chunk.link(sink).peer->reserve_over(frame);
    return;
  }
}

/// Reduces the chunk into `sinks_`, and returns the result, for sinks that are strided or gathered.
inline const std::byte* ScheduleInterpreter::reduce(const Chunk& chunk) {
  sources_.resize(chunk.sources.size());
  for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i] = read(chunk, chunk.sources[i]);
  const ReduceOp op = chunk.payload.reduction.op();
  if (op != ReduceOp::custom && chunk.has_one_result()) reuse_source_buffer(chunk);
  const std::byte* result = chunk.strided != nullptr ? unpacked_.data() : chunk.output;
  if (result == nullptr && chunk.is_gathered) result = sinks_.emplace_back(unpacked_.data());
  if (chunk.step.action == Action::scan) {
    kernels::scan(chunk.payload.reduction, chunk.dtype_in(), chunk.dtype_out(),
                  chunk.payload.kind == CallKind::exclusive_scan, sources_, sinks_, chunk.count);
  } else if (op == ReduceOp::custom) {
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

/// Sends what the chunk produced.
inline void ScheduleInterpreter::deliver(const Chunk& chunk, const std::byte* result) {
  Transfer& transfer = chunk.transfer;
  for (const Operand& sink : chunk.sinks) {
    if (!is_flow(sink)) continue;
    PeerState& link = chunk.link(sink);
    Header header = chunk.is_eager ? transfer.announcement(link, FrameType::eager)
                                   : transfer.header(FrameType::data, link.remote, sink.flow);
    Flow& flow = chunk.flow(sink);
    if (chunk.is_lent_to(sink) || chunk.progress.done + link.window_out < chunk.progress.total) ++flow.acks_due;
    if (chunk.is_lent_to(sink)) {
      if (std::exchange(flow.repaid_at, flow.acks_due) <= flow.acknowledged) ++transfer.unfinished;
      header.extension_bytes = sizeof *chunk.loan;
      link.peer->commit(header, sizeof *chunk.loan);
      link.peer->publish();
    } else if (chunk.is_gathered_by(*link.peer)) {
      link.peer->commit_from(header, {result, chunk.bytes_out()});
    } else {
      link.peer->commit(header, chunk.extension_bytes() + chunk.bytes_out());
    }
    link.is_announced |= chunk.is_eager;
    link.send_position = link.peer->send_position();
  }
}

/// Whether every peer's memory that the chunk has read or written was still in the call by then. If not, a control
/// message with the cause is on its way, and the transfer is paused for good.
inline bool ScheduleInterpreter::has_used_live_memory(const Chunk& chunk) noexcept {
  const auto is_live = [&](const Operand& operand, bool is_source) {
    if (operand.kind == Operand::Kind::mapped) return chunk.link(operand).mapped->is_alive();
    if (!is_source || !is_flow(operand) || !loans::is_loan(chunk.flow(operand).frames.front())) return true;
    return chunk.count > 0 && loans::has_held(chunk.flow(operand));
  };
  for (const bool is_source : {true, false}) {
    for (const Operand& operand : is_source ? chunk.sources : chunk.sinks) {
      if (is_live(operand, is_source)) continue;
      chunk.link(operand).is_recalled = chunk.transfer.request.is_paused = true;
      return false;
    }
  }
  return true;
}

/// Gives back what the chunk consumed, and counts it as done.
inline void ScheduleInterpreter::finish_chunk(const Chunk& chunk) {
  for (const Operand& source : chunk.sources) {
    if (!is_flow(source)) continue;
    const PeerState& link = chunk.link(source);
    const bool was_lent = loans::is_loan(chunk.flow(source).frames.front());
    link.peer->release(chunk.flow(source).frames.front());
    // Only what the sender waits for is acknowledged, so no ack can outlive its transfer.
    if (!was_lent && chunk.progress.done + link.window_in >= chunk.progress.total) continue;
    link.peer->send(chunk.transfer.header(FrameType::ack, link.remote, source.flow), {}, chunk.transfer);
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
  if (!has_used_live_memory(chunk)) return;
  deliver(chunk, result);
  finish_chunk(chunk);
}

/// Puts the chunk in `batch_` and returns true, if all that it does is copy dense memory into the output.
inline bool ScheduleInterpreter::defer_copy(const Chunk& chunk, std::size_t index) {
  if (chunk.step.action != Action::copy || chunk.sinks.size() != 1 || chunk.output == nullptr) return false;
  if (chunk.bytes_out() < kernels::least_copy_bytes || !batch_.has_room()) return false;
  const Operand& source = chunk.sources.front();
  const std::byte* data =
      is_flow(source) ? read(chunk, source) : chunk.payload.input.dense(source.offset + chunk.first, chunk.count);
  if (data == nullptr || data == chunk.output) return false;
  batch_.add(index, {.source = data, .sink = chunk.output, .bytes = chunk.bytes_out()});
  return true;
}

/// Finishes the chunks in the batch.
inline void ScheduleInterpreter::flush_copies(Transfer& transfer) {
  if (batch_.is_waiting()) batch_.make();
  for (const std::size_t index : batch_.steps()) {
    const Chunk chunk = chunk_of(transfer, index, transfer.progress[index].done);
    if (has_used_live_memory(chunk)) finish_chunk(chunk);
  }
  batch_.clear();
}

/// Whether the chunk, which is its step's first, may go in announcements.
inline bool ScheduleInterpreter::may_go_eagerly(const Chunk& chunk) noexcept {
  const auto is_first_flow = [](const Operand& sink) { return is_flow(sink) && sink.flow == 0; };
  return chunk.sources.size() == 1 && chunk.sources.front().kind == Operand::Kind::input && !chunk.sinks.empty() &&
         std::ranges::all_of(chunk.sinks, is_first_flow);
}

void ScheduleInterpreter::count_as_sent(Transfer& transfer) {
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    if (const Chunk chunk = chunk_of(transfer, index, 0); may_go_eagerly(chunk)) finish_chunk(chunk);
  }
}

void ScheduleInterpreter::send_eagerly(Transfer& transfer) {
  batch_.clear();
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    Chunk chunk = chunk_of(transfer, index, 0);
    if (!may_go_eagerly(chunk)) continue;
    find_loan(chunk);
    if (chunk.loan) continue;
    chunk.is_eager = true;
    Endpoint* full = nullptr;
    if (reserve_sinks(chunk, full)) execute(chunk);
  }
}

ScheduleInterpreter::Stop ScheduleInterpreter::run(Transfer& transfer, std::int64_t& budget) {
  Stop stop;
  batch_.clear();
  TUTTI_ASSERT(transfer.is_planned && transfer.unopened == 0);
  const std::size_t steps = transfer.progress.size();
  for (std::size_t untried = steps; untried > 0 && transfer.unfinished > 0;) {
    if (budget <= 0) {
      flush_copies(transfer);
      return {.is_out_of_budget = transfer.unfinished > 0};
    }
    --untried;
    const std::size_t index = transfer.next_step;
    transfer.next_step = index + 1 == steps ? 0 : index + 1;
    if (batch_.has(index)) {  // No copy to a peer has come in a whole round.
      flush_copies(transfer);
      untried = steps - 1;
    }
    const auto [done, total] = transfer.progress[index];
    if (done == total) continue;
    Chunk chunk = chunk_of(transfer, index, done);
    if (!has_input(chunk)) continue;
    find_loan(chunk);
    if (!reserve_sinks(chunk, stop.full)) continue;
    if (!defer_copy(chunk, index)) execute(chunk);
    if (batch_.is_made()) flush_copies(transfer);
    if (transfer.request.is_paused) return {};
    const std::size_t operands = std::max(chunk.sources.size(), chunk.sinks.size());
    budget -= static_cast<std::int64_t>(chunk.bytes_out() * operands) + chunk_overhead_bytes;
    stop.full = nullptr;
    untried = steps;
  }
  return stop;
}

std::byte* ScheduleInterpreter::destination_of(const PeerState& link, std::size_t flow, std::size_t bytes) noexcept {
  Transfer& transfer = *link.transfer;
  if (!transfer.is_planned || transfer.request.is_paused || transfer.unopened > 0 || transfer.error) return nullptr;
  const Operand arriving{.kind = Operand::Kind::flow,
                         .flow = static_cast<std::uint32_t>(flow),
                         .link = static_cast<int>(&link - transfer.links.data())};
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    const Step& step = transfer.schedule.steps()[index];
    if (step.action != Action::copy || transfer.schedule.sources(step).front() != arriving) continue;
    if (link.flows[flow].arrived >= transfer.progress[index].total) return nullptr;
    const Chunk chunk = chunk_of(transfer, index, link.flows[flow].arrived);
    if (chunk.bytes_in() != bytes || chunk.sinks.empty() || chunk.sinks[0].kind != Operand::Kind::output)
      return nullptr;
    return chunk.payload.output.dense(chunk.sinks[0].offset + chunk.first, chunk.count);
  }
  return nullptr;
}

bool ScheduleInterpreter::needs(const Transfer& transfer, const PeerState& link) noexcept {
  if (!link.is_open || !link.peer->has_sent(link.send_position)) return true;
  if (link.is_recalled || link.peer->has_backlog(transfer)) return true;
  if (std::ranges::any_of(link.flows, [](const Flow& flow) { return flow.acknowledged < flow.repaid_at; })) return true;
  if (!transfer.is_planned) return false;
  const auto is_on_link = [&](const Operand& operand) {
    return is_flow(operand) && &transfer.links[operand.link] == &link;
  };
  for (std::size_t index = 0; index < transfer.progress.size(); ++index) {
    const auto [done, total] = transfer.progress[index];
    if (done == total) continue;
    const Step& step = transfer.schedule.steps()[index];
    if (std::ranges::any_of(transfer.schedule.sinks(step), is_on_link)) return true;
    for (const Operand& source : transfer.schedule.sources(step)) {
      if (is_on_link(source) && link.flows[source.flow].arrived < total) return true;
    }
  }
  return false;
}

}  // namespace tutti::native
