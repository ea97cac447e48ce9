#include "runner/gpu/gpu_runner.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace tutti::runtime {
namespace {

/// What the transfer moves for a call whose data NCCL does: nothing but headers.
const Collective& header_only(CallKind kind) noexcept {
  static const Collective barrier{};
  static const Collective send{.kind = CallKind::send};
  static const Collective recv{.kind = CallKind::recv};
  if (!is_point_to_point(kind)) return barrier;
  return kind == CallKind::send ? send : recv;
}

/// Whether `operation` is a send or a receive on the communicator of its group's collectives.
bool is_transfer_among_collectives(const Operation& operation) noexcept {
  return is_point_to_point(operation.call.signature.kind) && gpu_call_of(operation).streams.kind == GpuStreams::shared;
}

}  // namespace

GpuRunner::GpuRunner(GroupSink& group, const RunnerServices& services, int device, StreamChoice streams)
    : TransferRunner(group, services),
      connection_(group, services, device, streams, [this] { reconsider(); }),
      confirmer_(group, services.protocol, std::bind_front(&GpuRunner::on_confirmed, this)),
      agreed_launch_(group, services, connection_, confirmer_, sequencer_),
      sequencer_(group, services, InternalTag::gpu_sequence, agreed_launch_) {
  if (connection_.orders_transfers_apart()) transfer_order_.emplace(group.scheduler);
}

void GpuRunner::sign_batch(std::span<Operation* const> operations) noexcept {
  const auto is_collective = [](const Operation* operation) {
    return operation->runner_kind == RunnerKind::gpu && !is_point_to_point(operation->call.signature.kind);
  };
  const std::int64_t count = std::ranges::count_if(operations, is_collective);
  std::int64_t later = count;
  for (Operation* operation : operations) {
    if (operation->runner_kind != RunnerKind::gpu) continue;
    GpuCall& call = gpu_call_of(*operation);
    std::uint64_t& digest = operation->call.signature.digest;
    if (is_collective(operation)) {
      --later;
      if (count > 1 && call.order == LaunchOrder::as_called) digest = mix(digest, count);
    }
    call.collectives_later_in_batch = later;
  }
}

/// On one communicator, a message that is ahead of a collective on only one of its ranks would hang, or be taken for a
/// part of that collective. So a send and its receive must agree on how many are ahead.
void GpuRunner::sign_place(Operation& operation) {
  GpuCall& call = gpu_call_of(operation);
  if (!is_point_to_point(operation.call.signature.kind)) {
    call.place = collectives_++;
  } else if (is_transfer_among_collectives(operation)) {
    call.place = collectives_ + call.collectives_later_in_batch;
    operation.call.signature.digest = mix(operation.call.signature.digest, call.place);
    unmatched_places_.insert(call.place);
  }
}

/// A small send ends without its receive, and a peer's collective that is made of sends could succeed with its data.
/// So that collective waits here until the transfers ahead of it are known to be ahead of it there too.
bool GpuRunner::is_held(const Operation& operation) const noexcept {
  const CallKind kind = operation.call.signature.kind;
  const bool is_made_of_sends = kind == CallKind::all_to_all || kind == CallKind::gather || kind == CallKind::scatter;
  return is_made_of_sends && !unmatched_places_.empty() && *unmatched_places_.begin() <= gpu_call_of(operation).place;
}

GpuOrder& GpuRunner::order_of(const Operation& operation) noexcept {
  return transfer_order_ && is_point_to_point(operation.call.signature.kind) ? *transfer_order_ : services_.gpu_order;
}

void GpuRunner::reconsider() noexcept {
  services_.gpu_order.reconsider();
  if (transfer_order_) transfer_order_->reconsider();
}

void GpuRunner::end_batch() {
  if (std::exchange(batch_, 0) == 0) return;
  services_.gpu_order.run_deferred();
  if (transfer_order_) transfer_order_->run_deferred();
}

void GpuRunner::start(Operation& operation) {
  if (batch_ == 0) batch_ = services_.gpu_order.next_batch();
  GpuCall& call = gpu_call_of(operation);
  call.operation = &operation;
  call.launcher = this;
  call.batch = batch_;
  call.mark_streams();
  sign_place(operation);
  order_of(operation).add(call);
  const bool is_agreed = call.order == LaunchOrder::agreed;
  // Paused at first, a send never goes ahead of its receive, and so hears if that differs.
  start_transfer(
      operation,
      is_agreed ? sequencer_.enqueue(operation, /*is_ready=*/false) : header_only(operation.call.signature.kind),
      /*is_paused=*/true);
  if (!is_agreed) TransferRunner::on_inputs_ready(operation);
  if (operation.call.collective.kind == CallKind::recv) confirmer_.expect(operation);
}

void GpuRunner::on_inputs_ready(Operation& operation) {
  order_of(operation).reconsider();
  const GpuCall& call = gpu_call_of(operation);
  if (call.order != LaunchOrder::agreed || call.is_agreeing) TransferRunner::on_inputs_ready(operation);
}

void GpuRunner::begin_agreement(Operation& operation) { TransferRunner::on_inputs_ready(operation); }

void GpuRunner::on_output_allocated(Operation& operation) {
  gpu_call_of(operation).mark_streams();
  order_of(operation).reconsider();
}

void GpuRunner::on_matched(Operation& operation) {
  const GpuCall& call = gpu_call_of(operation);
  if (is_transfer_among_collectives(operation)) {
    unmatched_places_.erase(unmatched_places_.find(call.place));
    services_.gpu_order.reconsider();
  }
  if (call.order != LaunchOrder::agreed) return succeed_if_complete(operation);
  release_transfer(operation);
  sequencer_.on_matched(operation);
}

bool GpuRunner::can_launch(const Operation& operation) const noexcept {
  return connection_.is_connected() && !group_.members.is_broken && !operation.is_waiting_for_input() &&
         operation.transfer->is_sized;
}

/// Collectives go first, since NCCL matches sends by their order alone, and some collectives are made of sends too.
void GpuRunner::launch(std::vector<Operation*> batch) {
  const auto is_transfer = [](const Operation* operation) { return is_point_to_point(operation->call.signature.kind); };
  const bool are_apart = gpu_call_of(*batch.front()).streams.kind == GpuStreams::own;
  std::vector<Operation*> transfers;
  std::ranges::copy_if(batch, std::back_inserter(transfers), is_transfer);
  std::erase_if(batch, is_transfer);
  if (!are_apart) batch.insert(batch.end(), transfers.begin(), transfers.end());
  if (!batch.empty()) submit(batch);
  if (are_apart && !transfers.empty()) submit(transfers);
}

void GpuRunner::submit(const std::vector<Operation*>& batch) {
  std::vector<GpuLaunch::Call> calls;
  calls.reserve(batch.size());
  for (Operation* operation : batch) {
    calls.push_back({.collective = &operation->call.collective, .operands = &gpu_call_of(*operation).operands});
  }
  ++group_.counters.launches;
  if (batch.size() > 1) group_.counters.fused_calls += batch.size();
  connection_.submit(batch, std::move(calls), std::bind_front(&GpuRunner::on_launch_done, this, batch));
  for (Operation* operation : batch) operation->is_memory_in_use = true;
}

void GpuRunner::on_launch_done(const std::vector<Operation*>& batch, const std::optional<Error>& error) try {
  std::vector<Operation*> collectives;
  // Each call stays marked until it is reached, or another's failure could finish it first.
  for (Operation* operation : batch) {
    operation->is_memory_in_use = false;
    gpu_call_of(*operation).is_done = !error;
    const Collective& call = operation->call.collective;
    if (group_.failure()) {
      group_.finish(*operation, group_.failure());
    } else if (!is_point_to_point(call.kind)) {
      collectives.push_back(operation);
    } else if (call.kind == CallKind::recv) {
      succeed_if_complete(*operation);
    } else if (!error) {
      confirmer_.on_sent(*operation);
    }
  }
  if (error) return group_.on_backend_error(*error);
  if (!group_.failure()) confirmer_.on_collectives_ended(collectives);
} catch (...) {
  for (Operation* operation : batch) operation->is_memory_in_use = false;  // So that leaving the world finishes them.
  throw;
}

void GpuRunner::on_confirmed(Operation& operation) {
  if (group_.failure()) return;
  GpuCall& call = gpu_call_of(operation);
  if (call.order == LaunchOrder::agreed) return group_.succeed(operation);  // It was matched before its launch.
  call.is_confirmed = true;
  succeed_if_complete(operation);
}

void GpuRunner::succeed_if_complete(Operation& operation) {
  const GpuCall& call = gpu_call_of(operation);
  const bool is_matched = operation.transfer->event == native::Transfer::Event::succeeded;
  if (is_matched && call.is_done && call.is_confirmed) group_.succeed(operation);
}

detail::Handle GpuRunner::order_on_stream(Operation& operation, Stream stream) {
  GpuCall& call = gpu_call_of(operation);
  operation.detach();
  call.waiters.reserve(call.waiters.size() + 1);
  auto* task = new Task(operation.engine());
  call.waiters.push_back({.stream = stream, .task = task});
  group_.scheduler.contain([&] { connection_.serve_waiters(call); });
  return detail::Handle(task);
}

void GpuRunner::on_finish(Operation& operation, const std::shared_ptr<Failure>& failure) {
  release_transfer(operation);
  GpuCall& call = gpu_call_of(operation);
  order_of(operation).remove(call);
  for (const GpuCall::StreamWaiter& waiter : std::exchange(call.waiters, {})) {
    group_.scheduler.finish(*waiter.task, failure);
  }
}

std::optional<StallCause> GpuRunner::stall_cause() const {
  const std::vector<int> ranks = connection_.unconnected();
  if (ranks.empty()) return std::nullopt;
  return StallCause{
      ranks, "NCCL connects when every rank has made a call on GPU tensors, and " + name_ranks(ranks) + " made none"};
}

/// A rank that closes has seen its own kernels end, so those that are under way here will too.
bool GpuRunner::needs(MemberState state) const noexcept {
  const bool has_failed = is_lost(state) || state == MemberState::ended;
  return (has_failed && (connection_.has_launch_under_way() || group_.has_pending_backend_error())) ||
         sequencer_.needs_every_rank();
}

void GpuRunner::stop(const Error& /*why*/) {
  confirmer_.cancel_all();
  sequencer_.stop();
  connection_.abort();
}

bool GpuRunner::release() {
  if (transfer_order_) transfer_order_->unlink();
  confirmer_.cancel_all();
  sequencer_.stop();
  return connection_.release();
}

}  // namespace tutti::runtime
