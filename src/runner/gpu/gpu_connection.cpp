#include "runner/gpu/gpu_connection.hpp"

#include <algorithm>

#include "backend/nccl/nccl.hpp"
#include "base/text.hpp"

namespace tutti::runtime {
namespace {

/// How long after its deadline the backend itself stops a launch. A loop that is running has done so by then.
constexpr Duration wait_for_the_loop = std::chrono::seconds(1);

/// A function for the backend's thread, which posts `handle` with its arguments to the world. The backend may be
/// destroyed as soon as that has been posted, and with it the function.
template <class... Args>
std::function<void(Args...)> posting(const Scheduler& scheduler, auto handle) {
  return [queue = scheduler.queue(), handle = std::move(handle)](Args... arguments) {
    retry_while_out_of_memory([&] { std::shared_ptr<PostQueue>(queue)->post([=] { handle(arguments...); }); });
  };
}

}  // namespace

GpuConnection::GpuConnection(GroupSink& group, const RunnerServices& services, int device, StreamChoice streams,
                             std::function<void()> on_connected)
    : group_(group),
      device_(device),
      streams_(streams.kind),
      on_connected_(std::move(on_connected)),
      backend_(nccl::create(group.members.rank, group.members.size(), device, streams)),
      calls_(group, services.protocol, InternalTag::gpu) {
  backend_->get_unique_id(
      posting<std::string, std::optional<Error>>(group.scheduler, std::bind_front(&GpuConnection::on_unique_id, this)));
}

void GpuConnection::on_unique_id(const std::string& id, const std::optional<Error>& error) {
  if (group_.failure() || releasing_ || is_released_) return;
  if (error) return group_.on_backend_error(*error);
  calls_.all_gather(static_cast<char>(streams_) + id, std::bind_front(&GpuConnection::connect, this));
}

/// Each rank's greeting is its option `streams` and then its id, which only rank 0 has.
void GpuConnection::connect(const std::vector<std::string>& greetings) {
  std::vector<int> differing;
  for (int rank = 1; rank < std::ssize(greetings); ++rank) {
    if (greetings[rank].substr(0, 1) != greetings.front().substr(0, 1)) differing.push_back(rank);
  }
  if (!differing.empty()) {
    return group_.fail(Error(errc::mismatch,
                             "the option `streams` of " + name_ranks(differing) + " differs from rank 0's", differing));
  }
  backend_->connect(greetings.front().substr(1));
  is_connected_ = true;
  if (waiting_work_) std::exchange(waiting_work_, nullptr)();
  on_connected_();
}

void GpuConnection::when_connected(std::function<void()> work) {
  if (is_connected_) return work();
  waiting_work_ = std::move(work);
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
  const Instant deadline = std::ranges::min(operations, {}, &Operation::deadline)->deadline;
  backend_->launch({.calls = std::move(calls),
                    .deadline = after(deadline, wait_for_the_loop),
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
      failure = group_.make_failure(error);
    }
    group_.scheduler.finish(*waiter.task, failure);
  }
}

void GpuConnection::abort() {
  waiting_work_ = nullptr;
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
