#pragma once

#include "group/access.hpp"
#include "group/batch_state.hpp"
#include "group/call_builder.hpp"

namespace tutti {

/// The one way from a collective, a send or a receive to its group. A collective that is refused here still takes its
/// place.
class CallLauncher {
 public:
  /// `name` starts the message of a refusal.
  template <class Options>
  CallLauncher(const Calls& calls, const char* name, CallKind kind, const Options& options)
      : group_(Access::core_of(calls)),
        batch_(Access::batch_of(calls)),
        name_(name),
        kind_(kind),
        options_{.timeout = options.timeout, .key = key_in(options), .site = {options.site.file, options.site.line}} {}

  /// Runs `body`, which peers count on this rank to finish. If it runs out of memory, the rank could be out of step, so
  /// it leaves the world. No lock is held.
  template <class Body>
  static auto or_leave_world(const detail::GroupCore& group, const Body& body) {
    try {
      return body();
    } catch (const std::bad_alloc&) {
      leave_world(group);
    }
  }
  /// Something that has succeeded, but whose handlers run on the world's executor.
  static detail::Handle finished(const Calls& calls);

  /// Starts the call that `describe(CallBuilder&)` fills in.
  template <class Describe>
  [[gnu::flatten]] Work start(const Describe& describe) const {
    BuiltCall built;
    try {
      CallBuilder builder(group_, kind_, options_);
      describe(builder);
      built = builder.finish();
    } catch (...) {
      post_rejected_and_rethrow();
    }
    return launch(std::move(built));
  }

  /// Starts `count` calls that `describe(CallBuilder&, index)` fills in, or else none. `check` runs first.
  template <class Describe, class Check = void (*)()>
  RecycledVector<Work> start_each(std::size_t count, const Describe& describe, const Check& check = [] {}) const {
    return launch_each(count, std::cref(describe), std::cref(check));  // A function holds a reference with no heap.
  }
  /// `start_each`, with one handle for all the calls.
  template <class... Callbacks>
  Work start_all(std::size_t count, const Callbacks&... callbacks) const {
    const RecycledVector<Work> started = start_each(count, callbacks...);
    return join_all(started);
  }

 private:
  static std::uint64_t key_in(const auto& options) noexcept { return options.key; }
  static std::uint64_t key_in(const MessageOptions& options) noexcept { return options.tag; }
  static std::uint64_t key_in(const AnyTagOptions& /*options*/) noexcept { return 0; }

  [[noreturn]] static void leave_world(const detail::GroupCore& group);
  /// Starts a call that only says that it was rejected, and throws the exception that is being handled.
  [[noreturn]] void post_rejected_and_rethrow() const;
  [[nodiscard]] Work launch(BuiltCall built) const;
  void start_operation(runtime::DescribedCall& call) const;
  RecycledVector<Work> launch_each(std::size_t count, const std::function<void(CallBuilder&, std::size_t)>& describe,
                                   const std::function<void()>& check) const;
  [[nodiscard]] Work join_all(const RecycledVector<Work>& started) const;

  const detail::GroupCore& group_;
  detail::BatchState* batch_;
  const char* name_;
  CallKind kind_;
  CallOptions options_;
};

}  // namespace tutti
