#include "simulator/network.hpp"

#include <cstring>

#include "transport/tcp/stream_channel.hpp"

namespace tutti::simulator {
namespace {

using transport::tcp::StreamChannel;

/// Stands in for a channel in shared memory. Each frame has an allocation of its own, so that AddressSanitizer sees one
/// that is used after its release.
class RingStandIn final : public transport::Channel {
 public:
  RingStandIn(Cluster& cluster, int rank, int peer)
      : Channel(transport::shared_memory_capabilities),
        cluster_(cluster),
        rank_(rank),
        peer_(peer),
        frames_(cluster.hardware.ring_frames),
        out_(cluster.ring(rank, peer)),
        in_(cluster.ring(peer, rank)) {}

  transport::Reservation reserve(std::size_t bytes) noexcept override {
    if (!has_room()) return {};
    out_.slots.resize(frames_);
    std::vector<std::byte>& slot = out_.slots[committed_ % frames_];
    slot.resize(transport::header_bytes + bytes);
    return {.header = slot.data(), .payload = slot.data() + transport::header_bytes};
  }

  bool has_room() noexcept override { return committed_ - out_.released.read(now()) < frames_; }

  void commit(std::size_t bytes) noexcept override {
    out_.slots[committed_++ % frames_].resize(transport::header_bytes + bytes);
    has_update_ = true;
    if (cluster_.random.one_in(8)) publish();
  }

  void publish() noexcept override {
    cluster_.act(rank_, [&out = out_, sent = committed_, due = when_seen()] { out.published.write(sent, due); });
  }

  void flush() noexcept override {
    if (!std::exchange(has_update_, false)) return;
    cluster_.act(rank_, [&cluster = cluster_, &out = out_, &in = in_, peer = peer_, sent = committed_,
                         freed = released_, due = when_seen()] {
      out.published.write(sent, due);
      in.released.write(freed, due);
      if (!std::exchange(cluster.hooks(peer).wants_wakeup, false)) return;
      out.published.show();
      in.released.show();
      cluster.ring_doorbell(peer);
    });
  }

  bool receive(transport::Frame& frame) noexcept override {
    if (received_ == in_.published.read(now())) return false;
    const std::vector<std::byte>& slot = in_.slots[received_ % frames_];
    frame = {.header = slot.data(),
             .bytes = static_cast<std::uint32_t>(slot.size() - transport::header_bytes),
             .payload = slot.data() + transport::header_bytes,
             .buffer_id = transport::no_buffer,
             .index = received_++};
    return true;
  }

  void release(std::uint64_t index) noexcept override {
    for (; released_ < index; ++released_) in_.slots[released_ % frames_] = std::vector<std::byte>();
    has_update_ = true;
  }

  void release_buffer(int /*buffer_id*/) noexcept override {}
  [[nodiscard]] bool is_above_high_water() const noexcept override { return (received_ - released_) * 8 > frames_ * 5; }

  /// Makes all that the peer has written visible.
  void fence() noexcept {
    in_.published.show();
    out_.released.show();
  }

 private:
  [[nodiscard]] Instant now() const noexcept { return cluster_.timeline.now(); }
  Instant when_seen() noexcept {
    return peer_ == rank_ ? now() : now() + cluster_.random.up_to(cluster_.hardware.wake_delay);
  }

  Cluster& cluster_;
  int rank_;
  int peer_;
  std::size_t frames_;
  Cluster::Ring& out_;
  Cluster::Ring& in_;
  std::uint64_t committed_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t released_ = 0;
  bool has_update_ = false;
};

class SimulatedNetwork final : public transport::Network, private transport::tcp::StreamIo {
 public:
  SimulatedNetwork(Cluster& cluster, int rank)
      : cluster_(cluster),
        rank_(rank),
        buffers_(params().chunk_bytes + transport::max_extension_bytes),
        channels_(cluster.size()),
        connections_(cluster.size()) {
    cluster.hooks(rank).has_socket_event = [this] {
      return std::ranges::any_of(open_, [this](const Connection* open) { return has_event(*open); });
    };
  }
  ~SimulatedNetwork() override { cluster_.end_world(rank_); }

  [[nodiscard]] std::uint64_t world_id() const noexcept override { return 1; }
  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return cluster_.size(); }
  [[nodiscard]] transport::TransportParams params() const noexcept override { return cluster_.hardware.geometry; }
  [[nodiscard]] std::span<const int> hosts() const noexcept override { return cluster_.hardware.hosts; }

  transport::Channel& channel(int peer) override {
    std::unique_ptr<transport::Channel>& known = channels_[peer];
    if (known) return *known;
    if (cluster_.share_host(rank_, peer)) {
      known = std::make_unique<RingStandIn>(cluster_, rank_, peer);
      return *rings_.emplace_back(static_cast<RingStandIn*>(known.get()));
    }
    cluster_.connect(rank_, peer);
    return *(known = std::make_unique<StreamChannel>(peer, static_cast<StreamIo&>(*this), buffers_, traffic_));
  }

  bool poll(std::vector<int>& accepted_peers) override {
    bool has_moved = false;
    for (const int peer : std::exchange(cluster_.hooks(rank_).newly_connected, {})) {
      auto& stream = dynamic_cast<StreamChannel&>(channel(peer));
      connections_[peer] = {
          .stream = &stream, .in = &cluster_.socket(peer, rank_), .out = &cluster_.socket(rank_, peer)};
      open_.push_back(&connections_[peer]);
      stream.on_connected();
      write(stream);
      accepted_peers.push_back(peer);
      has_moved = true;
    }
    for (Connection* open : open_) {
      if (open->awaits_room) has_moved |= write(*open->stream);
      has_moved |= read(*open);
    }
    return has_moved;
  }

  void flush() noexcept override {
    for (StreamChannel* stream : flushed_) write(*stream);
    flushed_.clear();
    if (cluster_.random.one_in(4)) cluster_.deliver_control_early(rank_);
  }

  /// The system is taken to have sent half a socket's worth, and to hold the rest.
  [[nodiscard]] bool is_delivering(int peer) const noexcept override {
    const Cluster::Socket& socket = cluster_.socket(rank_, peer);
    return !cluster_.has_ended(rank_) && !cluster_.socket(peer, rank_).has_ended &&
           socket.bytes.size() - socket.arrived > cluster_.hardware.socket_bytes / 2;
  }

  [[nodiscard]] int descriptor() const noexcept override { return -1; }
  [[nodiscard]] bool is_oversubscribed() const noexcept override { return cluster_.hardware.is_oversubscribed; }

  [[nodiscard]] bool is_mid_frame() const noexcept override {
    return std::ranges::any_of(open_, [](const Connection* open) { return open->stream->missing_bytes() > 0; });
  }

  void request_wakeup() noexcept override {
    for (Connection* open : open_) open->wakeup_bytes = std::max<std::size_t>(open->stream->missing_bytes(), 1);
    for (RingStandIn* ring : rings_) ring->fence();
    cluster_.hooks(rank_).wants_wakeup = true;
  }

  transport::shm::Arena& arena() noexcept override {
    std::shared_ptr<transport::shm::Arena>& own = cluster_.hooks(rank_).arena;
    if (!own) own = std::make_shared<transport::shm::Arena>(0);
    return *own;
  }

  std::shared_ptr<transport::shm::PeerSegment> map(int peer, const transport::shm::Segment& segment) noexcept override {
    return std::make_shared<transport::shm::PeerSegment>(cluster_.hooks(peer).arena->fd(), segment);
  }

  [[nodiscard]] const transport::Traffic& traffic() const noexcept override { return traffic_; }
  [[nodiscard]] Route route(int /*peer*/) const override { return {}; }

 private:
  struct Connection {
    StreamChannel* stream = nullptr;
    Cluster::Socket* in = nullptr;
    Cluster::Socket* out = nullptr;
    std::size_t wakeup_bytes = 1;  ///< Stands in for SO_RCVLOWAT.
    bool awaits_room = false;
  };

  /// Whether epoll would report an event on the connection.
  [[nodiscard]] bool has_event(const Connection& open) const noexcept {
    const std::size_t capacity = cluster_.hardware.socket_bytes;
    const bool has_event = open.in->has_ended || open.in->arrived >= std::min(open.wakeup_bytes, capacity) ||
                           (open.awaits_room && open.out->bytes.size() < capacity);
    return has_event && !open.stream->has_ended();
  }

  void write_now(StreamChannel& stream) noexcept override { write(stream); }
  void write_soon(StreamChannel& stream) noexcept override { flushed_.push_back(&stream); }

  bool write(StreamChannel& stream) {
    if (!stream.is_connected() || stream.has_ended() || stream.outgoing().empty()) return false;
    Connection& connection = connections_[stream.peer()];
    std::string& bytes = connection.out->bytes;
    const std::size_t before = bytes.size();
    for (const iovec& part : stream.outgoing()) {
      bytes.append(static_cast<const char*>(part.iov_base),
                   std::min(part.iov_len, cluster_.hardware.socket_bytes - bytes.size()));
    }
    const std::size_t written = bytes.size() - before;
    stream.on_sent(written);
    connection.awaits_room = !stream.outgoing().empty();
    cluster_.transmit(rank_, stream.peer(), written);
    return written > 0;
  }

  bool read(Connection& connection) {
    StreamChannel& stream = *connection.stream;
    Cluster::Socket& socket = *connection.in;
    if (socket.arrived == 0 && !socket.has_ended) return false;
    const std::span<iovec> room = stream.incoming();
    if (room.empty()) return false;
    std::size_t taken = 0;
    for (const iovec& part : room) {
      const std::size_t count = std::min(part.iov_len, socket.arrived - taken);
      std::memcpy(part.iov_base, socket.bytes.data() + taken, count);
      taken += count;
    }
    const bool was_full = socket.bytes.size() == cluster_.hardware.socket_bytes;
    socket.bytes.erase(0, taken);
    socket.arrived -= taken;
    connection.wakeup_bytes = 1;
    if (was_full) cluster_.hooks(stream.peer()).signal();
    taken > 0 ? stream.on_received(taken) : stream.on_ended();
    return true;
  }

  Cluster& cluster_;
  int rank_;
  transport::Traffic traffic_;
  transport::tcp::Buffers buffers_;
  std::vector<std::unique_ptr<transport::Channel>> channels_;
  std::vector<RingStandIn*> rings_;
  std::vector<Connection> connections_;  // By rank.
  std::vector<Connection*> open_;
  std::vector<StreamChannel*> flushed_;
};

class ControlPlaneStandIn final : public control::ControlPlane {
 public:
  ControlPlaneStandIn(Cluster& cluster, int rank) noexcept : cluster_(cluster), rank_(rank) {}

  void listen(control::Handlers handlers) override { cluster_.hooks(rank_).control = std::move(handlers); }
  void send(int peer, const std::string& message) override { cluster_.notify(rank_, peer, message); }

 private:
  Cluster& cluster_;
  int rank_;
};

}  // namespace

control::Connections join_cluster(Cluster& cluster, int rank, std::shared_ptr<const Doorbell> doorbell) {
  cluster.hooks(rank).doorbell = std::move(doorbell);
  return {.data = std::make_unique<SimulatedNetwork>(cluster, rank),
          .control = std::make_unique<ControlPlaneStandIn>(cluster, rank)};
}

}  // namespace tutti::simulator
