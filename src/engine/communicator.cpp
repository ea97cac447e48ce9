#include "engine/communicator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backend/fake/fake.hpp"
#include "backend/registry.hpp"
#include "base/hash.hpp"
#include "base/reword.hpp"
#include "engine/blame.hpp"
#include "engine/gpu_calls.hpp"
#include "engine/room.hpp"

namespace tutti::engine {
namespace {

using Event = native::Transfer::Event;

void locate(native::Membership& members, std::span<const int> hosts) {
  std::vector<int> labels;
  labels.reserve(members.world_ranks.size());
  for (const int world_rank : members.world_ranks) labels.push_back(hosts[world_rank]);
  auto topology = std::make_unique<algorithms::Topology>(labels);
  members.standings.resize(labels.size());
  members.spans_hosts = topology->hosts() > 1;
  if (!topology->is_flat()) members.topology = std::move(topology);
}

/// How NCCL runs a collective depends on what shares its launch, so the ranks must agree on that too.
void sign_gpu_batch(std::span<Operation* const> operations) noexcept {
  const auto shares = [](const Operation* operation) {
    return operation->gpu && operation->gpu->order == LaunchOrder::as_called &&
           !is_point_to_point(operation->call.signature.kind);
  };
  const std::int64_t count = std::ranges::count_if(operations, shares);
  for (Operation* operation : operations) {
    std::uint64_t& digest = operation->call.signature.digest;
    if (count > 1 && shares(operation)) digest = mix(digest, count);
  }
}

void separate_input(Operation& operation) {
  if (!operation.copies_input) return;
  FlatTensors& input = operation.call.collective.input;
  operation.engine()->dispose(std::make_shared<FlatTensors>(std::exchange(input, input.clone())));
}

}  // namespace

Communicator::Communicator(Engine& engine, std::uint64_t context, int rank, std::vector<int> world_ranks,
                           std::string name, const BackendInfo& backend, Duration initial_timeout)
    : timeout(initial_timeout), engine_(engine), is_fake_(backend.name == fake_backend) {
  members_.context = context;
  members_.rank = rank;
  members_.world_ranks = std::move(world_ranks);
  label_ = std::make_shared<GroupLabel>(
      GroupLabel{context, std::move(name), backend.name, is_fake_ ? std::vector<int>() : members_.world_ranks});
  if (!is_fake_) locate(members_, engine.network()->hosts());
  if (backend.create) sequencer_ = std::make_unique<Sequencer>(*this, backend);
}

Communicator::~Communicator() = default;

/// Why a new call cannot start, or null.
std::shared_ptr<Failure> Communicator::refusal() const {
  if (failure_ || !is_closing_) return failure_;
  return std::make_shared<Failure>(Error(errc::invalid_argument, "the group is closed"));
}

void Communicator::start(std::span<Operation* const> operations) {
  engine_.catch_up();
  bool is_alone = false;
  if (operations.size() > 1) sign_gpu_batch(operations);
  for (Operation* operation : operations) admit(*operation, is_alone);
  if (std::exchange(gpu_batch_, 0) != 0) engine_.gpu_order().run_deferred();
  // A lone call goes at once. Calls made while others are pending wait for the next turn, and share its write.
  if (!is_fake_ && !is_closed_ && (is_alone || operations.size() > 1)) engine_.exchange()->flush();
}

inline void Communicator::admit(Operation& operation, bool& is_alone) {
  if (is_full() && !is_closing_) [[unlikely]] {
    fail(Error(errc::exhausted,
               fmt::format("rank {} has {} operations pending, which is its max_pending: await them or room() first",
                           members_.rank, counters.pending),
               {members_.rank}));
  }
  if (failure_ || is_closing_) [[unlikely]] {
    operation.leave_group();
    if (failure_) remember(failure_);
    return engine_.finish(operation, refusal());
  }
  const Duration limit = limit_for(operation.timeout);
  operation.began = engine_.time().tick();
  operation.number = count_call(operation.call.signature.kind, operation.call.key);
  is_alone |= adopt(operation, limit, watchdog.start_of(limit));
  try {
    if (operation.gpu) [[unlikely]] {
      return admit_to_gpu(operation);
    }
    const bool is_held = operation.is_waiting_for_input();
    if (is_fake_) return is_held ? void() : run_fake(operation);
    if (!is_held) separate_input(operation);
    const bool is_sequenced = sequencer_ && !operation.is_native;
    operation.transfer =
        &engine_.exchange()->start({.group = &members_,
                                    .call = &operation.call,
                                    .moved = is_sequenced ? &sequencer_->enrol(operation) : &operation.call.collective,
                                    .owner = &operation,
                                    .is_held = is_held});
  } catch (...) {
    fail(current_error(members_.rank));
  }
}

bool Communicator::adopt(Operation& operation, Duration limit, Instant start) noexcept {
  pending_.push_back(operation);
  return engine_.add_pending(watchdog.watch(operation, limit, start));
}

void Communicator::admit_to_gpu(Operation& operation) {
  if (!gpu_calls_) gpu_calls_ = std::make_unique<GpuCalls>(*this, operation.gpu->queues.front().device);
  if (gpu_batch_ == 0) gpu_batch_ = engine_.gpu_order().next_batch();
  gpu_calls_->admit(operation, gpu_batch_);
}

/// Every peer is taken to have made the same call as this rank.
void Communicator::run_fake(Operation& operation) {
  Call& call = operation.call;
  const Arrival arrival{.envelope = {.source = std::max(call.collective.root, 0),
                                     .dtype = call.collective.dtype,
                                     .count = call.collective.count,
                                     .shape = {},
                                     .is_complete = true},
                        .sizes = call.sizes};
  separate_input(operation);
  if (call.signature.counts == Counts::learned) operation.sequel->make_room(arrival, call.collective);
  fake::run(call.collective, members_.rank, members_.size());
  if (operation.sequel) operation.sequel->conclude(arrival);
  finish(operation, nullptr);
}

void Communicator::on_inputs_ready(Operation& operation) {
  engine_.disturb();
  try {
    if (is_fake_) return run_fake(operation);
    if (operation.gpu) {
      engine_.defer(engine_.gpu_order());
      if (operation.gpu->order == LaunchOrder::agreed && !operation.gpu->is_under_way) return;
    }
    separate_input(operation);
    engine_.exchange()->resume(*operation.transfer);
  } catch (...) {
    fail(current_error(members_.rank));
  }
}

void Communicator::on_event(Operation& operation, native::Transfer& transfer) {
  if (transfer.event == Event::counted) return make_room(operation, transfer);
  if (transfer.error) {
    const Error error = *transfer.error;
    if (transfer.event == Event::disagreed) return watchdog.on_mismatch(operation, error);
    const Error placed(code_of(error),
                       fmt::format("{}; rank {} called at {}", error.message(), members_.rank, text_of(operation.site)),
                       error.ranks());
    if (operation.gpu && transfer.event == Event::failed) return fail(placed);  // Its kernel cannot end alone.
    return transfer.event == Event::broke ? fail(error) : finish(operation, std::make_shared<Failure>(placed));
  }
  if (operation.ticket != 0) engine_.exchange()->release(*std::exchange(operation.transfer, nullptr));
  if (operation.gpu) return gpu_calls_->on_agreed(operation);
  operation.ticket == 0 ? succeed(operation) : sequencer_->on_agreed(operation);
}

void Communicator::make_room(Operation& operation, native::Transfer& transfer) {
  Arrival arrival{.envelope = transfer.envelope, .sizes = operation.call.sizes};
  if (transfer.kind() != CallKind::recv) {
    for (const native::Link& link : transfer.links) arrival.sizes[link.rank] = link.count;
  }
  try {
    operation.sequel->make_room(arrival, operation.call.collective);
    if (operation.gpu) {
      operation.gpu->mark_streams();  // The output has only now been allocated.
      engine_.defer(engine_.gpu_order());
    }
    engine_.exchange()->resume(transfer);
  } catch (...) {
    engine_.exchange()->refuse(transfer, current_error(members_.rank));
  }
}

void Communicator::succeed(Operation& operation) {
  try {
    if (operation.sequel) {
      operation.sequel->conclude(
          {.envelope = operation.transfer != nullptr ? operation.transfer->envelope : native::Envelope(), .sizes = {}});
    }
  } catch (...) {
    return fail(current_error(members_.rank));
  }
  finish(operation, nullptr);
}

/// So that `close` can throw it, if nobody has been told by then.
void Communicator::remember(const std::shared_ptr<Failure>& failure) {
  if (!unreported_.empty() && unreported_.back() == failure) return;
  std::erase_if(unreported_, [](const std::shared_ptr<Failure>& old) { return old->is_reported.load(); });
  constexpr std::size_t most_remembered = 64;
  if (unreported_.size() < most_remembered || failure == failure_) unreported_.push_back(failure);
}

void Communicator::finish(Operation& operation, std::shared_ptr<Failure> failure) {
  if (operation.transfer != nullptr) engine_.exchange()->release(*std::exchange(operation.transfer, nullptr));
  operation.leave_group();
  watchdog.forget(operation);
  if (operation.gpu && gpu_calls_) gpu_calls_->forget(operation, failure);
  if (CallRecord* record = engine_.monitor().recorder.next()) {
    describe(operation, *record);
    record->ended = std::max(engine_.tick_of_turn(), operation.began);
    record->error = failure ? code_of(failure->error) : errc();
  }
  if (failure) [[unlikely]] {
    ++counters.failed_calls;
    if (operation.number != unnumbered) first_failed_call_ = std::min(first_failed_call_, operation.number);
    remember(failure);
  }
  engine_.finish(operation, std::move(failure));
  --counters.pending;
  if (!waiting_for_room_.empty()) grant_room();
  engine_.remove_pending();
  if (!members_.dead.empty()) tell_if_ended();
  if (is_closing_) close_if_drained();
}

void Communicator::on_failed_input(Failure& cause) {
  if (&cause != failure_.get()) cause.is_reported = true;  // It lives on in this group's failure.
  // The cause's ranks are another group's, so only its text can name them.
  fail(in_context(fmt::format("an input on rank {} came from a call that failed", members_.rank), cause.error,
                  {members_.rank}));
}

bool Communicator::abandon(Operation& operation) {
  const Error error(errc::aborted,
                    fmt::format("rank {} dropped the last handle of an unfinished {} on borrowed memory", members_.rank,
                                tutti::describe(operation.call.signature)),
                    {members_.rank});
  // A short send has been copied already, and needs only a turn to be seen as finished.
  const native::Transfer* transfer = operation.transfer;
  const bool is_copied = transfer != nullptr && transfer->kind() == CallKind::send && transfer->is_planned &&
                         transfer->unfinished == 0 && transfer->unopened == 0 && !operation.gpu;
  if (is_copied) {
    engine_.exchange()->flush();
    if (!native::Stepper::needs(*transfer, transfer->links.front())) finish(operation, nullptr);
  } else if (operation.is_unmatched_receive()) {
    const auto withdrawn = std::make_shared<Failure>(error);
    withdrawn->is_reported = true;
    finish(operation, withdrawn);
  } else {
    fail(error);
  }
  return !is_copied;
}

std::int64_t Communicator::calls_completed() const noexcept {
  for (const Operation& operation : pending_) {
    if (operation.number != unnumbered) return std::min(operation.number, first_failed_call_);
  }
  return std::min(calls_made_, first_failed_call_);
}

void Communicator::describe(const Operation& operation, CallRecord& record) const noexcept {
  record.describe(label_, operation.call.signature, operation.call.key, operation.number, operation.site);
  record.began = operation.began;
  record.peer = operation.call.collective.root;
}

}  // namespace tutti::engine
