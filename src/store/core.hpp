#pragma once

#include <tutti/store.hpp>

#include "bootstrap/store_location.hpp"
#include "store/backends/tcp_client.hpp"
#include "store/worker.hpp"

namespace tutti::detail {

/// What the copies of a `Store` share.
struct StoreCore {
  /// Throws if `store` is none.
  static const StoreCore& of(const Store& store);
  /// Without a backend as yet.
  static StoreCore on(const asio::any_io_executor& executor, const StoreOptions& options);
  /// Throws unless it is positive.
  static Duration checked(Timeout timeout, Duration otherwise);

  [[nodiscard]] Store handle() const;
  /// Null unless it is a TCP store.
  [[nodiscard]] stores::TcpClient* client() const noexcept { return dynamic_cast<stores::TcpClient*>(backend.get()); }
  [[nodiscard]] Handle start(stores::StoreRequest chore) const;
  /// Makes this the store that a job meets in.
  void use_for_bootstrap(bootstrap::StoreLocation& store_location) const;

  std::shared_ptr<stores::Worker> worker;
  std::shared_ptr<StoreBackend> backend{};
  std::string prefix{};
  Duration timeout;
};

}  // namespace tutti::detail
