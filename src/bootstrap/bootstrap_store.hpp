#pragma once

#include <memory>

#include "bootstrap/job.hpp"
#include "net/address.hpp"
#include "store/backends/tcp_server.hpp"

namespace tutti::bootstrap {

/// The store in which the ranks of a job find rank 0, as start-up uses it: blocking, and under the job's own prefix.
/// Its members throw `timeout` or `aborted` when the `Deadline` that it was opened with runs out.
class BootstrapStore {
 public:
  BootstrapStore() = default;
  BootstrapStore(const BootstrapStore&) = delete;
  BootstrapStore& operator=(const BootstrapStore&) = delete;
  virtual ~BootstrapStore() = default;

  /// The value of `key`. Empty if the key is missing, or while a store that rank 0 serves cannot be reached.
  virtual std::string read(const std::string& key) = 0;
  /// As `read`, but also empty if the store has not answered within `wait`.
  virtual std::string read_briefly(const std::string& key, Duration wait) = 0;
  /// Sets the key if it holds `expected`, where empty stands for missing. Returns whether it did.
  virtual bool replace(const std::string& key, const std::string& expected, const std::string& desired) = 0;
  /// Tries briefly to delete `keys`, even after the deadline.
  virtual void erase(std::initializer_list<const char*> keys) noexcept = 0;

  /// For messages: where the store is, and why it could not be reached if the last try failed.
  [[nodiscard]] virtual std::string describe() const = 0;
  /// For the end of a timeout's message: why other hosts cannot meet here. Usually empty.
  [[nodiscard]] virtual std::string reachability_hint() const { return {}; }
  /// The address of the store's host, if the store is on the network.
  [[nodiscard]] virtual net::Address server() const = 0;
};

/// Opens the store at `job.store_location`. If this rank is to serve it, it does so for as long as the result lives.
/// In an elastic job it never does: see `serve_store`.
std::unique_ptr<BootstrapStore> open_bootstrap_store(const Job& job, const Deadline& limit);

/// Serves the TCP store of `job` from this host. Throws if the host lacks the store's address, or the port is taken.
std::unique_ptr<stores::TcpServer> serve_store(const Job& job, const Deadline& limit);

}  // namespace tutti::bootstrap
