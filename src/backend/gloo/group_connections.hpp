#pragma once

#include <tutti/backend.hpp>

#include <atomic>
#include <memory>
#include <mutex>

#include "backend/gloo/tcp_device.hpp"

namespace gloo {
class Context;
namespace transport {
class Pair;
class UnboundBuffer;
}  // namespace transport
}  // namespace gloo

namespace tutti::gloo_backend {

/// One group's connections, as a Gloo context whose every wait can be interrupted. It belongs to one thread, which
/// must block SIGPIPE; only `interrupt` may be called from others.
///
/// It differs from Gloo's own context in one more way: an empty transfer sends nothing and waits for nobody.
class GroupConnections final : TcpDevice::Observer {
 public:
  /// Connects to every other rank, each of which must do the same. After a failure, call `close`.
  void connect(std::shared_ptr<TcpDevice> device, const BackendContext& group);

  [[nodiscard]] bool connected() const noexcept { return connected_; }

  /// The context for Gloo's collectives. When one of them throws, Gloo has stopped using its buffers.
  [[nodiscard]] const std::shared_ptr<gloo::Context>& context() const noexcept { return context_; }

  /// Makes the current wait, and every later one, throw `errc::aborted`.
  void interrupt() noexcept;

  /// Throws `aborted` if `interrupt` has been called, or `exhausted` after a shortage on the I/O thread.
  void check() const;

  /// Drops the connections, if there are any.
  void close() noexcept;

 private:
  class Buffer;
  class Transport;
  class Context;

  /// Runs `wait` with `slot` set to `target`, which tells `interrupt` what to wake.
  template <class Target, class Wait>
  void interruptibly(Target*& slot, Target& target, Wait wait);

  [[nodiscard]] std::string listen();
  void connect_to(int peer, std::string_view address_list);
  bool on_shortage(Shortage shortage) noexcept override;

  // The caller of these two holds `mutex_`.
  void throw_if_stopped() const;
  void abort_wait() noexcept;

  std::shared_ptr<TcpDevice> device_;
  std::shared_ptr<gloo::transport::Context> transport_;
  std::shared_ptr<gloo::Context> context_;
  std::atomic<bool> connected_ = false;
  bool has_unfinished_connection_ = false;

  mutable std::mutex mutex_;  // Guards what follows.
  bool interrupted_ = false;
  bool has_shortage_ = false;
  gloo::transport::Pair* connecting_ = nullptr;
  gloo::transport::UnboundBuffer* awaited_ = nullptr;
};

}  // namespace tutti::gloo_backend
