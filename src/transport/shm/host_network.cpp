#include "transport/shm/host_network.hpp"

#include <fcntl.h>
#include <sched.h>

#include "base/bytes.hpp"
#include "rendezvous/meeting.hpp"
#include "transport/control.hpp"
#include "transport/shm/shm_channel.hpp"

namespace tutti::transport::shm {
namespace {

cpu_set_t allowed_cores() noexcept {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  ::sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

/// Whether the ranks that share a core with `mine` outnumber the cores that they have between them.
bool outnumber_their_cores(const cpu_set_t& mine, const std::vector<cpu_set_t>& ranks) noexcept {
  cpu_set_t pool = mine;
  int rivals = 0;
  for (const cpu_set_t& theirs : ranks) {
    cpu_set_t common;
    CPU_AND(&common, &mine, &theirs);
    if (CPU_COUNT(&common) == 0) continue;
    ++rivals;
    CPU_OR(&pool, &pool, &theirs);
  }
  return rivals > CPU_COUNT(&pool);
}

Descriptor duplicate(int fd) { return {::fcntl(fd, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor"}; }

class HostNetwork final : public Network {
 public:
  HostNetwork(const rendezvous::Job& job, const Doorbell& doorbell, const rendezvous::Patience& patience)
      : layout_(job.size),
        arena_(std::make_shared<Arena>(layout_.total_bytes())),
        inbound_(arena_->fd(), 0, layout_.total_bytes()) {
    const cpu_set_t my_cores = allowed_cores();
    std::vector<cpu_set_t> cores(job.size, my_cores);
    const rendezvous::Card card{.text = ByteWriter().value(my_cores).bytes(), .fds = {arena_->fd(), doorbell.fd()}};
    std::vector<rendezvous::Acquaintance> met = rendezvous::meet(job, card, patience);
    for (int peer = 0; peer < job.size; ++peer) {
      rendezvous::Acquaintance& other = met[peer];
      PeerHandles handles;
      if (peer == job.rank) {
        handles = {.memory = duplicate(arena_->fd()), .doorbell = duplicate(doorbell.fd())};
      } else {
        handles = {.memory = std::move(other.fds.at(0)), .doorbell = std::move(other.fds.at(1))};
        cores[peer] = ByteReader(other.text).value<cpu_set_t>();
      }
      channels_.push_back(
          std::make_unique<ShmChannel>(layout_, inbound_, job.rank, peer, std::move(handles), traffic_));
      sockets_.push_back(std::move(other.socket));
    }
    is_oversubscribed_ = outnumber_their_cores(my_cores, cores);
  }

  [[nodiscard]] int size() const noexcept override { return static_cast<int>(channels_.size()); }
  [[nodiscard]] Geometry geometry() const noexcept override { return layout_.geometry(); }
  Channel& channel(int peer) noexcept override { return *channels_[peer]; }

  void request_wakeup() noexcept override {
    sleep_flag(inbound_).store(1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] bool is_oversubscribed() const noexcept override { return is_oversubscribed_; }

  void listen(ControlHandlers handlers) override {
    if (size() > 1) control_ = std::make_unique<Control>(std::move(sockets_), std::move(handlers));
  }

  void notify(int peer, const std::string& notice) override { control_->send(peer, notice); }

  Arena& arena() noexcept override { return *arena_; }

  std::shared_ptr<PeerSegment> map(int peer, const Segment& segment) noexcept override {
    try {
      return channels_[peer]->map(segment);
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  [[nodiscard]] const Traffic& traffic() const noexcept override { return traffic_; }

 private:
  InboundLayout layout_;
  std::shared_ptr<Arena> arena_;
  Mapping inbound_;
  Traffic traffic_;
  std::vector<std::unique_ptr<ShmChannel>> channels_;
  std::vector<Descriptor> sockets_;
  std::unique_ptr<Control> control_;
  bool is_oversubscribed_ = false;
};

}  // namespace

std::unique_ptr<Network> connect_host(const rendezvous::Job& job, const Doorbell& doorbell,
                                      const rendezvous::Patience& patience) {
  return std::make_unique<HostNetwork>(job, doorbell, patience);
}

}  // namespace tutti::transport::shm
