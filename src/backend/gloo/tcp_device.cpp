#include "backend/gloo/tcp_device.hpp"

#include <netdb.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <latch>
#include <optional>
#include <tuple>

#include "backend/gloo/internals.hpp"
#include "backend/gloo/loop_descriptors.hpp"
#include "base/descriptor.hpp"
#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "base/text.hpp"
#include "net/address.hpp"

namespace tutti::gloo_backend {
namespace {

namespace tcp = gloo::transport::tcp;

constexpr long fast_poll_ns = 100'000;

/// Parses a numeric address. Gloo could, but an older one crashes if `getaddrinfo` fails.
tcp::attr parse_address(const std::string& text) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(text.c_str(), nullptr, &hints, &found); error != 0) {
    raise(error == EAI_MEMORY ? errc::exhausted : errc::invalid_argument, "Gloo cannot use the address '{}': {}", text,
          gai_strerror(error));
  }
  tcp::attr address{};
  address.ai_family = found->ai_family;
  address.ai_socktype = found->ai_socktype;
  address.ai_protocol = found->ai_protocol;
  address.ai_addrlen = static_cast<int>(found->ai_addrlen);
  std::memcpy(&address.ai_addr, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

tcp::attr address_for(const std::string& setting, const std::string& otherwise) {
  if (trimmed(setting).empty()) return parse_address(otherwise);
  tcp::attr address{};
  address.iface = trimmed(std::string_view(setting).substr(0, setting.find(',')));
  if (address.iface.empty()) reject("{}='{}' must start with the name of an interface", interface_variable, setting);
  // Gloo would find this out too, but leaks its list of interfaces when it does.
  if (std::ranges::count(net::list_interfaces(net::InterfaceFilter::all), address.iface, &net::Interface::name) == 0) {
    reject("{}='{}': this host has no interface '{}' with an IP address", interface_variable, setting, address.iface);
  }
  return tcp::CreateDeviceAttr(address);
}

}  // namespace

// Gloo's exceptions have no error number, but quote its description.
Shortage shortage_behind(const std::exception& error) noexcept {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return Shortage::memory;
  for (const int number : {EMFILE, ENFILE, ENOMEM, ENOBUFS, ENOSPC, EADDRNOTAVAIL}) {
    if (std::strstr(error.what(), std::strerror(number)) != nullptr) return Shortage::descriptors;
  }
  return Shortage::none;
}

Error io_shortage_error() { return {errc::exhausted, "Gloo's I/O thread ran out of memory or descriptors"}; }

/// Gloo's device, with a timer in its event loop through which the I/O thread is woken and guarded.
class TcpDevice::State final : internals::Handler {
 public:
  explicit State(const tcp::attr& address)
      : device_(internals::new_device(address)),
        loop_(internals::loop_of(*device_)),
        descriptors_(std::in_place, internals::epoll_of(loop_), internals::unwatched_descriptors(loop_)) {
    internals::watch_for_input(loop_, timer_.get(), *this);
    count_fast_polls(1);
    guarded_.wait();
    count_fast_polls(-1);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() override {
    descriptors_.reset();
    // A later Gloo's loop ends only once it has been idle for a while.
    if (!internals::shares_listener) count_fast_polls(1);
    stop_listening();
    internals::shut_down(device_.get());
    kept_.clear();
    device_.reset();
  }

  [[nodiscard]] tcp::Device& device() const noexcept { return *device_; }

  void count_fast_polls(int change) noexcept {
    const std::lock_guard lock(mutex_);
    fast_polls_ += change;
    set_timer();
  }

  void keep_until_end(const std::shared_ptr<gloo::transport::Context>& transport) {
    const std::lock_guard lock(mutex_);
    kept_.push_back(transport);
  }

  void hide_from_children() { descriptors_->update(); }

  void add(Observer& observer) {
    const std::lock_guard lock(mutex_);
    if (is_exhausted()) throw io_shortage_error();
    observers_.emplace(&observer, false);
  }

  void remove(Observer& observer) noexcept {
    const std::lock_guard lock(mutex_);
    observers_.erase(&observer);
  }

  [[nodiscard]] bool is_exhausted() const noexcept { return shortage_ != Shortage::none; }

 private:
  void set_timer() noexcept {
    const timespec period{.tv_sec = 0, .tv_nsec = fast_polls_ > 0 || has_unnotified_ ? fast_poll_ns : 0};
    const itimerspec setting{.it_interval = period, .it_value = period};
    timerfd_settime(timer_.get(), 0, &setting, nullptr);
  }

  void on_ready() override {
    std::uint64_t ticks = 0;
    std::ignore = read(timer_.get(), &ticks, sizeof ticks);
    if (!guarded_.try_wait()) run_guarded();
    if (has_unnotified_) notify_observers();
  }

  /// Shuts the listener down, once. One that cannot accept stays ready, and would keep the loop from all else.
  void stop_listening() {
    if (is_listening_.exchange(false)) internals::shut_down(internals::listener_of(*device_));
  }

  void note_shortage(Shortage shortage) {
    stop_listening();
    std::unique_lock lock(mutex_);
    shortage_ = std::max(shortage_.load(), shortage);
    for (auto& [observer, is_unnotified] : observers_) is_unnotified = true;
    lock.unlock();
    notify_observers();
  }

  void notify_observers() noexcept {
    const std::lock_guard lock(mutex_);
    has_unnotified_ = false;
    for (auto& [observer, is_unnotified] : observers_) {
      is_unnotified = is_unnotified && !observer->on_shortage(shortage_);
      has_unnotified_ |= is_unnotified;
    }
    set_timer();
  }

  /// Re-enters Gloo's loop under an exception handler, on the first tick, and stays there until the device goes. If a
  /// peer goes just as the I/O thread finishes a connection or starts a send, Gloo throws on that thread, where nothing
  /// else catches it and the process would end.
  void run_guarded() {
    guarded_.count_down();
    for (;;) {
      try {
        internals::reenter(loop_);
        return;
      } catch (const std::exception& error) {
        // Any other fault is one peer's, and the launch that uses its connection ends when its group aborts it.
        if (const Shortage shortage = shortage_behind(error); shortage != Shortage::none) note_shortage(shortage);
      }
    }
  }

  Descriptor timer_{timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), "create a timer for Gloo"};
  std::latch guarded_{1};
  std::atomic<bool> is_listening_ = true;

  std::mutex mutex_;  // Guards the timer's setting, and changes to this block.
  int fast_polls_ = 0;
  std::map<Observer*, bool> observers_;  // True for those that have yet to hear of `shortage_`.
  bool has_unnotified_ = false;          // Whether any of `observers_` has yet to hear. Only the I/O thread changes it.
  std::atomic<Shortage> shortage_ = Shortage::none;
  std::vector<std::shared_ptr<gloo::transport::Context>> kept_;

  std::shared_ptr<tcp::Device> device_;
  tcp::Loop& loop_;
  std::optional<LoopDescriptors> descriptors_;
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

void TcpDevice::keep_until_end(const std::shared_ptr<gloo::transport::Context>& transport) noexcept {
  retry_while_out_of_memory([&] { state_->keep_until_end(transport); });
}

void TcpDevice::hide_from_children() { state_->hide_from_children(); }
void TcpDevice::add(Observer& observer) { state_->add(observer); }
void TcpDevice::remove(Observer& observer) noexcept { state_->remove(observer); }
bool TcpDevice::is_exhausted() const noexcept { return state_->is_exhausted(); }
void TcpDevice::count_fast_polls(int change) noexcept { state_->count_fast_polls(change); }

std::shared_ptr<TcpDevice> TcpDevices::get(const std::string& setting, const std::string& address) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<TcpDevice>& known = devices_[{setting, address}];
  std::shared_ptr<TcpDevice> device = known.lock();
  if (!device || device->is_exhausted()) known = device = std::make_shared<TcpDevice>(setting, address);
  return device;
}

}  // namespace tutti::gloo_backend
