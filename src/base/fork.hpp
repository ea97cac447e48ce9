#pragma once

#include <functional>

#include "base/list.hpp"

/// A forked child shares its parent's sockets and shared memory, and has none of its threads. So it must let go of
/// whatever Tutti holds, and tell no peer.
namespace tutti {

/// Runs an action in the child of every `fork`, for as long as it lives. The action may only make system calls and set
/// variables: another thread may have held any lock.
///
/// Once a process has made one, its children also lose every `Descriptor`. Each number stays open, but names /dev/null.
class ForkHandler : public Hook<> {
 public:
  explicit ForkHandler(std::function<void()> in_child);
  ForkHandler(const ForkHandler&) = delete;
  ForkHandler& operator=(const ForkHandler&) = delete;
  ~ForkHandler();

 private:
  static void run_all() noexcept;

  std::function<void()> in_child_;
};

}  // namespace tutti
