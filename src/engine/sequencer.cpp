#include "engine/sequencer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>

#include "base/error_context.hpp"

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

std::string address_within(const Communicator& group) {
  const transport::Network& network = *group.engine().network();
  return group.members().spans_hosts ? network.route(network.rank()).address : "127.0.0.1";
}

}  // namespace

/// `BackendContext::all_gather`: the backend's thread waits here while the engine runs an errand for it.
class Sequencer::Bootstrap : public std::enable_shared_from_this<Bootstrap> {
 public:
  Bootstrap(Sequencer& sequencer, std::shared_ptr<PostQueue> inbox) noexcept
      : sequencer_(sequencer), inbox_(std::move(inbox)) {}

  std::vector<std::string> all_gather(std::string_view bytes) {
    inbox_->post([self = shared_from_this(), mine = std::string(bytes)] { self->start(mine); });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return error_ || !gathered_.empty(); });
    if (error_) throw Error(*error_);
    return std::exchange(gathered_, {});
  }

  void stop(const Error& why) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = why;
    changed_.notify_all();
  }

 private:
  void start(const std::string& mine) {
    if (error_) return;  // Only the engine sets it.
    sequencer_.errands_.all_gather(mine, [this](std::vector<std::string> all) {
      const std::lock_guard lock(mutex_);
      gathered_ = std::move(all);
      changed_.notify_all();
    });
  }

  Sequencer& sequencer_;
  std::shared_ptr<PostQueue> inbox_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> gathered_;
  std::optional<Error> error_;
};

Sequencer::Sequencer(Communicator& group, const BackendInfo& backend)
    : group_(group),
      errands_(group, Errands::Lane::sequence),
      bootstrap_(std::make_shared<Bootstrap>(*this, group.engine().inbox())),
      backend_(backend.create({.rank = group.members().rank,
                               .size = group.members().size(),
                               .address = address_within(group),
                               .all_gather = std::bind_front(&Bootstrap::all_gather, bootstrap_)})) {
  if (!backend_) {
    throw Error(errc::invalid_argument, fmt::format("`create` of the backend '{}' returned null", backend.name));
  }
}

Sequencer::Sequencer(Communicator& group, std::unique_ptr<Backend> backend, Errands::Lane lane)
    : group_(group), errands_(group, lane), backend_(std::move(backend)) {}

const Collective& Sequencer::enrol(Operation& operation) {
  operation.ticket = ++last_ticket_;
  Entry& entry = entries_[operation.ticket];
  entry.operation = &operation;
  const bool is_leader = group_.members().rank == 0;
  entry.tickets.assign(is_leader ? group_.members().size() : 1, operation.ticket);
  entry.gather = {.kind = CallKind::gather,
                  .dtype = DType::u64,
                  .count = 1,
                  .input = FlatTensors(Tensor::borrow(std::span(entry.tickets).first(1))),
                  .output = is_leader ? FlatTensors(Tensor::borrow(entry.tickets)) : FlatTensors()};
  return entry.gather;
}

void Sequencer::on_agreed(Operation& operation) {
  entries_.at(operation.ticket).is_agreed = true;
  if (group_.members().rank == 0) agreed_.push_back(operation.ticket);
  group_.engine().defer(*this);
}

void Sequencer::run_deferred() {
  if (is_stopped_ || !launched_.empty() || group_.is_in_doubt()) return;
  if (next_.empty()) group_.members().rank == 0 ? choose_next() : listen_for_next();
  const auto is_agreed = [this](std::uint64_t ticket) { return entries_.at(ticket).is_agreed; };
  if (!next_.empty() && std::ranges::all_of(next_, is_agreed)) launch();
}

void Sequencer::choose_next() {
  if (agreed_.empty()) return;
  const auto call_of = [this](std::uint64_t ticket) -> const Collective& {
    return entries_.at(ticket).operation->call.collective;
  };
  next_.push_back(agreed_.front());
  agreed_.pop_front();
  const Collective& first = call_of(next_.front());
  std::int64_t room = group_.engine().limits().fusion_bytes - bytes_of(first);
  if (is_fusable(first) && room > 0) {
    const auto window = agreed_.begin() + static_cast<std::ptrdiff_t>(std::min(agreed_.size(), max_fused_calls - 1));
    auto kept = agreed_.begin();
    for (auto ticket = kept; ticket != window; ++ticket) {
      const Collective& call = call_of(*ticket);
      if (are_alike(first, call) && bytes_of(call) <= room) {
        room -= bytes_of(call);
        next_.push_back(*ticket);
      } else {
        *kept++ = *ticket;
      }
    }
    agreed_.erase(kept, window);
  }
  for (int rank = 1; rank < group_.members().size(); ++rank) {
    const Tensor theirs = Tensor::empty({next_.size()}, DType::u64);
    std::ranges::transform(next_, theirs.span<std::uint64_t>().begin(),
                           [&](std::uint64_t ticket) { return entries_.at(ticket).tickets[rank]; });
    errands_.send(theirs, rank);
  }
}

void Sequencer::listen_for_next() {
  if (entries_.empty() || std::exchange(is_listening_, true)) return;
  const Tensor tickets = Tensor::empty({max_fused_calls}, DType::u64);
  errands_.receive(tickets, 0, [this, tickets](const Call&, std::int64_t count) {
    is_listening_ = false;
    next_ = tickets.narrow(0, 0, count).to_vector<std::uint64_t>();
    if (!std::ranges::all_of(next_, [this](std::uint64_t ticket) { return entries_.contains(ticket); })) {
      return group_.fail(Error(errc::mismatch, "rank 0 chose a call that this rank has not made", {0}));
    }
    group_.engine().defer(*this);
  });
}

/// No call is marked as the backend's until nothing can throw, since only the backend could then finish it.
void Sequencer::launch() {
  std::vector<Operation*> chosen;
  for (const std::uint64_t ticket : std::exchange(next_, {})) chosen.push_back(entries_.at(ticket).operation);
  Collective fused = chosen.front()->call.collective;
  for (const Operation* operation : std::span(chosen).subspan(1)) {
    const Collective& call = operation->call.collective;
    fused.count += call.count;
    fused.input.append(call.input);
    fused.output.append(call.output);
    fused.is_in_place &= call.is_in_place;
  }
  const Backend::Done done = [this, inbox = group_.engine().inbox()](std::optional<Error> error) {
    // The backend, which owns this function, may be destroyed as soon as the letter is posted.
    std::shared_ptr<PostQueue>(inbox)->post([this, outcome = std::move(error)] { on_launch_done(outcome); });
  };
  fused_ = std::move(fused);
  launched_ = std::move(chosen);
  for (Operation* operation : launched_) operation->is_in_backend = true;
  ++group_.counters.launches;
  if (launched_.size() > 1) group_.counters.fused_calls += launched_.size();
  try {
    backend_->launch(fused_, done);
  } catch (...) {
    done(caught_error());
  }
}

void Sequencer::on_launch_done(const std::optional<Error>& error) {
  fused_ = {};
  std::vector<Operation*> finished = std::exchange(launched_, {});
  for (Operation* operation : finished) operation->is_in_backend = false;
  if (is_stopped_) {
    for (Operation* operation : finished) group_.finish(*operation, group_.failure());
    return;
  }
  if (error) return group_.on_backend_error(*error);
  for (const Operation* operation : finished) entries_.erase(operation->ticket);
  errands_.barrier([this, confirmed = std::move(finished)](const Call&, std::int64_t) {
    for (Operation* operation : confirmed) {
      if (!group_.failure()) group_.succeed(*operation);
    }
  });
  group_.engine().defer(*this);
}

void Sequencer::stop(const Error& why) {
  unlink();
  errands_.cancel_all();
  if (bootstrap_) bootstrap_->stop(why);
  if (!std::exchange(is_stopped_, true) && !launched_.empty()) backend_->abort();
}

}  // namespace tutti::runtime
