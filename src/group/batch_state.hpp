#pragma once

#include <tutti/calls.hpp>

#include "operation/operation.hpp"

namespace tutti {

/// The calls of a batch that is yet to be submitted.
class detail::BatchState {
 public:
  BatchState() = default;
  BatchState(const BatchState&) = delete;
  BatchState& operator=(const BatchState&) = delete;
  ~BatchState();

  /// Allocates what the next `add` needs.
  void reserve();
  void add(runtime::Operation& operation, Handle handle) noexcept;
  void start();
  /// Starts the calls, and joins them.
  Handle submit();

 private:
  std::vector<runtime::Operation*> operations_;
  std::vector<Handle> handles_;
};

}  // namespace tutti
