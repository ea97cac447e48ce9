#pragma once

#include "base/list.hpp"

namespace tutti::runtime {

/// Work that no descriptor announces, and so is polled in every pass for as long as it is linked.
class Polled : public Hook<> {
 public:
  /// Returns whether the work has got any further.
  virtual bool poll() = 0;

 protected:
  ~Polled() = default;
};

}  // namespace tutti::runtime
