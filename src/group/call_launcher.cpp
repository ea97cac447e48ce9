#include "group/call_launcher.hpp"

#include <algorithm>

#include "async/join.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "kernels/reduce.hpp"

namespace tutti {

detail::Handle CallLauncher::finished(const Calls& calls) {
  const std::shared_ptr<runtime::Scheduler>& scheduler = Access::core_of(calls).scheduler;
  auto* task = new runtime::Task(scheduler);
  detail::Handle handle(task);
  const runtime::Scheduler::Lock lock(*scheduler);
  scheduler->finish(*task, nullptr);
  return handle;
}

void CallLauncher::leave_world(const detail::GroupCore& group) {
  const runtime::Scheduler::Lock lock(*group.scheduler);
  group.scheduler->leave_world();
  group.scheduler->shortage()->is_reported = true;
  throw Error(out_of_memory());
}

void CallLauncher::post_rejected_and_rethrow() const {
  const Error cause = caught_error();
  if (!is_point_to_point(kind_)) {
    CallOptions sound = options_;
    if (sound.timeout.limit() <= Duration::zero()) sound.timeout = {};
    std::ignore = launch(
        or_leave_world(group_, [&] { return CallBuilder(group_, kind_, sound).finish_rejected(code_of(cause)); }));
  }
  reporting_shortage([&] {
    try {
      throw;
    } catch (const Error& error) {
      throw in_context(name_, error);
    }
  });
  __builtin_unreachable();
}

detail::Handle CallLauncher::try_fast_path(const Calls& calls, const Output& tensor, const ReduceOptions& options) {
  const detail::GroupCore& group = Access::core_of(calls);
  const Tensor& data = tensor.unfinished();
  const ReduceOp op = options.op.op();
  const std::optional<Duration> timeout = options.timeout.limit();
  if (Access::batch_of(calls) != nullptr || group.settings.observer || (timeout && *timeout <= Duration::zero()))
    return {};
  if (tensor.producer() || data.device().type != DeviceType::cpu || !data.is_contiguous()) return {};
  if (data.is_read_only() || op >= ReduceOp::premul_sum || !kernels::is_defined(op, data.dtype())) return {};
  const Signature signature{.kind = CallKind::all_reduce,
                            .dtype = data.dtype(),
                            .op = op,
                            .count = data.numel(),
                            .digest = group.backend_digest};
  return group.world.fast_calls().try_start(*group.communicator, {.scheduler = group.scheduler,
                                                                  .tensor = data,
                                                                  .signature = signature,
                                                                  .key = options.key,
                                                                  .timeout = timeout,
                                                                  .site = options.site});
}

Work CallLauncher::launch(std::unique_ptr<runtime::Operation> described) const {
  or_leave_world(group_, [&] {
    if (group_.settings.observer) group_.settings.observer(described->call, group_.members());
    if (batch_ != nullptr) batch_->reserve();
  });
  runtime::Operation* operation = described.release();
  detail::Handle handle(operation);
  operation->seal(batch_ != nullptr);
  if (batch_ != nullptr) {
    batch_->add(*operation, handle);
  } else {
    runtime::Operation::start(std::span(&operation, 1));
  }
  return Work({std::move(handle)});
}

std::vector<Work> CallLauncher::launch_each(std::size_t count,
                                            const std::function<void(CallBuilder&, std::size_t)>& describe,
                                            const std::function<void()>& check) const {
  std::vector<std::unique_ptr<runtime::Operation>> operations;
  std::vector<Work> started;
  try {
    check();
    // An empty list still takes a place, or it would not be found to differ from another rank's.
    for (std::size_t index = 0; index < std::max<std::size_t>(count, 1); ++index) {
      CallBuilder builder(group_, count == 0 ? CallKind::barrier : kind_, options_);
      count == 0 ? builder.run_natively() : describe(builder, index);
      builder.hash_into_signature(count);
      operations.push_back(builder.finish());
    }
    started.reserve(operations.size());
  } catch (...) {
    post_rejected_and_rethrow();
  }
  detail::BatchState together;
  CallLauncher launcher = *this;
  if (batch_ == nullptr) launcher.batch_ = &together;
  for (std::unique_ptr<runtime::Operation>& operation : operations)
    started.push_back(launcher.launch(std::move(operation)));
  together.start();
  return started;
}

Work CallLauncher::join_all(const std::vector<Work>& started) const {
  return or_leave_world(group_, [&] {
    std::vector<detail::Handle> handles;
    handles.reserve(started.size());
    for (const Work& work : started) handles.push_back(work.future().handle);
    return Work({runtime::join_from(handles)});
  });
}

}  // namespace tutti
