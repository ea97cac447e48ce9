#include "simulator/network.hpp"

#include <cstring>
#include <map>
#include <set>

#include "control/overlay.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::simulator {
namespace {

using transport::tcp::StreamChannel;

/// Stands in for a channel in shared memory. Each frame has an allocation of its own, so that AddressSanitizer sees one
/// that is used after its release.
class RingStandIn final : public transport::Channel {
 public:
  RingStandIn(Cluster& cluster, int rank, int peer)
      : Channel(transport::shared_memory_capabilities(cluster.hardware.is_signalled)),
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
    cluster_.act(rank_, [&out = out_, sent = committed_, due = when_seen(), flag = ready_flag()] {
      out.published.write(sent, due);
      flag();
    });
  }

  void flush() noexcept override {
    if (!std::exchange(has_update_, false)) return;
    cluster_.act(rank_, [&cluster = cluster_, &out = out_, &in = in_, peer = peer_, sent = committed_,
                         freed = released_, due = when_seen(), flag = ready_flag()] {
      out.published.write(sent, due);
      flag();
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

  /// Whether the peer has written frames that cannot be seen yet. Nor can its ready flag, which it set after them.
  [[nodiscard]] bool has_unseen() const noexcept { return in_.published.read(now()) != in_.published.written; }

  /// Makes all that the peer has written visible.
  void fence() noexcept {
    in_.published.show();
    out_.released.show();
  }

 private:
  [[nodiscard]] Instant now() const noexcept { return cluster_.timeline.now(); }
  [[nodiscard]] Cluster::Action ready_flag() const {
    return [&cluster = cluster_, rank = rank_, peer = peer_] {
      if (cluster.hardware.is_signalled) cluster.hooks(peer).published.push_back(rank);
    };
  }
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
        ranks_on_host_(static_cast<int>(std::ranges::count(hosts(), hosts()[rank]))) {
    cluster.hooks(rank).fence = [this] { std::ranges::for_each(rings_, &RingStandIn::fence); };
    cluster.hooks(rank).has_socket_event = [this] {
      return std::ranges::any_of(connections_, [this](const auto& entry) { return has_event(entry.second); });
    };
  }
  ~SimulatedNetwork() override { cluster_.end_world(rank_); }

  [[nodiscard]] std::uint64_t world_id() const noexcept override { return 1; }
  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return cluster_.size(); }
  [[nodiscard]] transport::TransportParams params() const noexcept override { return cluster_.hardware.geometry; }
  [[nodiscard]] std::span<const int> hosts() const noexcept override { return cluster_.hardware.hosts; }

  [[nodiscard]] int ranks_on_host() const noexcept override { return ranks_on_host_; }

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

  bool poll() override {
    bool has_moved = take_new_connections();
    for (auto& [peer, connection] : connections_) {
      has_moved |= settle(connection);
      if (connection.awaits_room) has_moved |= write(*connection.stream);
      has_moved |= read(connection);
    }
    return has_moved;
  }

  void take_ready(std::vector<int>& peers) override {
    std::vector<int>& published = cluster_.hooks(rank_).published;
    peers.insert(peers.end(), published.begin(), published.end());
    std::erase_if(published, [this](int peer) { return !dynamic_cast<RingStandIn&>(channel(peer)).has_unseen(); });
    peers.insert(peers.end(), ready_.begin(), ready_.end());
    ready_.clear();
  }

  [[nodiscard]] bool is_healing() const noexcept override {
    const auto heals = [](const auto& entry) {
      const Connection& open = entry.second;
      return open.successor || (open.in && open.stream->is_replaying());
    };
    return !cluster_.hooks(rank_).newly_connected.empty() || std::ranges::any_of(connections_, heals);
  }

  void give_up_on(int peer) noexcept override {
    take_new_connections();
    given_up_.insert(peer);
    const auto found = connections_.find(peer);
    if (found != connections_.end() && !found->second.in && !found->second.successor) found->second.stream->on_ended();
  }

  void flush() noexcept override {
    for (StreamChannel* stream : flushed_) write(*stream);
    flushed_.clear();
    if (cluster_.random.one_in(4)) cluster_.deliver_control_early(rank_);
  }

  /// The system is taken to have sent half a socket's worth, and to hold the rest.
  [[nodiscard]] bool is_delivering(int peer) const noexcept override {
    const auto found = connections_.find(peer);
    if (found == connections_.end() || !found->second.in || found->second.in->has_ended) return false;
    const Cluster::Socket& out = *found->second.out;
    return !cluster_.has_ended(rank_) && out.bytes.size() - out.arrived > cluster_.hardware.socket_bytes / 2;
  }

  [[nodiscard]] int descriptor() const noexcept override { return -1; }
  [[nodiscard]] bool is_oversubscribed() const noexcept override { return cluster_.hardware.is_oversubscribed; }

  [[nodiscard]] bool is_mid_frame() const noexcept override {
    return std::ranges::any_of(connections_,
                               [](const auto& entry) { return entry.second.stream->missing_bytes() > 0; });
  }

  void request_wakeup() noexcept override {
    for (auto& [peer, open] : connections_) open.wakeup_bytes = std::max<std::size_t>(open.stream->missing_bytes(), 1);
    cluster_.hooks(rank_).fence();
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
    std::shared_ptr<Cluster::Socket> in;  ///< Null while there is no connection.
    std::shared_ptr<Cluster::Socket> out;
    std::optional<Cluster::Connection> successor;
    std::size_t wakeup_bytes = 1;  ///< Stands in for SO_RCVLOWAT.
    bool awaits_room = false;
  };

  /// Whether epoll would report an event on the connection.
  [[nodiscard]] bool has_event(const Connection& open) const noexcept {
    if (!open.in) return false;
    const std::size_t capacity = cluster_.hardware.socket_bytes;
    const bool has_event = open.in->has_ended || open.in->arrived >= std::min(open.wakeup_bytes, capacity) ||
                           (open.awaits_room && open.out->bytes.size() < capacity);
    return has_event && !open.stream->has_ended();
  }

  bool take_new_connections() {
    const std::vector<Cluster::Connection> fresh = std::exchange(cluster_.hooks(rank_).newly_connected, {});
    for (const Cluster::Connection& end : fresh) {
      Connection& connection = connections_[end.peer];
      connection.stream = &dynamic_cast<StreamChannel&>(channel(end.peer));
      connection.successor = end;
    }
    return !fresh.empty();
  }

  /// Closes a connection that has been read to its end, and opens its successor. Returns whether it did either.
  bool settle(Connection& connection) {
    StreamChannel& stream = *connection.stream;
    const bool closes = connection.in && connection.in->has_ended && connection.in->arrived == 0;
    if (closes) connection.in = connection.out = nullptr;
    if (closes && !connection.successor && given_up_.contains(stream.peer())) stream.on_ended();
    if (connection.in || !connection.successor) return closes;
    const Cluster::Connection end = *std::exchange(connection.successor, std::nullopt);
    connection.in = end.in;
    connection.out = end.out;
    stream.on_connected();
    write(stream);
    ready_.push_back(end.peer);
    return true;
  }

  void write_now(StreamChannel& stream) noexcept override { write(stream); }
  void write_soon(StreamChannel& stream) noexcept override { flushed_.push_back(&stream); }

  bool write(StreamChannel& stream) {
    if (!stream.is_connected() || stream.has_ended() || stream.outgoing().empty()) return false;
    Connection& connection = connections_.at(stream.peer());
    if (!connection.out || connection.out->has_ended) return false;
    std::string& bytes = connection.out->bytes;
    const std::size_t before = bytes.size();
    for (const iovec& part : stream.outgoing()) {
      bytes.append(static_cast<const char*>(part.iov_base),
                   std::min(part.iov_len, cluster_.hardware.socket_bytes - bytes.size()));
    }
    const std::size_t written = bytes.size() - before;
    stream.on_sent(written);
    connection.awaits_room = !stream.outgoing().empty();
    cluster_.transmit(rank_, stream.peer(), connection.out, written);
    return written > 0;
  }

  bool read(Connection& connection) {
    if (!connection.in || connection.in->arrived == 0) return false;
    StreamChannel& stream = *connection.stream;
    Cluster::Socket& socket = *connection.in;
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
    stream.on_received(taken);
    ready_.push_back(stream.peer());
    return true;
  }

  Cluster& cluster_;
  int rank_;
  transport::Traffic traffic_;
  transport::tcp::Buffers buffers_;
  int ranks_on_host_;
  std::map<int, std::unique_ptr<transport::Channel>> channels_;
  std::vector<RingStandIn*> rings_;
  std::map<int, Connection> connections_;
  std::set<int> given_up_;
  std::vector<int> ready_;
  std::vector<StreamChannel*> flushed_;
};

class LinksStandIn final : public control::Links {
 public:
  LinksStandIn(Cluster& cluster, int rank) noexcept : cluster_(cluster), rank_(rank) {}
  ~LinksStandIn() override { cluster_.hooks(rank_).control = {}; }

  void listen(control::Handlers handlers) override { cluster_.hooks(rank_).control = std::move(handlers); }
  void send(int peer, const std::string& message) override { cluster_.notify(rank_, peer, message); }
  void broadcast_to_all(const std::string& message) override { broadcast(cluster_.linked_to(rank_), message); }
  [[nodiscard]] Duration silence_of(int peer) override { return cluster_.silence(rank_, peer); }

  void subscribe(Events events) override { cluster_.hooks(rank_).events = std::move(events); }
  [[nodiscard]] Instant now() const noexcept override { return cluster_.timeline.now(); }
  void set_alarm(Instant when) override { cluster_.set_alarm(rank_, when); }
  void stop() noexcept override {}

 private:
  Cluster& cluster_;
  int rank_;
};

}  // namespace

std::unique_ptr<control::ControlPlane> make_control_plane(Cluster& cluster, int rank) {
  auto links = std::make_unique<LinksStandIn>(cluster, rank);
  if (!cluster.hardware.is_relayed) return links;
  return std::make_unique<control::Overlay>(rank, cluster.size(), std::move(links));
}

control::Connections join_cluster(Cluster& cluster, int rank, std::shared_ptr<const Doorbell> doorbell) {
  cluster.hooks(rank).doorbell = std::move(doorbell);
  return {.data = std::make_unique<SimulatedNetwork>(cluster, rank), .control = make_control_plane(cluster, rank)};
}

}  // namespace tutti::simulator
