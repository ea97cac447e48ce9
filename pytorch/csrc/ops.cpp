// What the Python package calls. These are PyTorch operators, which run without the GIL and need no binding library.
#include <torch/library.h>
#include <tutti/init.hpp>
#include <tutti/store.hpp>

#include <limits>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"
#include "callback_threads.hpp"
#include "errors.hpp"
#include "interpreter.hpp"
#include "store.hpp"

namespace tutti::pytorch {
namespace {

using ProcessGroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

/// A callback that blocks for ever must not keep its program from ending.
constexpr std::chrono::seconds time_for_last_callbacks(10);

/// Null unless the group's backend for the CPU is Tutti's.
c10::intrusive_ptr<Backend> backend_of(const ProcessGroupPtr& group) {
  if (!group->hasBackendForDeviceType(at::kCPU)) return {};
  return c10::dynamic_intrusive_pointer_cast<Backend>(group->getBackend(at::kCPU));
}

Group group_of(const ProcessGroupPtr& group) {
  const c10::intrusive_ptr<Backend> backend = backend_of(group);
  TORCH_CHECK(backend, "this process group's backend for the CPU is not 'tutti'");
  return backend->group();
}

/// The world has no loop: a waiter moves its own call, and Tutti's thread moves any that is left alone.
Group start_world(const ProcessGroupPtr& holder, bool is_default, Timeout timeout) {
  const Store store(no_loop, rendezvous_store(holder->getStore(), is_default));
  const Async<Group> joining = init(no_loop, {.rank = holder->getRank(),
                                              .world_size = holder->getSize(),
                                              .backend = "native",
                                              .timeout = timeout,
                                              .max_pending = std::numeric_limits<std::int32_t>::max(),
                                              .store = &store});
  wait_interruptibly(joining.work());
  return joining.wait();
}

/// Gives `holder`, which has a new group's store, rank and size, a backend. `ranks` are those of `default_group`, whose
/// connections the new group shares if that is Tutti's. Both are empty for the default group itself.
void attach(const ProcessGroupPtr& holder, const std::optional<ProcessGroupPtr>& default_group, at::IntArrayRef ranks,
            const std::string& name, double seconds) {
  const Timeout timeout = std::chrono::duration<double>(seconds);
  const c10::intrusive_ptr<Backend> parent = default_group ? backend_of(*default_group) : nullptr;
  const Group group = translating_errors([&] {
    if (!parent) return start_world(holder, ranks.empty(), timeout);
    return parent->group().new_group(ranks, {.name = "group " + name, .timeout = timeout}).wait();
  });
  holder->setBackend(at::kCPU, c10d::ProcessGroup::CUSTOM, c10::make_intrusive<Backend>(group, ranks.empty()));
}

void close(const ProcessGroupPtr& group) {
  if (const c10::intrusive_ptr<Backend> backend = backend_of(group)) backend->close();
}

/// A callback that took the GIL once Python had begun to finalise would end the process.
void finish_callbacks() { CallbackThreads::instance().drain(time_for_last_callbacks); }

std::string dump_trace(const ProcessGroupPtr& group, const std::string& folder) {
  return translating_errors([&] { return group_of(group).dump_trace(folder); });
}

std::string metrics(const ProcessGroupPtr& group) {
  return translating_errors([&] { return to_prometheus(group_of(group).metrics()); });
}

}  // namespace

TORCH_LIBRARY(tutti, library) {
  library.def("set_torch_folder", &set_torch_folder);
  library.def("attach", &attach);
  library.def("close", &close);
  library.def("finish_callbacks", &finish_callbacks);
  library.def("dump_trace", &dump_trace);
  library.def("metrics", &metrics);
}

}  // namespace tutti::pytorch
