#include "backend/gloo/group_connections.hpp"

#include <gloo/context.h>
#include <gloo/transport/context.h>

#include <chrono>

#include "backend/gloo/collectives.hpp"
#include "backend/gloo/internals.hpp"
#include "base/bytes.hpp"
#include "base/raise.hpp"
#include "base/shortage.hpp"

namespace tutti::gloo_backend {
namespace {

using gloo::transport::UnboundBuffer;
using std::chrono::milliseconds;

/// The timeout given to Gloo, since Tutti keeps deadlines itself. Gloo's own value for "none", and the largest one,
/// both expire at once.
constexpr milliseconds forever = std::chrono::years(10);

/// Closes every connection and wakes a thread that is making one, as Gloo does when any wait times out.
void force_timeout(gloo::transport::Context& transport) noexcept {
  try {
    retry_while_out_of_memory([&] { transport.createUnboundBuffer(nullptr, 0)->waitRecv(milliseconds(0)); });
  } catch (const std::exception&) {
    // The exception is the timeout that was wanted.
  }
}

}  // namespace

template <class Target, class Wait>
void GroupConnections::interruptibly(Target*& slot, Target& target, Wait wait) {
  std::unique_lock lock(mutex_);
  throw_if_stopped();
  slot = &target;
  lock.unlock();
  std::exception_ptr failure;
  try {
    wait();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  slot = nullptr;
  throw_if_stopped();
  if (failure) std::rethrow_exception(failure);
}

/// Gloo's buffer, but an aborted wait throws. Gloo's own returns false, which its collectives take for success.
/// Destroying the real buffer, as the stack unwinds, waits until the I/O thread has let go of the memory.
class GroupConnections::Buffer final : public UnboundBuffer {
 public:
  Buffer(GroupConnections& connections, void* data, std::size_t bytes)
      : UnboundBuffer(data, bytes),
        connections_(connections),
        real_(connections.transport_->createUnboundBuffer(data, bytes)) {}

  void send(int to, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    if (bytes == 0) return;
    real_->send(to, slot, offset, bytes);
    ++sends_;
  }

  void recv(int from, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    if (bytes == 0) return;
    real_->recv(from, slot, offset, bytes);
    ++receives_;
  }

  void recv(std::vector<int> from, std::uint64_t slot, std::size_t offset, std::size_t bytes) override {
    real_->recv(std::move(from), slot, offset, bytes);
    ++receives_;
  }

  bool waitSend(int* to, milliseconds timeout) override {
    return wait_for_one(sends_, [&] { real_->waitSend(to, timeout); });
  }

  bool waitRecv(int* from, milliseconds timeout) override {
    return wait_for_one(receives_, [&] { real_->waitRecv(from, timeout); });
  }

  void abortWaitSend() override { connections_.interrupt(); }
  void abortWaitRecv() override { connections_.interrupt(); }

 private:
  /// Waits for one of the `pending` transfers. With none, the caller awaits an empty transfer, so this returns at once.
  template <class Wait>
  bool wait_for_one(int& pending, Wait wait) {
    if (pending > 0) {
      --pending;
      connections_.interruptibly(connections_.awaited_, *real_, wait);
    }
    return true;
  }

  GroupConnections& connections_;
  std::unique_ptr<UnboundBuffer> real_;
  int sends_ = 0;
  int receives_ = 0;
};

/// Gloo's transport, but with our buffers, so that those which a collective makes for itself are ours too.
class GroupConnections::Transport final : public gloo::transport::Context {
 public:
  explicit Transport(GroupConnections& connections)
      : gloo::transport::Context(connections.transport_->rank, connections.transport_->size),
        connections_(connections) {}

  std::unique_ptr<gloo::transport::Pair>& getPair(int peer) override { return connections_.transport_->getPair(peer); }
  std::unique_ptr<gloo::transport::Pair>& createPair(int peer) override {
    return connections_.transport_->createPair(peer);
  }

  std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* data, std::size_t bytes) override {
    return std::make_unique<Buffer>(connections_, data, bytes);
  }

 private:
  GroupConnections& connections_;
};

class GroupConnections::Context final : public gloo::Context {
 public:
  explicit Context(GroupConnections& connections)
      : gloo::Context(connections.transport_->rank, connections.transport_->size) {
    transportContext_ = std::make_shared<Transport>(connections);
    setTimeout(forever);
  }
};

// Gloo's connectFullMesh takes the same steps, but hides the transport until it returns and so cannot be interrupted.
void GroupConnections::connect(std::shared_ptr<TcpDevice> device, const BackendContext& group) {
  device_ = std::move(device);
  device_->add(*this);
  transport_ = device_->new_transport(group.rank, group.size);
  transport_->setTimeout(forever);
  context_ = std::make_shared<Context>(*this);
  if (group.size > 1) {
    const std::vector<std::string> address_lists = group.all_gather(listen());
    const TcpDevice::FastPollGuard fast_poll(*device_);
    for (int peer = 0; peer < group.size; ++peer) {
      if (peer != group.rank) connect_to(peer, address_lists[peer]);
    }
    device_->hide_from_children();
    run(context_, {.kind = CallKind::barrier});  // Now every peer has accepted its connection, which `close` relies on.
  }
  connected_ = true;
}

void GroupConnections::connect_to(int peer, std::string_view address_list) {
  ByteReader addresses(address_list);
  for (int skipped = 0; skipped < transport_->rank; ++skipped) addresses.text();
  const std::vector<char> address = addresses.values<char>();
  gloo::transport::Pair& pair = *transport_->getPair(peer);
  if (address.size() != pair.address().bytes().size()) {
    raise(errc::mismatch, "ranks {} and {} were built with versions of Gloo that cannot connect", transport_->rank,
          peer);
  }
  has_unfinished_connection_ = true;
  interruptibly(connecting_, pair, [&] { pair.connect(address); });
  has_unfinished_connection_ = false;
}

/// Makes an address for each peer to connect to. Returns them in rank order, with an empty one for this rank.
std::string GroupConnections::listen() {
  ByteWriter address_list;
  try {
    for (int peer = 0; peer < transport_->size; ++peer) {
      address_list.values(peer == transport_->rank ? std::vector<char>()
                                                   : transport_->createPair(peer)->address().bytes());
    }
  } catch (const std::exception& error) {
    raise(errc::exhausted, "Gloo cannot listen for {} peers: {}", transport_->size - 1, error.what());
  }
  device_->hide_from_children();
  return address_list.bytes();
}

void GroupConnections::interrupt() noexcept {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  // An older Gloo ends the process if a connection is reset before it is accepted, so closing will not do there.
  if (connecting_ != nullptr && !internals::shares_listener) force_timeout(*transport_);
  abort_wait();
}

bool GroupConnections::on_shortage(Shortage shortage) noexcept {
  if (connected_ && shortage != Shortage::memory) return true;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  has_shortage_ = true;
  abort_wait();
  return true;
}

void GroupConnections::abort_wait() noexcept {
  if (connecting_ != nullptr && internals::shares_listener) connecting_->close();
  if (awaited_ == nullptr) return;
  awaited_->abortWaitSend();
  awaited_->abortWaitRecv();
}

void GroupConnections::throw_if_stopped() const {
  if (has_shortage_) throw io_shortage_error();
  if (interrupted_) raise(errc::aborted, "the Gloo call was aborted");
}

void GroupConnections::check() const {
  const std::lock_guard lock(mutex_);
  throw_if_stopped();
}

void GroupConnections::close() noexcept {
  if (!device_) return;
  device_->remove(*this);
  {
    const TcpDevice::FastPollGuard fast_poll(*device_);
    // A reset leaves no port in TIME_WAIT, of which short-lived groups would run out. It is safe once every peer has
    // accepted its connection.
    const bool is_still_in_use = std::exchange(has_unfinished_connection_, false) && internals::shares_listener;
    if (connected_.exchange(false) || is_still_in_use) context_->closeConnections();
    if (is_still_in_use) device_->keep_until_end(transport_);
    context_.reset();
    transport_.reset();
  }
  device_.reset();
}

}  // namespace tutti::gloo_backend
