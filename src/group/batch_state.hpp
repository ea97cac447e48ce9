#pragma once

#include <tutti/calls.hpp>

#include "async/join.hpp"
#include "world/fast_calls.hpp"

namespace tutti {

/// The calls of a batch that is yet to be submitted.
class detail::BatchState : public Recycled {
 public:
  BatchState() = default;
  BatchState(const BatchState&) = delete;
  BatchState& operator=(const BatchState&) = delete;
  ~BatchState();

  /// Allocates what the next `add` needs.
  void reserve();
  /// Stages a `DescribedCall`.
  void add(Handle call, bool is_fast) noexcept;
  void start(runtime::FastCalls& fast_calls);
  /// Starts the calls, and joins them.
  Handle submit(runtime::FastCalls& fast_calls);

 private:
  /// The calls that have not started.
  [[nodiscard]] std::span<const Handle> staged() const noexcept { return std::span(calls_).subspan(started_); }

  runtime::Handles calls_;
  std::size_t started_ = 0;
  bool has_operation_ = false;
};

}  // namespace tutti
