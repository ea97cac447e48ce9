#include "runner/gpu/gpu_connection.hpp"

#include "backend/nccl/nccl.hpp"

namespace tutti::runtime {
namespace {

/// A function for the backend's thread, which posts `handle` with its arguments to the world. The backend may be
/// destroyed as soon as that has been posted, and with it the function.
template <class... Args>
std::function<void(Args...)> posting(const Scheduler& scheduler, auto handle) {
  return [queue = scheduler.queue(), handle = std::move(handle)](Args... arguments) {
    retry_while_out_of_memory([&] { std::shared_ptr<PostQueue>(queue)->post([=] { handle(arguments...); }); });
  };
}

}  // namespace

GpuConnection::GpuConnection(GroupSink& group, const RunnerServices& services, int device)
    : group_(group),
      order_(services.gpu_order),
      device_(device),
      backend_(nccl::create(group.members.rank, group.members.size(), device)),
      calls_(group, services.protocol, InternalTag::gpu) {
  backend_->get_unique_id(
      posting<std::string, std::optional<Error>>(group.scheduler, std::bind_front(&GpuConnection::on_unique_id, this)));
}

void GpuConnection::on_unique_id(const std::string& id, const std::optional<Error>& error) {
  if (group_.failure() || releasing_ || is_released_) return;
  if (error) return group_.on_backend_error(*error);
  calls_.all_gather(id, [this](std::vector<std::string> ids) {
    backend_->connect(std::move(ids.front()));
    is_connected_ = true;
    if (on_connected_) std::exchange(on_connected_, nullptr)();
    order_.reconsider();
  });
}

void GpuConnection::when_connected(std::function<void()> work) {
  if (is_connected_) return work();
  on_connected_ = std::move(work);
}

std::vector<int> GpuConnection::unconnected() const { return is_connected_ ? std::vector<int>() : calls_.stragglers(); }

void GpuConnection::submit(const std::vector<Operation*>& operations, std::vector<GpuLaunch::Call> calls,
                           Backend::Done done) {
  const auto on_enqueued = [this, operations](const cuda::Event& end) {
    for (const Operation* operation : operations) {
      gpu_call_of(*operation).end = end;
      serve_waiters(gpu_call_of(*operation));
    }
  };
  const auto on_end = [this, then = std::move(done)](const std::optional<Error>& error) {
    --launches_under_way_;
    then(error);
  };
  backend_->launch({.calls = std::move(calls),
                    .on_enqueued = posting<const cuda::Event&>(group_.scheduler, on_enqueued),
                    .done = posting<std::optional<Error>>(group_.scheduler, on_end)});
  ++launches_under_way_;
}

void GpuConnection::serve_waiters(GpuCall& call) {
  if (!call.end || group_.failure()) return;
  for (const GpuCall::StreamWaiter& waiter : std::exchange(call.waiters, {})) {
    std::shared_ptr<Failure> failure;
    try {
      call.end->stream_wait({.device = device_, .stream = waiter.stream});
    } catch (const Error& error) {
      failure = std::make_shared<Failure>(error);
    }
    group_.scheduler.finish(*waiter.task, failure);
  }
}

void GpuConnection::abort() {
  on_connected_ = nullptr;
  calls_.cancel_all();
  backend_->abort();
}

bool GpuConnection::release() {
  if (releasing_ || is_released_) return is_released_;
  calls_.cancel_all();
  backend_->release(posting<>(group_.scheduler, [this] {
    is_released_ = true;
    releasing_.reset();
    group_.close_if_drained();
  }));
  releasing_.emplace(group_.scheduler);
  return false;
}

}  // namespace tutti::runtime
