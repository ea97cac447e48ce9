#include "engine/gpu_calls.hpp"

#include <fmt/format.h>

#include "backend/nccl/nccl.hpp"

namespace tutti::runtime {
namespace {

/// What the native backend moves for a call whose data NCCL does.
const Collective& token_for(CallKind kind) noexcept {
  static const Collective barrier{};
  static const Collective send{.kind = CallKind::send};
  static const Collective recv{.kind = CallKind::recv};
  if (!is_point_to_point(kind)) return barrier;
  return kind == CallKind::send ? send : recv;
}

/// The backend may be destroyed as soon as a letter has been posted, and with it the function that posts.
template <class... Args>
std::function<void(Args...)> by_mail(Engine& engine, auto handle) {
  return [inbox = engine.inbox(), handle = std::move(handle)](Args... arguments) {
    retry_while_out_of_memory([&] { std::shared_ptr<PostQueue>(inbox)->post([=] { handle(arguments...); }); });
  };
}

}  // namespace

/// What a `Sequencer` launches on. It first finds the launch its turn among those of the other groups.
class GpuCalls::Agreed final : public Backend {
 public:
  explicit Agreed(GpuCalls& owner) noexcept : owner_(owner), order_(owner.group_.engine().gpu_order()) {}

  void launch(const Collective& call, Done done) override {
    call_ = &call;
    done_ = std::move(done);
    if (owner_.is_connected_) return bid();
    owner_.on_connected_ = [this] { bid(); };
  }

  void abort() noexcept override {
    if (!done_) return;
    if (slot_) order_.withdraw(*slot_);
    std::exchange(done_, nullptr)(Error(errc::aborted, "the group has failed"));
  }

 private:
  void bid() {
    slot_ = order_.bid(owner_.group_.members().context);
    owner_.errands_.maximum(slot_->first, [this, own = *slot_](std::uint64_t time) {
      slot_ = order_.settle(own, time, [this] { submit(); });
    });
  }

  void submit() {
    slot_.reset();
    const std::vector<Operation*>& fused = owner_.sequencer_->launched();
    const auto append = [](auto& all, const auto& more) { all.insert(all.end(), more.begin(), more.end()); };
    operands_ = std::make_shared<GpuOperands>();
    for (const Operation* operation : fused) {
      const GpuOperands& own = operation->gpu->operands;
      append(operands_->inputs, own.inputs);
      append(operands_->outputs, own.outputs);
      append(operands_->ready, own.ready);
      operands_->copies_input |= own.copies_input || (fused.size() > 1 && !call_->is_in_place);
    }
    const auto release_resources = [this, done = std::exchange(done_, nullptr)](const std::optional<Error>& error) {
      owner_.group_.engine().dispose(std::move(operands_));
      done(error);
    };
    owner_.submit(fused, {{.collective = call_, .operands = operands_.get()}}, release_resources);
  }

  GpuCalls& owner_;
  GpuOrder& order_;
  const Collective* call_ = nullptr;
  Done done_;  // Until it is submitted.
  std::optional<GpuOrder::Slot> slot_;
  std::shared_ptr<GpuOperands> operands_;
};

GpuCalls::GpuCalls(Communicator& group, int device)
    : group_(group),
      device_(device),
      backend_(nccl::create(group.members().rank, group.members().size(), device)),
      errands_(group, Errands::Lane::gpu),
      confirmations_(group, Errands::Lane::gpu_confirmation) {
  backend_->get_unique_id(
      by_mail<std::string, std::optional<Error>>(group.engine(), std::bind_front(&GpuCalls::connect, this)));
}

void GpuCalls::connect(const std::string& introduction, const std::optional<Error>& error) {
  if (group_.failure() || is_releasing_) return;
  if (error) return group_.on_backend_error(*error);
  errands_.all_gather(introduction, [this](std::vector<std::string> all) {
    backend_->connect(std::move(all.front()));
    is_connected_ = true;
    if (on_connected_) std::exchange(on_connected_, nullptr)();
    group_.engine().defer(group_.engine().gpu_order());
  });
}

void GpuCalls::admit(Operation& operation, std::uint64_t batch) {
  GpuCall& call = *operation.gpu;
  call.operation = &operation;
  call.group = &group_;
  call.batch = batch;
  call.mark_streams();
  group_.engine().gpu_order().add(call);
  const bool is_agreed = call.order == LaunchOrder::agreed;
  if (is_agreed && !sequencer_) {
    sequencer_ = std::make_unique<Sequencer>(group_, std::make_unique<Agreed>(*this), Errands::Lane::gpu_sequence);
  }
  // Held at first, a send never goes ahead of its receive, and so hears if that differs.
  native::Protocol& exchange = *group_.engine().exchange();
  operation.transfer =
      &exchange.start({.group = &group_.members(),
                       .call = &operation.call,
                       .payload = is_agreed ? &sequencer_->enrol(operation) : &token_for(operation.call.signature.kind),
                       .listener = &operation,
                       .is_paused = true});
  if (!is_agreed && !operation.is_waiting_for_input()) exchange.resume(*operation.transfer);
  if (const Collective& own = operation.call.collective; own.kind == CallKind::recv) {
    confirmations_.receive(Tensor::empty({0}, DType::u8), own.root, confirmer_of({&operation}));
  }
}

bool GpuCalls::can_launch(const Operation& operation) const noexcept {
  return is_connected_ && !group_.members().is_broken && !operation.is_waiting_for_input() &&
         operation.transfer->is_sized;
}

void GpuCalls::launch(std::vector<Operation*> batch) {
  std::vector<GpuLaunch::Call> calls;
  for (Operation* operation : batch) {
    calls.push_back({.collective = &operation->call.collective, .operands = &operation->gpu->operands});
  }
  ++group_.counters.launches;
  if (batch.size() > 1) group_.counters.fused_calls += batch.size();
  submit(batch, std::move(calls), std::bind_front(&GpuCalls::on_done, this, batch));
  for (Operation* operation : batch) operation->is_in_backend = true;
}

/// `done` runs under the engine's lock.
void GpuCalls::submit(const std::vector<Operation*>& operations, std::vector<GpuLaunch::Call> calls,
                      Backend::Done done) {
  const auto on_enqueued = [this, operations](const cuda::Event& end) {
    for (const Operation* operation : operations) {
      operation->gpu->end = end;
      if (!group_.failure()) serve_followers(*operation->gpu);
    }
  };
  const auto on_end = [this, then = std::move(done)](const std::optional<Error>& error) {
    --launches_under_way_;
    then(error);
  };
  backend_->launch({.calls = std::move(calls),
                    .on_enqueued = by_mail<const cuda::Event&>(group_.engine(), on_enqueued),
                    .done = by_mail<std::optional<Error>>(group_.engine(), on_end)});
  ++launches_under_way_;
}

void GpuCalls::on_done(const std::vector<Operation*>& batch, const std::optional<Error>& error) try {
  std::vector<Operation*> collectives;
  // Each stays the backend's until its turn, lest another's failure finish it first.
  for (Operation* operation : batch) {
    operation->is_in_backend = false;
    operation->gpu->is_done = !error;
    const Collective& call = operation->call.collective;
    if (group_.failure()) {
      group_.finish(*operation, group_.failure());
    } else if (!is_point_to_point(call.kind)) {
      collectives.push_back(operation);
    } else if (call.kind == CallKind::recv) {
      succeed_if_complete(*operation);
    } else if (!error) {
      confirmations_.send(Tensor::empty({0}, DType::u8), call.root, confirmer_of({operation}));
    }
  }
  if (error) return group_.on_backend_error(*error);
  if (!group_.failure() && !collectives.empty()) confirmations_.barrier(confirmer_of(std::move(collectives)));
} catch (...) {
  for (Operation* operation : batch) operation->is_in_backend = false;  // So that leaving the world finishes them.
  throw;
}

Errands::Then GpuCalls::confirmer_of(std::vector<Operation*> operations) {
  return [this, confirmed = std::move(operations)](const Call&, std::int64_t) {
    for (Operation* operation : confirmed) {
      if (group_.failure()) return;
      operation->gpu->is_confirmed = true;
      succeed_if_complete(*operation);
    }
  };
}

void GpuCalls::succeed_if_complete(Operation& operation) {
  const bool is_compared = operation.transfer->event == native::Transfer::Event::succeeded;
  if (is_compared && operation.gpu->is_done && operation.gpu->is_confirmed) group_.succeed(operation);
}

void GpuCalls::on_agreed(Operation& operation) {
  if (operation.gpu->order == LaunchOrder::agreed) return sequencer_->on_agreed(operation);
  succeed_if_complete(operation);
}

void GpuCalls::follow(Operation& operation, Stream stream, Task& task) {
  operation.gpu->followers.push_back({.stream = stream, .task = &task});
  if (!group_.failure()) serve_followers(*operation.gpu);
}

void GpuCalls::serve_followers(GpuCall& call) {
  if (!call.end) return;
  for (const GpuCall::Follower& follower : std::exchange(call.followers, {})) {
    std::shared_ptr<Failure> failure;
    try {
      call.end->stream_wait({.device = device_, .stream = follower.stream});
    } catch (const Error& error) {
      failure = std::make_shared<Failure>(error);
    }
    group_.engine().finish(*follower.task, failure);
  }
}

void GpuCalls::forget(Operation& operation, const std::shared_ptr<Failure>& failure) {
  group_.engine().gpu_order().remove(*operation.gpu);
  for (const GpuCall::Follower& follower : std::exchange(operation.gpu->followers, {})) {
    group_.engine().finish(*follower.task, failure);
  }
}

/// A rank that closes has seen its own kernels end, so those that are under way here will too.
bool GpuCalls::needs(native::MemberState standing) const noexcept {
  const bool is_lost = standing == native::MemberState::dead || standing == native::MemberState::unreachable;
  return (is_lost && (launches_under_way_ > 0 || group_.is_in_doubt())) ||
         (sequencer_ && sequencer_->needs_every_rank());
}

std::vector<int> GpuCalls::unconnected() const { return is_connected_ ? std::vector<int>() : errands_.laggards(); }

void GpuCalls::stop(const Error& why) {
  on_connected_ = nullptr;
  errands_.cancel_all();
  confirmations_.cancel_all();
  if (sequencer_) sequencer_->stop(why);
  backend_->abort();
}

bool GpuCalls::release() {
  if (is_releasing_) return is_released_;
  errands_.cancel_all();
  confirmations_.cancel_all();
  if (sequencer_) sequencer_->stop(Error(errc::aborted, "the group is closed"));
  backend_->release(by_mail<>(group_.engine(), [this] {
    is_released_ = true;
    group_.engine().remove_pending();
    group_.close_if_drained();
  }));
  is_releasing_ = true;
  group_.engine().add_pending(never);
  return false;
}

}  // namespace tutti::runtime
