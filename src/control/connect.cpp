#include "control/connect.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "bootstrap/bootstrap.hpp"
#include "control/full_mesh.hpp"
#include "transport/cpu_info.hpp"
#include "transport/shm/shm_channel.hpp"

namespace tutti::control {
namespace {

using namespace transport;

/// What a rank tells the others when they meet: a random number, of which rank 0's names the world, and its seat.
std::string own_note() {
  ByteWriter note = ByteWriter().value(bootstrap::random_bits());
  own_seat().write(note);
  return note.bytes();
}

std::vector<CpuInfo> seats_of(const std::vector<bootstrap::PeerInfo>& ranks) {
  std::vector<CpuInfo> seats;
  seats.reserve(ranks.size());
  for (const bootstrap::PeerInfo& other : ranks) {
    ByteReader note(other.note);
    note.value<std::uint64_t>();
    seats.push_back(CpuInfo::read(note));
  }
  return seats;
}

/// Chunks must be of one size throughout a world, so its smallest cache and its fullest host decide.
shm::InboundLayout layout_for(const std::vector<CpuInfo>& seats, const std::vector<int>& hosts, int rank) {
  std::vector<int> ranks_by_host(hosts.size());
  for (const int host : hosts) ++ranks_by_host[host];
  const int here = ranks_by_host[hosts[rank]];
  return {here, std::ranges::max(ranks_by_host), here == std::ssize(hosts),
          std::ranges::min_element(seats, {}, &CpuInfo::cache_bytes)->cache_bytes};
}

/// A rank's memory file, which it can size only when the hosts are known.
struct OwnMemory {
  explicit OwnMemory(const shm::InboundLayout& given)
      : layout(given),
        arena(std::make_shared<shm::Arena>(layout.total_bytes())),
        inbound(arena->fd(), 0, layout.total_bytes()) {
    inbound.prefer_own_node();
  }

  shm::InboundLayout layout;
  std::shared_ptr<shm::Arena> arena;
  shm::Mapping inbound;
};

class WorldNetwork final : public Network {
 public:
  WorldNetwork(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& patience)
      : rank_(job.rank), neighbours_(job.size) {
    const auto handout = [&](const std::vector<bootstrap::PeerInfo>& ranks, const std::vector<int>& hosts) {
      const std::vector<CpuInfo> seats = seats_of(ranks);
      const std::vector<bool> shares_cores = find_oversubscribed(seats);
      is_oversubscribed_ = shares_cores[rank_];
      memory_ = std::make_unique<OwnMemory>(layout_for(seats, hosts, rank_));
      geometry_ = memory_->layout.geometry();
      geometry_.has_shared_cores = std::ranges::count(shares_cores, true) > 0;
      return std::vector{memory_->arena->fd(), doorbell.fd()};
    };
    roster_ = bootstrap::meet(job, own_note(), handout, patience);
    roster_.ranks[rank_].fds.push_back(Descriptor::duplicate(memory_->arena->fd()));
    roster_.ranks[rank_].fds.push_back(Descriptor::duplicate(doorbell.fd()));
    share_memory();
    if (roster_.lobby) {
      sockets_ = std::make_unique<transport::tcp::Sockets>(job.size, geometry().chunk_bytes + max_note_bytes,
                                                           job.may_use_io_uring,
                                                           Doorbell(Descriptor::duplicate(doorbell.fd())), traffic_);
    }
    world_id_ = ByteReader(roster_.ranks.front().note).value<std::uint64_t>();
  }

  [[nodiscard]] std::uint64_t world_id() const noexcept override { return world_id_; }
  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return static_cast<int>(neighbours_.size()); }
  [[nodiscard]] TransportParams geometry() const noexcept override { return geometry_; }
  [[nodiscard]] std::span<const int> hosts() const noexcept override { return roster_.hosts; }

  Channel& channel(int peer) override {
    if (neighbours_[peer]) return *neighbours_[peer];
    return sockets_->channel(peer);
  }

  bool poll(std::vector<int>& callers) override { return sockets_ && sockets_->poll(callers); }

  void flush() noexcept override {
    if (sockets_) sockets_->flush();
  }

  [[nodiscard]] bool is_delivering(int peer) const noexcept override {
    return sockets_ && sockets_->is_delivering(peer);
  }

  [[nodiscard]] bool is_mid_frame() const noexcept override { return sockets_ && sockets_->is_mid_frame(); }

  [[nodiscard]] int descriptor() const noexcept override { return sockets_ ? sockets_->descriptor() : -1; }

  void request_wakeup() noexcept override {
    if (sockets_) sockets_->request_wakeup();
    shm::sleep_flag(memory_->inbound).store(1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] bool is_oversubscribed() const noexcept override { return is_oversubscribed_; }

  std::unique_ptr<ControlPlane> make_control_plane() {
    auto mesh = std::make_unique<FullMesh>(rank_, roster_, sockets_.get());
    if (sockets_) sockets_->set_switchboard(*mesh);
    return mesh;
  }

  shm::Arena& arena() noexcept override { return *memory_->arena; }

  std::shared_ptr<shm::PeerSegment> map(int peer, const shm::Segment& segment) noexcept override {
    try {
      return neighbours_[peer] ? neighbours_[peer]->map(segment) : nullptr;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  [[nodiscard]] const Traffic& traffic() const noexcept override { return traffic_; }

  [[nodiscard]] Route route(int peer) const override {
    Route route{.transport = Transport::shared_memory, .host = roster_.hosts[peer]};
    if (!neighbours_[peer]) {
      route.transport = sockets_->uses_io_uring() ? Transport::tcp_io_uring : Transport::tcp_sockets;
    }
    if (const bootstrap::Address& address = roster_.ranks[peer].address) {
      route.address = address.host();
      route.port = address.port();
    }
    return route;
  }

 private:
  void share_memory() {
    const std::vector<int>& hosts = roster_.hosts;
    const auto own_index = static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank_, hosts[rank_]));
    for (int peer = 0, index = 0; peer < size(); ++peer) {
      if (hosts[peer] != hosts[rank_]) continue;
      std::vector<Descriptor>& fds = roster_.ranks[peer].fds;
      shm::PeerHandles handles{.memory = std::move(fds[0]), .doorbell = std::move(fds[1])};
      neighbours_[peer] = std::make_unique<shm::ShmChannel>(memory_->layout, memory_->inbound, own_index, index++,
                                                            std::move(handles), traffic_);
    }
  }

  std::uint64_t world_id_ = 0;
  int rank_;
  std::unique_ptr<OwnMemory> memory_;
  TransportParams geometry_{};
  bootstrap::Roster roster_;
  Traffic traffic_;
  std::vector<std::unique_ptr<shm::ShmChannel>> neighbours_;  // By rank, and null for another host's.
  std::unique_ptr<transport::tcp::Sockets> sockets_;
  bool is_oversubscribed_ = false;
};

}  // namespace

Connections connect_world(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit) {
  auto network = std::make_unique<WorldNetwork>(job, doorbell, limit);
  std::unique_ptr<ControlPlane> control = network->make_control_plane();
  return {.data = std::move(network), .control = std::move(control)};
}

}  // namespace tutti::control
