#include "transport/tcp/io_batcher.hpp"

#include <liburing.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/descriptor.hpp"

namespace tutti::transport::tcp {
namespace {

constexpr unsigned ring_entries = 64;
constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL;

void run_directly(Io& io) noexcept {
  const std::span parts(io.message.msg_iov, io.message.msg_iovlen);
  io.result = io.is_send ? io.stream->send(parts) : io.stream->receive(parts);
}

void prepare(io_uring_sqe* entry, Io& io) noexcept {
  const iovec& only = *io.message.msg_iov;
  const int fd = io.stream->fd();
  if (io.message.msg_iovlen > 1) {
    io.is_send ? ::io_uring_prep_sendmsg(entry, fd, &io.message, send_flags)
               : ::io_uring_prep_recvmsg(entry, fd, &io.message, MSG_DONTWAIT);
  } else {
    io.is_send ? ::io_uring_prep_send(entry, fd, only.iov_base, only.iov_len, send_flags)
               : ::io_uring_prep_recv(entry, fd, only.iov_base, only.iov_len, MSG_DONTWAIT);
  }
  ::io_uring_sqe_set_data(entry, &io);
}

}  // namespace

void IoBatcher::CloseRing::operator()(io_uring* ring) const noexcept {
  const std::unique_ptr<io_uring> owner(ring);
  ::io_uring_queue_exit(ring);
}

IoBatcher::IoBatcher(bool may_use_io_uring) {
  if (may_use_io_uring) open_ring();
}

/// Opens the ring, and returns an `errno` or 0. A sandbox may allow a ring and yet forbid its use, so this tries it.
int IoBatcher::open_ring() {
  auto ring = std::make_unique<io_uring>();
  if (const int result = ::io_uring_queue_init(ring_entries, ring.get(), 0); result < 0) return -result;
  ring_.reset(ring.release());
  std::array<int, 2> ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  std::array owners{net::Stream(Descriptor(ends[0])), net::Stream(Descriptor(ends[1]))};
  char byte = 0;
  iovec buffer{.iov_base = &byte, .iov_len = 1};
  Io trial{.stream = owners.data(), .is_send = true, .message = {}, .result = -EPERM};
  trial.message.msg_iov = &buffer;
  trial.message.msg_iovlen = 1;
  run_in_ring(std::span(&trial, 1));
  if (trial.result == 1) return 0;
  ring_.reset();
  return -trial.result;
}

std::optional<std::string> IoBatcher::io_uring_unavailable_reason() {
  const int error = IoBatcher(/*may_use_io_uring=*/false).open_ring();
  return error == 0 ? std::nullopt : std::optional(std::generic_category().message(error));
}

/// Runs `batch` through io_uring, and returns how many entries ran. If that is not all, the ring is given up.
std::size_t IoBatcher::run_in_ring(std::span<Io> batch) noexcept {
  for (Io& io : batch) prepare(::io_uring_get_sqe(ring_.get()), io);
  const std::size_t submitted = std::max(::io_uring_submit(ring_.get()), 0);
  for (std::size_t reaped = 0; reaped < submitted;) {
    io_uring_cqe* completion = nullptr;
    if (::io_uring_wait_cqe(ring_.get(), &completion) != 0) continue;
    static_cast<Io*>(::io_uring_cqe_get_data(completion))->result = completion->res;
    ::io_uring_cqe_seen(ring_.get(), completion);
    ++reaped;
  }
  if (submitted < batch.size()) ring_.reset();
  return submitted;
}

void IoBatcher::run(std::span<Io> batch) noexcept {
  while (ring_ && batch.size() > 1 && !batch.front().stream->is_encrypted()) {
    batch = batch.subspan(run_in_ring(batch.first(std::min<std::size_t>(batch.size(), ring_entries))));
  }
  for (Io& io : batch) run_directly(io);
}

}  // namespace tutti::transport::tcp
