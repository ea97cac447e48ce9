#include "gpu/stand_in/fabric.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <tutti/half.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <thread>

#include "gpu/stand_in/machine.hpp"

namespace stand_in {
namespace {

// NOLINTBEGIN(bugprone-branch-clone, bugprone-signed-char-misuse): the branches differ in type, and i8 is a number.
template <class ExclusiveUse>
auto visit_type(ncclDataType_t type, ExclusiveUse exclusive_use) {
  switch (type) {
    case ncclInt8: return exclusive_use(std::int8_t());
    case ncclInt32: return exclusive_use(std::int32_t());
    case ncclUint32: return exclusive_use(std::uint32_t());
    case ncclInt64: return exclusive_use(std::int64_t());
    case ncclUint64: return exclusive_use(std::uint64_t());
    case ncclFloat16: return exclusive_use(tutti::Float16());
    case ncclBfloat16: return exclusive_use(tutti::BFloat16());
    case ncclFloat32: return exclusive_use(float());
    case ncclFloat64: return exclusive_use(double());
    default: return exclusive_use(std::uint8_t());
  }
}

/// Combines two elements. Every result is rounded to `T`, and `min` and `max` drop a NaN, as on a GPU.
template <class T>
T combine(ncclRedOp_t op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ncclMin || op == ncclMax) return op == ncclMin ? std::min(a, b) : std::max(a, b);
    const auto left = static_cast<std::uint64_t>(a);
    const auto right = static_cast<std::uint64_t>(b);
    return static_cast<T>(op == ncclProd ? left * right : left + right);
  } else {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto left = static_cast<Wide>(a);
    const auto right = static_cast<Wide>(b);
    if (op == ncclMin || op == ncclMax) return T(op == ncclMin ? std::fmin(left, right) : std::fmax(left, right));
    return T(op == ncclProd ? left * right : left + right);
  }
}
// NOLINTEND(bugprone-branch-clone, bugprone-signed-char-misuse)

/// Replaces each element of `data` with `change(element, index)`.
template <class T>
void transform(std::string& data, const auto& change) {
  for (std::size_t at = 0; at < data.size(); at += sizeof(T)) {
    T value{};
    std::memcpy(static_cast<void*>(&value), data.data() + at, sizeof value);
    value = change(value, at);
    std::memcpy(data.data() + at, &value, sizeof value);
  }
}

std::string reduced(const Signature& signature, const std::vector<std::string>& parts) {
  std::string result = parts.front();
  visit_type(signature.type, [&]<class T>(T) {
    transform<T>(result, [&](T value, std::size_t at) {
      for (std::size_t rank = 1; rank < parts.size(); ++rank) {
        T other{};
        std::memcpy(static_cast<void*>(&other), parts[rank].data() + at, sizeof other);
        value = combine(signature.op, value, other);
      }
      if constexpr (std::is_integral_v<T>) {
        if (signature.op == ncclAvg) value = static_cast<T>(value / static_cast<T>(parts.size()));
      }
      return value;
    });
  });
  return result;
}

bool is_reduction(Kind kind) { return kind <= Kind::reduce_scatter; }

/// Whether `task` is a transfer that fits NCCL's buffers, so that the send ends without its receive.
bool is_buffered(const Task& task) {
  const std::size_t bytes = task.signature.count * size_of(task.signature.type);
  return task.is_transfer() && bytes > 0 && bytes <= 1024;
}

std::size_t queue_of(Kind kind) { return kind == Kind::send ? 1 : (kind == Kind::recv ? 2 : 0); }

sockaddr_un address_of(const std::string& id, int rank) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  (id + "." + std::to_string(rank)).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return address;
}

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  return visit_type(type, [](auto value) { return sizeof value; });
}

Fabric::~Fabric() {
  for (const Peer& peer : peers_) {
    if (peer.socket >= 0) ::close(peer.socket);
  }
}

void Fabric::connect(const std::string& id) {
  const auto open = [] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); };
  const int listener = open();
  const sockaddr_un own = address_of(id, rank_);
  require(::bind(listener, reinterpret_cast<const sockaddr*>(&own), sizeof own) == 0, "an id was used twice");
  ::listen(listener, SOMAXCONN);
  for (int rank = 0; rank < rank_ && !is_stopped; ++rank) {
    const int socket = peers_[rank].socket = open();
    const sockaddr_un other = address_of(id, rank);
    while (::connect(socket, reinterpret_cast<const sockaddr*>(&other), sizeof other) != 0 && !is_stopped) nap();
    ::send(socket, &rank_, sizeof rank_, MSG_NOSIGNAL);
  }
  for (auto callers = std::ssize(peers_) - rank_ - 1; callers > 0 && !is_stopped; nap()) {
    const int socket = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    int rank = 0;
    if (socket < 0 || ::recv(socket, &rank, sizeof rank, MSG_WAITALL) != sizeof rank) continue;
    peers_.at(rank).socket = socket;
    --callers;
  }
  ::close(listener);
}

void Fabric::hang() const {
  while (!is_stopped) nap();
}

/// Reads part of the input. A floating-point average multiplies it first, by a reciprocal that is rounded.
std::string Fabric::read(const Task& task, std::size_t first, std::size_t count) const {
  const std::size_t width = size_of(task.signature.type);
  if (count == 0) return {};
  const auto memory = resolve(static_cast<const std::byte*>(task.input) + (first * width), count * width, device_);
  std::string data(reinterpret_cast<const char*>(memory.get()), count * width);
  visit_type(task.signature.type, [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
      if (!task.factor && task.signature.op != ncclAvg) return;
      const T factor(static_cast<Wide>(task.factor.value_or(1.0 / static_cast<double>(peers_.size()))));
      transform<T>(data, [&](T value, std::size_t) { return combine(ncclProd, value, factor); });
    }
  });
  return data;
}

void Fabric::post(int peer, const Signature& signature, const std::string& data) {
  if (peer == rank_) return peers_[peer].queues[queue_of(signature.kind)].push_back({signature, data});
  const std::size_t bytes = data.size();
  peers_[peer].unsent.append(reinterpret_cast<const char*>(&signature), sizeof signature);
  peers_[peer].unsent.append(reinterpret_cast<const char*>(&bytes), sizeof bytes).append(data);
}

void Fabric::offer(const Task& task) {
  Signature signature = task.signature;
  const auto [kind, type, op, root, count, in_group] = task.signature;
  if (kind == Kind::send || kind == Kind::recv) {
    if (kind == Kind::recv && is_buffered(task)) return;
    signature.root = 0;
    return post(root, signature, kind == Kind::send ? read(task, 0, count) : "");
  }
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    const bool is_idle = (kind == Kind::reduce && peer != root) || (kind == Kind::broadcast && rank_ != root);
    post(peer, signature, is_idle ? "" : read(task, kind == Kind::reduce_scatter ? peer * count : 0, count));
  }
}

void Fabric::parse(Peer& peer) {
  constexpr std::size_t prefix = sizeof(Signature) + sizeof(std::size_t);
  while (peer.unread.size() >= prefix) {
    Signature signature;
    std::size_t bytes = 0;
    std::memcpy(static_cast<void*>(&signature), peer.unread.data(), sizeof signature);
    std::memcpy(&bytes, peer.unread.data() + sizeof signature, sizeof bytes);
    if (peer.unread.size() < prefix + bytes) return;
    peer.queues[queue_of(signature.kind)].push_back({signature, peer.unread.substr(prefix, bytes)});
    peer.unread.erase(0, prefix + bytes);
  }
}

void Fabric::poll_sockets() {
  std::vector<pollfd> watched;
  watched.reserve(peers_.size());
  for (const Peer& peer : peers_) {
    const auto events = static_cast<short>(peer.unsent.empty() ? POLLIN : POLLIN | POLLOUT);
    watched.push_back({.fd = peer.has_ended ? -1 : peer.socket, .events = events, .revents = 0});
  }
  ::poll(watched.data(), watched.size(), 2);
  std::array<char, 1 << 16> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init): written before it is read.
  for (std::size_t index = 0; index < peers_.size(); ++index) {
    Peer& peer = peers_[index];
    if (watched[index].revents == 0) continue;
    const ssize_t sent = ::send(peer.socket, peer.unsent.data(), peer.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) peer.unsent.erase(0, sent);
    const ssize_t got = ::recv(peer.socket, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got > 0) peer.unread.append(buffer.data(), got);
    peer.has_ended = got == 0 || (got < 0 && errno != EAGAIN);
    parse(peer);
  }
}

/// Waits for the data of a matching message from `peer`. Empty if the fabric was stopped.
std::optional<std::string> Fabric::take(int peer, Signature expected) {
  std::deque<Message>& queue = peers_[peer].queues[queue_of(expected.kind)];
  while (queue.empty() || queue.front().signature != expected) {
    if (is_stopped) return std::nullopt;
    if (queue.empty() && peers_[peer].has_ended) {
      if (expected.kind == Kind::finalize) return "";
      has_lost_a_peer = true;
    }
    poll_sockets();
  }
  std::string data = std::move(queue.front().data);
  queue.pop_front();
  return data;
}

bool Fabric::complete(const Task& task) {
  const auto [kind, type, op, root, count, in_group] = task.signature;
  if (kind == Kind::send && is_buffered(task)) return true;
  std::vector<std::string> parts;
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    Signature expected = task.signature;
    if (kind == Kind::send || kind == Kind::recv) {
      if (peer != root) continue;
      expected.kind = kind == Kind::send ? Kind::recv : Kind::send;
      expected.root = 0;
    }
    std::optional<std::string> part = take(peer, expected);
    if (!part) return false;
    parts.push_back(std::move(*part));
  }
  std::string result = is_reduction(kind) ? reduced(task.signature, parts) : "";
  for (std::size_t index = 0; !is_reduction(kind) && index < parts.size(); ++index) result += parts[index];
  if (!result.empty()) std::memcpy(resolve(task.output, result.size(), device_).get(), result.data(), result.size());
  return true;
}

bool Fabric::run_together(const std::vector<Task>& tasks) {
  for (const Task& task : tasks) offer(task);
  return std::ranges::all_of(tasks, [this](const Task& task) { return complete(task); });
}

void Fabric::run(const std::vector<Task>& tasks) {
  std::map<std::size_t, std::vector<Task>> steps;
  std::map<std::pair<Kind, int>, std::size_t> transfers;
  for (const Task& task : tasks) {
    steps[task.is_transfer() ? ++transfers[{task.signature.kind, task.signature.root}] : 0].push_back(task);
  }
  for (const auto& [number, step] : steps) {
    if (is_stopped || !run_together(step)) return;
  }
  const auto is_sending = [](const Peer& peer) { return !peer.unsent.empty() && !peer.has_ended; };
  while (!is_stopped && std::ranges::any_of(peers_, is_sending)) poll_sockets();
}

}  // namespace stand_in
