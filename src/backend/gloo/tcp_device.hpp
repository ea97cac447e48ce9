#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace gloo::transport {
class Context;
}

namespace tutti::gloo_backend {

inline constexpr const char* interface_variable = "GLOO_SOCKET_IFNAME";

/// A local address, and the thread on which Gloo does all the I/O of the connections made from it.
class TcpDevice {
 public:
  /// Gloo lets go of a socket only when its I/O thread next wakes, which an idle one does every 10 ms. That is paid
  /// for each peer, to connect and again to close. While a `Hurry` exists the thread wakes far more often.
  class Hurry {
   public:
    explicit Hurry(TcpDevice& device) noexcept : device_(device) { device_.count_hurries(1); }
    Hurry(const Hurry&) = delete;
    Hurry& operator=(const Hurry&) = delete;
    ~Hurry() { device_.count_hurries(-1); }

   private:
    TcpDevice& device_;
  };

  /// On the first interface named in `setting`, the value of `interface_variable`; on `address` if that is blank.
  /// The I/O thread inherits the caller's signal mask, which must block SIGPIPE.
  TcpDevice(const std::string& setting, const std::string& address);
  TcpDevice(const TcpDevice&) = delete;
  TcpDevice& operator=(const TcpDevice&) = delete;
  ~TcpDevice();

  /// Room for one group's connections. It must not outlive this.
  [[nodiscard]] std::shared_ptr<gloo::transport::Context> new_transport(int rank, int size);

 private:
  class State;

  void count_hurries(int change) noexcept;

  std::unique_ptr<State> state_;
};

/// The devices that some group is using. Safe from any thread.
class TcpDevices {
 public:
  /// The one for these arguments, which is made if no group holds it.
  std::shared_ptr<TcpDevice> get(const std::string& setting, const std::string& address);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<TcpDevice>> devices_;
};

}  // namespace tutti::gloo_backend
