#include "base/fork.hpp"

#include <pthread.h>

#include <mutex>

#include "base/descriptor.hpp"

namespace tutti {
namespace {

std::mutex fork_mutex;  // Held across a fork, so that the child's list is whole.

/// The process's handlers. Never destroyed, since a static object of the program's may hold one.
List<ForkHandler>& fork_handlers() {
  static auto* const handlers = new List<ForkHandler>;
  return *handlers;
}

}  // namespace

ForkHandler::ForkHandler(std::function<void()> in_child) : in_child_(std::move(in_child)) {
  List<ForkHandler>& handlers = fork_handlers();
  [[maybe_unused]] static const bool is_installed = [] {
    const int error = ::pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); }, run_all);
    return error == 0 ? true : throw std::bad_alloc();
  }();
  const std::lock_guard lock(fork_mutex);
  handlers.push_back(*this);
}

ForkHandler::~ForkHandler() {
  const std::lock_guard lock(fork_mutex);
  unlink();
}

/// Runs every handler in the child, and unlists it: what it belongs to is not shared with the child's own children.
void ForkHandler::run_all() noexcept {
  while (!fork_handlers().empty()) fork_handlers().pop_front().in_child_();
  Descriptor::disconnect_all();
  fork_mutex.unlock();
}

}  // namespace tutti
