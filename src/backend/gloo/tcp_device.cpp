#include "backend/gloo/tcp_device.hpp"

#include <gloo/transport/tcp/device.h>
#include <ifaddrs.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <latch>
#include <tuple>

#include "base/descriptor.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::gloo_backend {
namespace {

namespace tcp = gloo::transport::tcp;

constexpr long hurried_tick_ns = 100'000;

/// Gloo's device keeps its event loop private. An explicit instantiation is the one place that may name it.
tcp::Loop& loop_of(tcp::Device& device);

template <auto Member>
struct LoopAccess {
  friend tcp::Loop& loop_of(tcp::Device& device) { return *(device.*Member); }
};
template struct LoopAccess<&tcp::Device::loop_>;

/// Gloo would find this out too, but leaks its list of interfaces when it does.
bool has_ip_address(const std::string& interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) raise_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_name != interface) continue;
    if (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6) return true;
  }
  return false;
}

tcp::attr address_for(const std::string& setting, const std::string& otherwise) {
  tcp::attr address{};
  if (trimmed(setting).empty()) {
    address.hostname = otherwise;
    return tcp::CreateDeviceAttr(address);
  }
  address.iface = trimmed(std::string_view(setting).substr(0, setting.find(',')));
  if (address.iface.empty()) reject("{}='{}' must start with the name of an interface", interface_variable, setting);
  if (!has_ip_address(address.iface)) {
    reject("{}='{}': this host has no interface '{}' with an IP address", interface_variable, setting, address.iface);
  }
  return tcp::CreateDeviceAttr(address);
}

}  // namespace

/// Gloo's device, with a timer in its event loop through which the I/O thread is woken and guarded.
class TcpDevice::State final : tcp::Handler {
 public:
  explicit State(const tcp::attr& address) : device_(std::make_shared<tcp::Device>(address)), loop_(loop_of(*device_)) {
    loop_.registerDescriptor(timer_.get(), EPOLLIN, this);
    count_hurries(1);
    guarded_.wait();
    count_hurries(-1);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() override {
    count_hurries(1);
    device_.reset();
  }

  [[nodiscard]] tcp::Device& device() const noexcept { return *device_; }

  void count_hurries(int change) noexcept {
    const std::lock_guard lock(mutex_);
    hurries_ += change;
    const timespec period{.tv_sec = 0, .tv_nsec = hurries_ > 0 ? hurried_tick_ns : 0};
    const itimerspec setting{.it_interval = period, .it_value = period};
    timerfd_settime(timer_.get(), 0, &setting, nullptr);
  }

 private:
  void handleEvents(int /*events*/) override {
    std::uint64_t ticks = 0;
    std::ignore = read(timer_.get(), &ticks, sizeof ticks);
    if (!guarded_.try_wait()) run_guarded();
  }

  /// If a peer goes just as the I/O thread finishes a connection or starts a send, Gloo throws on that thread, where
  /// nothing catches it and the process would end. So on its first tick, before it has any connection, the thread
  /// re-enters its own loop under a handler and stays there until the device goes.
  void run_guarded() {
    guarded_.count_down();
    for (;;) {
      try {
        loop_.run();
        return;
      } catch (const std::exception&) {
        // Only that peer's connection is affected, and the launch that uses it ends when the engine aborts it.
      }
    }
  }

  Descriptor timer_{timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "create a timer for Gloo"};
  std::latch guarded_{1};
  std::mutex mutex_;  // Guards `hurries_` and the timer's setting.
  int hurries_ = 0;
  std::shared_ptr<tcp::Device> device_;
  tcp::Loop& loop_;
};

TcpDevice::TcpDevice(const std::string& setting, const std::string& address) {
  try {
    state_ = std::make_unique<State>(address_for(setting, address));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    raise(errc::exhausted, "cannot start Gloo's TCP device: {}", error.what());
  }
}

TcpDevice::~TcpDevice() = default;

std::shared_ptr<gloo::transport::Context> TcpDevice::new_transport(int rank, int size) {
  return state_->device().createContext(rank, size);
}

void TcpDevice::count_hurries(int change) noexcept { state_->count_hurries(change); }

std::shared_ptr<TcpDevice> TcpDevices::get(const std::string& setting, const std::string& address) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<TcpDevice>& known = devices_[{setting, address}];
  std::shared_ptr<TcpDevice> device = known.lock();
  if (!device) known = device = std::make_shared<TcpDevice>(setting, address);
  return device;
}

}  // namespace tutti::gloo_backend
