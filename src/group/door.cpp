#include "group/door.hpp"

#include <algorithm>

#include "base/raise.hpp"
#include "base/reword.hpp"
#include "engine/join.hpp"
#include "kernels/reduce.hpp"

namespace tutti {

void Door::reject_empty() { reject("this Group is empty: it was never set, or this rank is not one of its members"); }

detail::Handle Door::finished(const Calls& calls) {
  const std::shared_ptr<engine::Engine>& engine = core_of(calls).engine;
  auto* task = new engine::Task(engine);
  detail::Handle handle(task);
  const engine::Engine::Lock lock(*engine);
  engine->finish(*task, nullptr);
  return handle;
}

void Door::leave_world(const detail::GroupCore& group) {
  const engine::Engine::Lock lock(*group.engine);
  group.engine->leave_world();
  group.engine->shortage()->is_reported = true;
  throw Error(out_of_memory());
}

void Door::refuse() const {
  const Error cause = caught_error();
  if (!is_point_to_point(kind_)) {
    CallOptions sound = options_;
    if (sound.timeout.limit() <= Duration::zero()) sound.timeout = {};
    std::ignore = launch(or_leave(group_, [&] { return Draft(group_, kind_, sound).finish_refused(code_of(cause)); }));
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

detail::Handle Door::try_quickly(const Calls& calls, const Output& tensor, const ReduceOptions& options) {
  const detail::GroupCore& group = core_of(calls);
  const Tensor& data = tensor.unfinished();
  const ReduceOp op = options.op.op();
  const std::optional<Duration> timeout = options.timeout.limit();
  if (calls.staging_ != nullptr || group.settings.observer || (timeout && *timeout <= Duration::zero())) return {};
  if (tensor.producer() || data.device().type != DeviceType::cpu || !data.is_contiguous()) return {};
  if (data.is_read_only() || op >= ReduceOp::premul_sum || !kernels::is_defined(op, data.dtype())) return {};
  const Signature signature{.kind = CallKind::all_reduce,
                            .dtype = data.dtype(),
                            .op = op,
                            .count = data.numel(),
                            .digest = group.backend_digest};
  return group.engine->quick_calls().try_start(*group.communicator, {.engine = group.engine,
                                                                     .tensor = data,
                                                                     .signature = signature,
                                                                     .key = options.key,
                                                                     .timeout = timeout,
                                                                     .site = options.site});
}

Work Door::launch(std::unique_ptr<engine::Operation> described) const {
  or_leave(group_, [&] {
    if (group_.settings.observer) group_.settings.observer(described->call, group_.members());
    if (staging_ != nullptr) staging_->reserve();
  });
  engine::Operation* operation = described.release();
  detail::Handle handle(operation);
  operation->seal(staging_ != nullptr);
  if (staging_ != nullptr) {
    staging_->add(*operation, handle);
  } else {
    engine::Operation::start(std::span(&operation, 1));
  }
  return Work({std::move(handle)});
}

std::vector<Work> Door::launch_each(std::size_t count, const std::function<void(Draft&, std::size_t)>& describe,
                                    const std::function<void()>& check) const {
  std::vector<std::unique_ptr<engine::Operation>> operations;
  std::vector<Work> started;
  try {
    check();
    // An empty list still takes a place, or it would not be found to differ from another rank's.
    for (std::size_t index = 0; index < std::max<std::size_t>(count, 1); ++index) {
      Draft draft(group_, count == 0 ? CallKind::barrier : kind_, options_);
      draft.operation().is_native = count == 0;
      if (count > 0) describe(draft, index);
      draft.agree_on(count);
      operations.push_back(draft.finish());
    }
    started.reserve(operations.size());
  } catch (...) {
    refuse();
  }
  detail::Staging together;
  Door door = *this;
  if (staging_ == nullptr) door.staging_ = &together;
  for (std::unique_ptr<engine::Operation>& operation : operations) started.push_back(door.launch(std::move(operation)));
  together.start();
  return started;
}

Work Door::join_all(const std::vector<Work>& started) const {
  return or_leave(group_, [&] {
    std::vector<detail::Handle> handles;
    handles.reserve(started.size());
    for (const Work& work : started) handles.push_back(work.future().handle);
    return Work({engine::join_from(handles)});
  });
}

}  // namespace tutti
