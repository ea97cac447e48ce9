#include "runner/sequencer.hpp"

#include <algorithm>

namespace tutti::runtime {
namespace {

constexpr std::size_t max_fused_calls = 1024;

std::int64_t bytes_of(const Collective& call) noexcept {
  return call.count * static_cast<std::int64_t>(size_of(call.dtype));
}

/// Reductions can be laid end to end. Broadcasts are left out, as the root's may be partly read-only.
bool is_fusable(const Collective& call) noexcept {
  const ReduceOp op = call.reduction.op();
  return (call.kind == CallKind::all_reduce || call.kind == CallKind::reduce) && op != ReduceOp::premul_sum &&
         op != ReduceOp::custom;
}

bool are_alike(const Collective& a, const Collective& b) noexcept {
  return a.kind == b.kind && a.dtype == b.dtype && a.reduction.op() == b.reduction.op() && a.root == b.root;
}

}  // namespace

const Collective& Sequencer::enqueue(Operation& operation) {
  const CallId id = operation.sequencer_id = ++last_id_;
  Entry& entry = entries_[id];
  entry.operation = &operation;
  const bool is_leader = group_.members.rank == 0;
  entry.ids.assign(is_leader ? group_.members.size() : 1, id);
  entry.gather = {.kind = CallKind::gather,
                  .dtype = DType::u64,
                  .count = 1,
                  .input = FlatTensors(Tensor::borrow(std::span(entry.ids).first(1))),
                  .output = is_leader ? FlatTensors(Tensor::borrow(entry.ids)) : FlatTensors()};
  return entry.gather;
}

void Sequencer::on_matched(Operation& operation) {
  const CallId id = operation.sequencer_id;
  entries_.at(id).is_matched = true;
  if (group_.members.rank == 0) matched_.push_back(id);
  group_.scheduler.defer(*this);
}

void Sequencer::run_deferred() {
  if (is_stopped_ || !launched_.empty() || group_.has_pending_backend_error()) return;
  if (next_.empty()) group_.members.rank == 0 ? choose_next() : listen_for_next();
  const auto is_matched = [this](CallId id) { return entries_.at(id).is_matched; };
  if (!next_.empty() && std::ranges::all_of(next_, is_matched)) launch();
}

void Sequencer::choose_next() {
  if (matched_.empty()) return;
  const auto call_of = [this](CallId id) -> const Collective& { return entries_.at(id).operation->call.collective; };
  next_.push_back(matched_.front());
  matched_.pop_front();
  const Collective& first = call_of(next_.front());
  std::int64_t bytes_left = fusion_bytes_ - bytes_of(first);
  if (is_fusable(first) && bytes_left > 0) {
    const auto window = matched_.begin() + static_cast<std::ptrdiff_t>(std::min(matched_.size(), max_fused_calls - 1));
    auto kept = matched_.begin();
    for (auto id = kept; id != window; ++id) {
      const Collective& call = call_of(*id);
      if (are_alike(first, call) && bytes_of(call) <= bytes_left) {
        bytes_left -= bytes_of(call);
        next_.push_back(*id);
      } else {
        *kept++ = *id;
      }
    }
    matched_.erase(kept, window);
  }
  for (int rank = 1; rank < group_.members.size(); ++rank) {
    const Tensor theirs = Tensor::empty({next_.size()}, DType::u64);
    std::ranges::transform(next_, theirs.span<std::uint64_t>().begin(),
                           [&](CallId id) { return entries_.at(id).ids[rank]; });
    calls_.send(theirs, rank);
  }
}

void Sequencer::listen_for_next() {
  if (entries_.empty() || std::exchange(is_listening_, true)) return;
  const Tensor ids = Tensor::empty({max_fused_calls}, DType::u64);
  calls_.receive(ids, 0, [this, ids](const Call&, std::int64_t count) {
    is_listening_ = false;
    next_ = ids.narrow(0, 0, count).to_vector<std::uint64_t>();
    if (!std::ranges::all_of(next_, [this](CallId id) { return entries_.contains(id); })) {
      return group_.fail(Error(errc::mismatch, "rank 0 chose a call that this rank has not made", {0}));
    }
    group_.scheduler.defer(*this);
  });
}

/// No call is marked as in use until nothing can throw, since only the backend could then finish it.
void Sequencer::launch() {
  std::vector<Operation*> chosen;
  chosen.reserve(next_.size());
  for (const CallId id : next_) chosen.push_back(entries_.at(id).operation);
  Collective fused = chosen.front()->call.collective;
  for (const Operation* operation : std::span(chosen).subspan(1)) {
    const Collective& call = operation->call.collective;
    fused.count += call.count;
    fused.input.append(call.input);
    fused.output.append(call.output);
    fused.is_in_place &= call.is_in_place;
  }
  const Backend::Done done = [this, queue = group_.scheduler.queue()](std::optional<Error> error) {
    // The backend, which owns this function, may be destroyed as soon as the outcome is posted.
    std::shared_ptr<PostQueue>(queue)->post([this, outcome = std::move(error)] { on_launch_done(outcome); });
  };
  fused_ = std::move(fused);
  launched_ = std::move(chosen);
  for (Operation* operation : launched_) operation->is_memory_in_use = true;
  ++group_.counters.launches;
  if (launched_.size() > 1) group_.counters.fused_calls += launched_.size();
  try {
    target_.launch(fused_, launched_, done);
  } catch (...) {
    done(caught_error());
  }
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
  for (const CallId id : std::exchange(next_, {})) entries_.erase(id);
  group_.scheduler.defer(*this);
  if (target_.confirm(finished)) return;
  calls_.barrier([this, confirmed = std::move(finished)](const Call&, std::int64_t) {
    for (Operation* operation : confirmed) {
      if (!group_.failure()) group_.succeed(*operation);
    }
  });
}

void Sequencer::stop() {
  unlink();
  calls_.cancel_all();
  if (!std::exchange(is_stopped_, true) && !launched_.empty()) target_.abort_launch();
}

}  // namespace tutti::runtime
