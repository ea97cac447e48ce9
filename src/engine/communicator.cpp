#include "engine/communicator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backend/fake/fake.hpp"
#include "backend/registry.hpp"
#include "base/error_context.hpp"
#include "base/hash.hpp"
#include "engine/blame.hpp"
#include "engine/gpu_calls.hpp"
#include "engine/room.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

using Event = native::Transfer::Event;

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

Error too_many_pending(int rank, std::uint64_t pending) {
  return {errc::exhausted,
          fmt::format("rank {} has {} operations pending, which is its max_pending: await them or room() first", rank,
                      pending),
          {rank}};
}

/// Whether `calls_completed` counts a call with this key and number.
bool counts_as_step(std::uint64_t key, std::int64_t number) noexcept { return key == 0 && number != unnumbered; }

}  // namespace

Communicator::Communicator(Engine& engine, std::uint64_t context, int rank, std::vector<int> world_ranks,
                           std::string name, const BackendInfo& backend, Duration initial_timeout)
    : timeout(initial_timeout), engine_(engine), is_fake_(backend.name == fake_backend) {
  unreported_.reserve(1);  // For `remember`.
  members_.context = context;
  members_.rank = rank;
  members_.world_ranks = std::move(world_ranks);
  label_ = std::make_shared<GroupLabel>(
      GroupLabel{context, std::move(name), backend.name, is_fake_ ? std::vector<int>() : members_.world_ranks});
  if (!is_fake_) native::locate(members_, engine.network()->hosts());
  if (backend.create) sequencer_ = std::make_shared<Sequencer>(*this, backend);
}

Communicator::~Communicator() = default;

/// Why a new call cannot start, or null.
std::shared_ptr<Failure> Communicator::refusal() const noexcept {
  if (failure_ || !is_closing_) return failure_;
  return engine_.make_failure(errc::invalid_argument, "the group is closed");
}

void Communicator::start(std::span<Operation* const> operations) {
  engine_.catch_up();
  if (operations.size() > 1) sign_gpu_batch(operations);
  // A receive sends nothing, so the call after it may still go at once.
  const bool is_receive = operations.front()->call.signature.kind == CallKind::recv;
  const bool goes_at_once = operations.size() > 1 || (is_receive ? engine_.is_idle() : engine_.take_first_write());
  for (Operation* operation : operations) {
    if (is_full() && !is_closing_) [[unlikely]] {
      engine_.contain([this] { fail(too_many_pending(members_.rank, counters.pending)); });
    }
    engine_.contain([&] { admit(*operation); });
  }
  engine_.contain([&] {
    if (std::exchange(gpu_batch_, 0) != 0) engine_.gpu_order().run_deferred();
    if (goes_at_once && !is_fake_ && !is_closed_ && !engine_.has_left_world()) engine_.exchange()->flush();
  });
}

inline bool Communicator::separate_input(Operation& operation) {
  return !operation.copies_input || engine_.copier().separate_input(operation);
}

/// The operation is pending or finished before anything can throw.
inline void Communicator::admit(Operation& operation) {
  if (failure_ || is_closing_) [[unlikely]] {
    operation.leave_group();
    if (failure_) remember(failure_);
    return engine_.finish(operation, refusal());
  }
  const Duration limit = limit_for(operation.timeout);
  operation.began = engine_.time().tick();
  operation.number = count_call(operation.call.signature.kind, operation.call.key);
  adopt(operation, limit, watchdog.start_of(limit));
  try {
    if (operation.gpu) [[unlikely]] {
      return admit_to_gpu(operation);
    }
    if (is_fake_) return operation.is_waiting_for_input() ? void() : run_fake(operation);
    const bool is_paused = operation.is_waiting_for_input() || !separate_input(operation);
    const bool is_sequenced = sequencer_ && !operation.is_native;
    operation.transfer = &engine_.exchange()->start(
        {.group = &members_,
         .call = &operation.call,
         .payload = is_sequenced ? &sequencer_->enrol(operation) : &operation.call.collective,
         .listener = &operation,
         .is_paused = is_paused});
  } catch (...) {
    fail(current_error(members_.rank));
  }
}

void Communicator::adopt(Operation& operation, Duration limit, Instant start) noexcept {
  TUTTI_ASSERT(!failure_ && !is_closed_);
  pending_.push_back(operation);
  keep_time();
  engine_.add_pending(watchdog.watch(operation, limit, start));
}

void Communicator::admit_to_gpu(Operation& operation) {
  if (!gpu_calls_) gpu_calls_ = std::make_shared<GpuCalls>(*this, operation.gpu->queues.front().device);
  if (gpu_batch_ == 0) gpu_batch_ = engine_.gpu_order().next_batch();
  gpu_calls_->admit(operation, gpu_batch_);
}

/// Every peer is taken to have made the same call as this rank.
void Communicator::run_fake(Operation& operation) {
  Call& call = operation.call;
  const MatchInfo match{.envelope = {.source = std::max(call.collective.root, 0),
                                     .dtype = call.collective.dtype,
                                     .count = call.collective.count,
                                     .shape = {},
                                     .is_complete = true},
                        .sizes = call.sizes};
  if (operation.copies_input)
    operation.copy.other = std::exchange(call.collective.input, call.collective.input.clone());
  if (call.signature.counts == Counts::dynamic) operation.hooks->allocate_output(match, call.collective);
  fake::run(call.collective, members_.rank, members_.size());
  if (operation.hooks) operation.hooks->on_success(match);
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
    if (separate_input(operation)) engine_.exchange()->resume(*operation.transfer);
  } catch (...) {
    fail(current_error(members_.rank));
  }
}

void Communicator::on_copied(Operation& operation) {
  if (!failure_) return engine_.exchange()->resume(*operation.transfer);
  operation.is_in_backend = false;
  finish(operation, failure_);
}

void Communicator::on_event(Operation& operation, native::Transfer& transfer) {
  if (transfer.event == Event::sizes_known) return allocate_output(operation, transfer);
  if (transfer.error) {
    const Error error = *transfer.error;
    if (transfer.event == Event::mismatch) return watchdog.on_mismatch(operation, error);
    const Error placed(code_of(error),
                       fmt::format("{}; rank {} called at {}", error.message(), members_.rank, text_of(operation.site)),
                       error.ranks());
    if (operation.gpu && transfer.event == Event::call_failed) return fail(placed);  // Its kernel cannot end alone.
    return transfer.event == Event::group_failed ? fail(error) : finish(operation, std::make_shared<Failure>(placed));
  }
  if (operation.ticket != 0) engine_.exchange()->release(*std::exchange(operation.transfer, nullptr));
  if (operation.gpu) return gpu_calls_->on_agreed(operation);
  operation.ticket == 0 ? succeed(operation) : sequencer_->on_agreed(operation);
}

void Communicator::allocate_output(Operation& operation, native::Transfer& transfer) {
  MatchInfo match{.envelope = transfer.envelope, .sizes = operation.call.sizes};
  if (transfer.kind() != CallKind::recv) {
    for (const native::PeerState& link : transfer.links) match.sizes[link.rank] = link.count;
  }
  try {
    operation.hooks->allocate_output(match, operation.call.collective);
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
    if (operation.hooks) {
      operation.hooks->on_success(
          {.envelope = operation.transfer != nullptr ? operation.transfer->envelope : native::Envelope(), .sizes = {}});
    }
  } catch (const std::bad_alloc&) {
    throw;  // Peers may be using a group that this rank has failed to open.
  } catch (...) {
    return fail(current_error(members_.rank));
  }
  finish(operation, nullptr);
}

/// So that `close` can throw it, if nobody has been told by then.
void Communicator::remember(const std::shared_ptr<Failure>& failure) noexcept {
  if (!unreported_.empty() && unreported_.back() == failure) return;
  std::erase_if(unreported_, [](const std::shared_ptr<Failure>& old) { return old->is_reported.load(); });
  constexpr std::size_t most_remembered = 64;
  try {
    if (unreported_.size() < most_remembered || failure == failure_) unreported_.push_back(failure);
  } catch (const std::bad_alloc&) {  // There is always room for one, so `close` still has something to throw.
  }
}

void Communicator::count_failure(std::uint64_t key, std::int64_t number,
                                 const std::shared_ptr<Failure>& failure) noexcept {
  ++counters.failed_calls;
  if (counts_as_step(key, number)) first_failed_call_ = std::min(first_failed_call_, number);
  remember(failure);
}

void Communicator::finish(Operation& operation, std::shared_ptr<Failure> failure) {
  TUTTI_ASSERT(operation.is_linked() && !operation.is_in_backend && counters.pending > 0);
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
    count_failure(operation.call.key, operation.number, failure);
  }
  engine_.finish(operation, std::move(failure));
  --counters.pending;
  if (!waiting_for_room_.empty()) grant_room();
  engine_.remove_pending();
  rest();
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
  const bool is_copied = transfer != nullptr && native::is_buffered_send(*transfer) && !operation.gpu;
  if (is_copied) {
    engine_.exchange()->flush();
    if (!native::needs_peers(*transfer)) finish(operation, nullptr);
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
    if (counts_as_step(operation.call.key, operation.number)) return std::min(operation.number, first_failed_call_);
  }
  return std::min(calls_made(), first_failed_call_);
}

void Communicator::describe(const Operation& operation, CallRecord& record) const noexcept {
  record.describe(label_, operation.call.signature, operation.call.key, operation.number, operation.site);
  record.began = operation.began;
  record.peer = operation.call.collective.root;
}

}  // namespace tutti::runtime
