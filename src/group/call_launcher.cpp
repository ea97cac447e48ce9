#include "group/call_launcher.hpp"

#include <algorithm>

#include "async/join.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"

namespace tutti {

detail::Handle CallLauncher::finished(const Calls& calls) {
  const std::shared_ptr<runtime::Scheduler>& scheduler = Access::core_of(calls).scheduler;
  auto* task = new runtime::Task(scheduler);
  detail::Handle handle(task);
  const runtime::Scheduler::Lock lock(*scheduler);
  scheduler->finish(*task, nullptr);
  return handle;
}

[[gnu::noinline]] void CallLauncher::leave_world(const detail::GroupCore& group) {
  const runtime::Scheduler::Lock lock(*group.scheduler);
  group.scheduler->leave_world();
  group.scheduler->shortage()->is_reported = true;
  throw Error(out_of_memory());
}

[[gnu::noinline]] void CallLauncher::post_rejected_and_rethrow() const {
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
      throw Error(code_of(error), in_context(name_, error).message(), {}, group_.name(), {});
    }
  });
  __builtin_unreachable();
}

[[gnu::noinline]] void CallLauncher::start_operation(runtime::DescribedCall& call) const {
  runtime::Operation::start(std::array{or_leave_world(group_, [&] { return &call.to_operation(); })});
}

Work CallLauncher::launch(BuiltCall built) const {
  runtime::DescribedCall& call = *built.call;
  or_leave_world(group_, [&] {
    if (group_.settings.observer) group_.settings.observer(call.to_operation().call, group_.members());
    if (batch_ != nullptr) batch_->reserve();
  });
  if (batch_ == nullptr &&
      !(built.is_fast && group_.world.fast_calls().try_start(static_cast<runtime::FastCall&>(call)))) {
    start_operation(call);
  }
  detail::Handle handle(built.call.release());
  if (batch_ != nullptr) batch_->add(handle, built.is_fast);
  return Work({std::move(handle)});
}

RecycledVector<Work> CallLauncher::launch_each(std::size_t count,
                                               const std::function<void(CallBuilder&, std::size_t)>& describe,
                                               const std::function<void()>& check) const {
  RecycledVector<BuiltCall> calls;
  RecycledVector<Work> started;
  try {
    check();
    // An empty list still takes a place, or it would not be found to differ from another rank's.
    for (std::size_t index = 0; index < std::max<std::size_t>(count, 1); ++index) {
      CallBuilder builder(group_, count == 0 ? CallKind::barrier : kind_, options_);
      count == 0 ? builder.run_natively() : describe(builder, index);
      builder.hash_into_signature(count);
      calls.push_back(builder.finish());
    }
    started.reserve(calls.size());
  } catch (...) {
    post_rejected_and_rethrow();
  }
  detail::BatchState together;
  CallLauncher launcher = *this;
  if (batch_ == nullptr) launcher.batch_ = &together;
  for (BuiltCall& call : calls) started.push_back(launcher.launch(std::move(call)));
  or_leave_world(group_, [&] { together.start(group_.world.fast_calls()); });
  return started;
}

Work CallLauncher::join_all(const RecycledVector<Work>& started) const {
  return or_leave_world(group_, [&] {
    runtime::Handles handles;
    handles.reserve(started.size());
    for (const Work& work : started) handles.push_back(work.future().handle);
    return Work({runtime::join_from(handles)});
  });
}

}  // namespace tutti
