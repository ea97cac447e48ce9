#pragma once

// Fault injection, for tests and demonstrations. Clients can ask for it only under `--inject-faults`.

#include <tutti/tutti.hpp>

#include <cstdint>
#include <stdexcept>

#include "net.hpp"

namespace inference {

/// What a request makes one rank do during the forward pass.
struct InjectedFault {
  enum class Kind : std::int16_t { none, exception, stall };
  Kind kind = Kind::none;
  std::int16_t rank = 0;

  [[nodiscard]] bool strikes(const tutti::Group& scope) const { return kind != Kind::none && rank == scope.rank(); }
};

/// Throws, or keeps this rank from its next call for as long as the scope lasts.
inline asio::awaitable<void> inject(InjectedFault fault, tutti::Group scope) {
  if (fault.kind == InjectedFault::Kind::exception) throw std::runtime_error("an injected exception");
  co_await scope.ended();
}

}  // namespace inference
