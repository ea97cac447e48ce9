#include "runner/sequencer.hpp"

#include <algorithm>
#include <set>

namespace tutti::runtime {
namespace {

constexpr std::size_t max_fused_calls = 1024;

std::int64_t bytes_of(const Collective& call) noexcept {
  return call.count * static_cast<std::int64_t>(size_of(call.dtype));
}

/// Reductions can be laid end to end. Broadcasts are left out, as the root's may be partly read-only. So are
/// calls on a device that an outside backend has claimed, since it could not pack them.
bool is_fusable(const Collective& call) noexcept {
  const ReduceOp op = call.reduction.op();
  return (call.kind == CallKind::all_reduce || call.kind == CallKind::reduce) && op != ReduceOp::premul_sum &&
         op != ReduceOp::custom && call.device.type == DeviceType::cpu;
}

bool are_alike(const Collective& a, const Collective& b) noexcept {
  return a.kind == b.kind && a.dtype == b.dtype && a.reduction.op() == b.reduction.op() && a.root == b.root;
}

std::int64_t longest_share_of(const Collective& call) noexcept {
  return call.input_counts.empty() ? call.count : std::ranges::max(call.input_counts);
}

}  // namespace

const Collective& Sequencer::enqueue(Operation& operation, bool is_ready) {
  const bool claims = is_ready && entries_.empty();
  const CallId id = operation.sequencer_id = ++last_id_;
  Entry& entry = entries_[id];
  if (claims) claimed_key_ = operation.call.key;
  entry.operation = &operation;
  entry.proposal = {.id_at_leader = group_.members.rank == 0 ? id : 0,
                    .position = position_,
                    .claimed_position = ~(claimed_key_ ? position_ : 0),
                    .key = claimed_key_.value_or(0),
                    .not_key = ~claimed_key_.value_or(0),
                    .is_unclaimed = claims ? 0U : 1U,
                    .longest_share = static_cast<std::uint64_t>(longest_share_of(operation.call.collective))};
  const FlatTensors words(Tensor::borrow(&entry.proposal, {sizeof(Proposal) / sizeof(std::uint64_t)}, DType::u64));
  entry.agreement = {.kind = CallKind::all_reduce,
                     .dtype = DType::u64,
                     .reduction = ReduceOp::max,
                     .count = words.count(),
                     .input = words,
                     .output = words,
                     .is_in_place = true};
  return entry.agreement;
}

void Sequencer::on_matched(Operation& operation) {
  const Entry& entry = entries_.at(operation.sequencer_id);
  const Proposal& agreed = entry.proposal;
  Collective& call = operation.call.collective;
  if (call.kind == CallKind::all_to_all) call.longest_share = static_cast<std::int64_t>(agreed.longest_share);
  matched_.emplace(agreed.id_at_leader, &entry);
  if (agreed.is_unclaimed == 0 && agreed.is_claim_unanimous()) {
    decide({&agreed.id_at_leader, 1});
  } else if (group_.members.rank == 0) {
    oldest_first_.push_back(agreed.id_at_leader);
  }
  group_.scheduler.defer(*this);
}

/// Whether the call has matched here, and this rank knows of every launch that has been won by a claim before it. No
/// claim can come after it, since every rank now has a call.
bool Sequencer::is_due(CallId id_at_leader) const {
  const auto found = matched_.find(id_at_leader);
  if (found == matched_.end()) return false;
  const Proposal& agreed = found->second->proposal;
  return position_ >= agreed.position + (agreed.is_claim_unanimous() ? 1 : 0);
}

void Sequencer::decide(std::span<const CallId> ids_at_leader) {
  for (const CallId id : ids_at_leader) next_.push_back(matched_.extract(id).mapped()->operation);
  claimed_key_.reset();
  ++position_;
}

void Sequencer::run_deferred() {
  if (is_stopped_ || !launched_.empty() || group_.has_pending_backend_error()) return;
  if (next_.empty() && !matched_.empty()) group_.members.rank == 0 ? choose_next() : follow_leader();
  if (!next_.empty()) launch();
}

void Sequencer::choose_next() {
  if (!is_due(oldest_first_.front())) return;
  const auto call_of = [this](CallId id) -> const Collective& { return matched_.at(id)->operation->call.collective; };
  std::vector<CallId> ids{oldest_first_.front()};
  oldest_first_.pop_front();
  const Collective& first = call_of(ids.front());
  std::int64_t bytes_left = fusion_bytes_ - bytes_of(first);
  if (is_fusable(first) && bytes_left > 0) {
    const auto window =
        oldest_first_.begin() + static_cast<std::ptrdiff_t>(std::min(oldest_first_.size(), max_fused_calls - 1));
    auto kept = oldest_first_.begin();
    for (auto id = kept; id != window; ++id) {
      const Collective& call = call_of(*id);
      if (are_alike(first, call) && bytes_of(call) <= bytes_left) {
        bytes_left -= bytes_of(call);
        ids.push_back(*id);
      } else {
        *kept++ = *id;
      }
    }
    oldest_first_.erase(kept, window);
  }
  const Tensor message = Tensor::copy_of(ids);
  for (int rank = 1; rank < group_.members.size(); ++rank) calls_.send(message, rank);
  decide(ids);
}

void Sequencer::follow_leader() {
  if (!chosen_.empty()) {
    if (std::ranges::all_of(chosen_, [this](CallId id) { return is_due(id); })) decide(std::exchange(chosen_, {}));
    return;
  }
  if (std::exchange(is_listening_, true)) return;
  const Tensor ids = Tensor::empty({max_fused_calls}, DType::u64);
  calls_.receive(ids, 0, [this, ids](const Call&, std::int64_t count) {
    is_listening_ = false;
    chosen_ = ids.narrow(0, 0, count).to_vector<CallId>();
    if (std::set(chosen_.begin(), chosen_.end()).size() != chosen_.size())
      return group_.fail(Error(errc::mismatch, "rank 0 chose one call twice", {0}));
    group_.scheduler.defer(*this);
  });
}

/// No call is marked as in use until nothing can throw, since only the backend could then finish it.
void Sequencer::launch() {
  fused_ = next_.front()->call.collective;
  for (const Operation* operation : std::span(next_).subspan(1)) {
    const Collective& call = operation->call.collective;
    fused_.count += call.count;
    fused_.input.append(call.input);
    fused_.output.append(call.output);
    fused_.is_in_place &= call.is_in_place;
  }
  std::swap(launched_, next_);
  for (Operation* operation : launched_) operation->is_memory_in_use = true;
  ++group_.counters.launches;
  if (launched_.size() > 1) group_.counters.fused_calls += launched_.size();
  try {
    target_.launch(fused_, launched_);
  } catch (...) {
    on_launch_done(caught_error());
  }
}

Backend::Done Sequencer::done_from_any_thread() {
  return [this, queue = group_.scheduler.queue()](std::optional<Error> error) {
    // The backend, which owns this function, may be destroyed as soon as the outcome is posted.
    std::shared_ptr<PostQueue>(queue)->post([this, outcome = std::move(error)] { on_launch_done(outcome); });
  };
}

void Sequencer::on_launch_done(const std::optional<Error>& error) {
  fused_ = {};
  std::vector<Operation*> finished = std::exchange(launched_, {});
  for (Operation* operation : finished) operation->is_memory_in_use = false;
  if (is_stopped_) {
    for (Operation* operation : finished) group_.finish(*operation, group_.failure());
    return;
  }
  if (error) return group_.on_backend_error(*error);
  for (const Operation* operation : finished) entries_.erase(operation->sequencer_id);
  group_.scheduler.defer(*this);
  if (target_.confirm(finished)) return;
  ++unconfirmed_;
  calls_.barrier([this, confirmed = std::move(finished)](const Call&, std::int64_t) {
    --unconfirmed_;
    for (Operation* operation : confirmed) {
      if (!group_.failure()) group_.succeed(*operation);
    }
  });
}

void Sequencer::stop() {
  unlink();
  calls_.cancel_all();
  if (launched_.empty()) fused_ = {};
  if (!std::exchange(is_stopped_, true) && !launched_.empty()) target_.abort_launch();
}

}  // namespace tutti::runtime
