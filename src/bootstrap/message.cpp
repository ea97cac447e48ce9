#include "bootstrap/message.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/raise.hpp"
#include "net/wait.hpp"

namespace tutti::bootstrap {
namespace {

constexpr std::size_t max_message_bytes = 16 << 20;

struct alignas(cmsghdr) Ancillary {
  std::array<char, CMSG_SPACE(max_fds * sizeof(int))> bytes{};
};

std::optional<std::size_t> first_ready(std::span<const int> fds, short event, const Deadline& limit, Instant until) {
  std::vector<pollfd> watched;
  for (const int fd : fds) watched.push_back({.fd = fd, .events = event, .revents = 0});
  if (!await_any(watched, limit, until)) return std::nullopt;
  std::size_t index = 0;
  while (watched[index].revents == 0) ++index;
  return index;
}

void take_descriptors(msghdr& header, std::vector<Descriptor>& fds) {
  std::array<Descriptor, max_fds> taken;  // First here, so that none leaks if `fds` cannot grow.
  std::size_t count = 0;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      taken.at(count++) = Descriptor(fd);
    }
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) raise(errc::exhausted, "too many open files: raise `ulimit -n`");
  std::ranges::move(std::span(taken).first(count), std::back_inserter(fds));
}

/// As `Stream::send`, with descriptors.
int send_descriptors(const net::Stream& stream, iovec bytes, std::span<const int> fds) noexcept {
  Ancillary ancillary;
  msghdr header{};
  header.msg_iov = &bytes;
  header.msg_iovlen = 1;
  header.msg_control = ancillary.bytes.data();
  header.msg_controllen = CMSG_SPACE(fds.size_bytes());
  cmsghdr* part = CMSG_FIRSTHDR(&header);
  part->cmsg_level = SOL_SOCKET;
  part->cmsg_type = SCM_RIGHTS;
  part->cmsg_len = CMSG_LEN(fds.size_bytes());
  std::memcpy(CMSG_DATA(part), fds.data(), fds.size_bytes());
  const ssize_t sent = ::sendmsg(stream.fd(), &header, MSG_NOSIGNAL);
  return sent < 0 ? -errno : static_cast<int>(sent);
}

}  // namespace

/// As `Stream::receive`, but also takes the descriptors that come with the bytes.
int MessageReader::receive(net::Stream& stream, iovec room) {
  if (stream.is_encrypted()) return stream.receive(std::span(&room, 1));
  Ancillary ancillary;
  msghdr header{};
  header.msg_iov = &room;
  header.msg_iovlen = 1;
  header.msg_control = ancillary.bytes.data();
  header.msg_controllen = ancillary.bytes.size();
  const ssize_t received = ::recvmsg(stream.fd(), &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (received < 0) return -errno;
  take_descriptors(header, message_.fds);
  return static_cast<int>(received);
}

MessageReader::Status MessageReader::fill(net::Stream& stream, std::span<char> buffer, std::size_t& filled) {
  while (filled < buffer.size()) {
    const int result = receive(stream, {.iov_base = buffer.data() + filled, .iov_len = buffer.size() - filled});
    if (net::would_block(result)) return Status::pending;
    if (result < 0 && is_shortage(-result)) {
      errno = -result;
      raise_errno("receive from another rank");
    }
    if (result <= 0) return Status::ended;
    filled += result;
  }
  return Status::done;
}

MessageReader::Status MessageReader::advance(net::Stream& stream) {
  const Status status = fill(stream, {reinterpret_cast<char*>(&length_), sizeof length_}, length_filled_);
  if (status != Status::done) return status;
  if (length_ > max_bytes_) return Status::ended;
  message_.text.resize(length_);
  return fill(stream, message_.text, text_filled_);
}

std::optional<std::size_t> await_readable(std::span<const int> fds, const Deadline& limit, Instant until) {
  return first_ready(fds, POLLIN, limit, until);
}

bool send_message(net::Stream& stream, std::string_view text, std::span<const int> fds, const Deadline& limit) {
  std::string bytes = ByteWriter().text(text).bytes();
  for (std::size_t done = 0; done < bytes.size();) {
    iovec rest{.iov_base = bytes.data() + done, .iov_len = bytes.size() - done};
    const int result =
        done == 0 && !fds.empty() ? send_descriptors(stream, rest, fds) : stream.send(std::span(&rest, 1));
    if (result >= 0) {
      done += result;
    } else if (net::would_block(result)) {
      first_ready(std::array{stream.fd()}, POLLOUT, limit, never);
    } else if (result == -EPIPE || result == -ECONNRESET || result == -ETIMEDOUT || result == -EHOSTUNREACH) {
      return false;
    } else {
      errno = result == -EIO ? ENOMEM : -result;  // TLS fails to encrypt only for want of memory.
      raise_errno("send to another rank");
    }
  }
  return true;
}

std::optional<Message> receive_message(net::Stream& stream, const Deadline& limit) {
  for (MessageReader reader(max_message_bytes);;) {
    if (!stream.holds_input()) await_readable(std::array{stream.fd()}, limit);
    const MessageReader::Status status = reader.advance(stream);
    if (status == MessageReader::Status::done) return reader.take();
    if (status == MessageReader::Status::ended) return std::nullopt;
  }
}

bool await_any(std::vector<pollfd>& watched, const Deadline& limit, Instant until) {
  watched.emplace_back();
  const net::WaitEnd end = net::poll_within(watched, limit, until);
  watched.pop_back();
  if (end == net::WaitEnd::event) return true;
  if (end == net::WaitEnd::cancelled) raise(errc::aborted, "start-up was cancelled");
  // The kernel refuses to wait if it lacks memory, or for more descriptors than the process may have.
  if (Clock::now() < std::min(until, limit.deadline)) {
    raise(errc::exhausted, "cannot wait on {} sockets", watched.size() + 1);
  }
  if (end == net::WaitEnd::timed_out) raise(errc::timeout, "start-up timed out");
  return false;
}

}  // namespace tutti::bootstrap
