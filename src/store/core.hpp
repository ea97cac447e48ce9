#pragma once

#include <tutti/store.hpp>

#include "store/backends/tcp_client.hpp"
#include "store/worker.hpp"

namespace tutti::detail {

/// What the copies of a `Store` share.
struct StoreCore {
  /// The core of `store`. Throws if that is no store.
  static const StoreCore& of(const Store& store);
  /// A core with a new worker, and no backend as yet.
  static StoreCore on(LoopRef loop, const StoreOptions& options);
  /// `timeout`, or else `otherwise`. Throws unless that is positive.
  static Duration checked(Timeout timeout, Duration otherwise);

  [[nodiscard]] Store handle() const;
  /// The backend as a TCP client. Null if it is not one.
  [[nodiscard]] stores::TcpClient* client() const noexcept { return dynamic_cast<stores::TcpClient*>(backend.get()); }
  [[nodiscard]] Handle start(stores::StoreRequest request) const;

  std::shared_ptr<stores::Worker> worker;
  std::shared_ptr<StoreBackend> backend{};
  std::string prefix{};
  Duration timeout;
};

}  // namespace tutti::detail
