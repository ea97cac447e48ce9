#pragma once

#include <tutti/error.hpp>

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace gloo::transport {
class Context;
}

namespace tutti::gloo_backend {

inline constexpr const char* interface_variable = "GLOO_SOCKET_IFNAME";

enum class Shortage : std::uint8_t {
  none,
  descriptors,  ///< Descriptors, ports or kernel buffers, which only new connections need.
  memory,
};

/// What Gloo lacked, if that is why it threw `error`.
Shortage shortage_behind(const std::exception& error) noexcept;

/// The error for a group that a shortage on the I/O thread has stopped.
Error io_shortage_error();

/// A local address, and the thread on which Gloo does all the I/O of the connections made from it.
class TcpDevice {
 public:
  /// While one exists, the I/O thread wakes far more often. Gloo frees a socket only when that thread next wakes, which
  /// an idle one does every 10 ms, and that is paid for each peer, to connect and again to close.
  class FastPollGuard {
   public:
    explicit FastPollGuard(TcpDevice& device) noexcept : device_(device) { device_.count_fast_polls(1); }
    FastPollGuard(const FastPollGuard&) = delete;
    FastPollGuard& operator=(const FastPollGuard&) = delete;
    ~FastPollGuard() { device_.count_fast_polls(-1); }

   private:
    TcpDevice& device_;
  };

  /// Hears of a shortage on the I/O thread, which cannot tell whose connection it was serving.
  class Observer {
   public:
    /// Called on the I/O thread, so it must not wait for a lock. Returns false to be called again.
    virtual bool on_shortage(Shortage shortage) noexcept = 0;

   protected:
    ~Observer() = default;
  };

  /// Opens a device on the first interface named in `setting`, the value of `interface_variable`, or on `address` if
  /// that is blank. The I/O thread inherits the caller's signal mask, which must block SIGPIPE.
  TcpDevice(const std::string& setting, const std::string& address);
  TcpDevice(const TcpDevice&) = delete;
  TcpDevice& operator=(const TcpDevice&) = delete;
  ~TcpDevice();

  /// Makes the transport that holds one group's connections. It must not outlive the device.
  [[nodiscard]] std::shared_ptr<gloo::transport::Context> new_transport(int rank, int size);
  /// Keeps a transport until the I/O thread has ended, since Gloo cannot cancel a connection that it is making.
  void keep_until_end(const std::shared_ptr<gloo::transport::Context>& transport) noexcept;

  /// Makes the sockets that are open now close in a child process.
  void hide_from_children();

  /// Subscribes `observer` to shortages. Throws `exhausted` if there has already been one.
  void add(Observer& observer);
  void remove(Observer& observer) noexcept;
  /// Whether the I/O thread has met a shortage, after which it takes no new group.
  [[nodiscard]] bool is_exhausted() const noexcept;

 private:
  class State;

  void count_fast_polls(int change) noexcept;

  std::unique_ptr<State> state_;
};

/// The devices that some group is using. Safe from any thread.
class TcpDevices {
 public:
  /// The device for these arguments. A new one is made if no group holds one, or if that has met a shortage.
  std::shared_ptr<TcpDevice> get(const std::string& setting, const std::string& address);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<TcpDevice>> devices_;
};

}  // namespace tutti::gloo_backend
