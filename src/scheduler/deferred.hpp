#pragma once

#include "base/list.hpp"

namespace tutti::runtime {

/// Work that waits for the end of a progress pass, when all that the pass brought is known.
class Deferred : public Hook<> {
 public:
  virtual void run_deferred() = 0;

 protected:
  ~Deferred() = default;
};

}  // namespace tutti::runtime
