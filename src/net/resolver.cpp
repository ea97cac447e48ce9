#include "net/resolver.hpp"

#include <netdb.h>

#include <array>
#include <cerrno>
#include <memory>

#include "base/raise.hpp"
#include "base/thread.hpp"
#include "net/wait.hpp"

namespace tutti::net {
namespace {

/// One call of `getaddrinfo`.
class Lookup {
 public:
  explicit Lookup(std::string host) noexcept : host_(std::move(host)) {}

  void run(int flags) noexcept {
    addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    errno = 0;
    status_ = ::getaddrinfo(host_.c_str(), nullptr, &hints, &first);
    error_number_ = status_ == EAI_MEMORY ? ENOMEM : errno;
    entries_.reset(first);
  }

  [[nodiscard]] std::vector<Address> addresses(std::uint16_t port) const {
    // glibc may report a file or socket that it could not open as a name that does not exist.
    if (status_ != 0 && is_shortage(error_number_)) {
      raise(errc::exhausted, "cannot resolve the host name '{}': {}", host_,
            std::generic_category().message(error_number_));
    }
    if (status_ != 0) reject("cannot resolve the host name '{}': {}", host_, ::gai_strerror(status_));
    std::vector<Address> found;
    for (const addrinfo* entry = entries_.get(); entry != nullptr; entry = entry->ai_next) {
      found.push_back(Address(entry->ai_addr).with_port(port));
    }
    return found;
  }

 private:
  std::string host_;
  int status_ = 0;
  int error_number_ = 0;
  std::unique_ptr<addrinfo, void (*)(addrinfo*)> entries_{nullptr, ::freeaddrinfo};
};

}  // namespace

bool is_literal(std::string_view host) noexcept {
  return host.find(':') != std::string_view::npos || host.find_first_not_of("0123456789.") == std::string_view::npos;
}

std::vector<Address> resolve(const std::string& host, std::uint16_t port, const Deadline& limit) {
  const auto lookup = std::make_shared<Lookup>(host);
  if (is_literal(host)) {
    lookup->run(AI_NUMERICHOST);
    return lookup->addresses(port);
  }
  // `getaddrinfo` has no deadline, and cannot be interrupted.
  const auto done = std::make_shared<Doorbell>();
  std::thread thread = start_thread("tutti-resolve", [lookup, done] {
    lookup->run(0);
    done->ring();
  });
  std::array<pollfd, 2> watched{{{.fd = done->fd(), .events = POLLIN, .revents = 0}, {}}};
  const WaitEnd end = poll_within(watched, limit);
  if (watched[0].revents != 0) {
    thread.join();
    return lookup->addresses(port);
  }
  thread.detach();
  if (end == WaitEnd::cancelled) raise(errc::aborted, "the look-up of the host name '{}' was cancelled", host);
  raise(errc::timeout, "cannot resolve the host name '{}': the name server did not answer in time", host);
}

}  // namespace tutti::net
