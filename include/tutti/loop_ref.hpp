#pragma once

#include <tutti/detail/loop.hpp>

#ifndef TUTTI_NO_ASIO
#include <tutti/asio/executor_loop.hpp>
#endif

#include <concepts>

namespace tutti {

/// The type of `no_loop`.
struct NoLoop {
  explicit NoLoop() = default;
};

/// In place of an executor, for a program that has no event loop. It takes results with `wait`, `wait_for` or
/// `on_complete`, and its callbacks and hooks run on a thread of Tutti's.
inline constexpr NoLoop no_loop{};

/// Where a world or a store runs its handlers: any Asio executor, or `no_loop`. It only converts, and must not outlive
/// its argument.
class LoopRef {
 public:
  /// A null executor, which every call refuses.
  LoopRef() noexcept = default;

  LoopRef(NoLoop /*tag*/) noexcept : is_no_loop_(true) {}

#ifndef TUTTI_NO_ASIO
  template <class Executor>
    requires(!std::same_as<Executor, LoopRef> && std::convertible_to<const Executor&, asio::any_io_executor>)
  TUTTI_PER_BINDING LoopRef(const Executor& executor) noexcept
      : object_(&executor),
        bind_([](const void* given) { return detail::ExecutorLoop::create(*static_cast<const Executor*>(given)); }) {}
#endif

  /// For Tutti's own use.
  explicit LoopRef(detail::Loop& loop) noexcept
      : object_(&loop), bind_([](const void* given) {
          return std::const_pointer_cast<detail::Loop>(static_cast<const detail::Loop*>(given)->shared_from_this());
        }) {}
  /// For Tutti's own use.
  [[nodiscard]] bool is_no_loop() const noexcept { return is_no_loop_; }
  /// For Tutti's own use: the executor as a loop. Null for a null executor, and for `no_loop`.
  [[nodiscard]] std::shared_ptr<detail::Loop> bind() const { return bind_ == nullptr ? nullptr : bind_(object_); }

 private:
  const void* object_ = nullptr;
  std::shared_ptr<detail::Loop> (*bind_)(const void*) = nullptr;
  bool is_no_loop_ = false;
};

}  // namespace tutti
