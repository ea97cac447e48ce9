#pragma once

#include <tutti/group.hpp>

#include <atomic>
#include <functional>

namespace tutti::checkpoint {

/// What the body of a background call works with. Its members block.
class Background {
 public:
  Background(Group group, const char* name, const CallOptions& options, const std::atomic<bool>& is_abandoned) noexcept
      : group_(std::move(group)),
        name_(name),
        options_{.timeout = options.timeout, .site = options.site},
        is_abandoned_(is_abandoned) {}

  /// A group of the caller's ranks that serves only this call, and the options for its calls.
  [[nodiscard]] const Group& group() const noexcept { return group_; }
  [[nodiscard]] const CallOptions& options() const noexcept { return options_; }

  /// Runs `step` on every rank. If it throws on any, all throw the error of the lowest.
  void run_on_all(const std::function<void()>& step) const;
  [[nodiscard]] bool has_agreed_to_fail() const noexcept { return has_agreed_to_fail_; }
  /// Throws if the caller's memory may no longer be touched.
  void check_wanted() const;
  /// Waits for the call that makes `tensor`, and returns that.
  [[nodiscard]] Tensor await(const Input& tensor) const;

 private:
  Group group_;
  const char* name_;
  CallOptions options_;
  const std::atomic<bool>& is_abandoned_;
  mutable std::atomic<bool> has_agreed_to_fail_ = false;
};

/// Starts a collective of `group` whose `body` runs on a thread of its own. If any of the `tensors` that it uses is
/// borrowed, dropping the last handle aborts it on every rank, and returns once `body` has been destroyed.
Work start_in_background(const Group& group, const char* name, const CallOptions& options,
                         const std::vector<Input>& tensors, std::function<void(const Background&)> body);

}  // namespace tutti::checkpoint
