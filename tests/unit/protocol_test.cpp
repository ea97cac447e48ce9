// The protocol over networks that no world has yet: one that grows, and one whose channels are neither TCP nor rings.
#include "native/protocol.hpp"

#include <doctest/doctest.h>

#include <deque>

namespace tutti::native {
namespace {

constexpr transport::Capabilities delayed_capabilities{
    .is_remote = false, .delivers_on_flush = false, .max_short_bytes = transport::Capabilities::unlimited};

/// Stands in for a peer that makes the same calls as this rank: every frame comes back. A position counts frames.
class EchoChannelStandIn final : public transport::Channel {
 public:
  explicit EchoChannelStandIn(const transport::Capabilities& capabilities) noexcept : Channel(capabilities) {}

  void inject(const Header& header) { frames_.push_back(header); }
  void let_frames_depart() noexcept { add_departed(committed() - departed()); }

  transport::Reservation reserve(std::size_t /*bytes*/) noexcept override {
    return {.header = reinterpret_cast<std::byte*>(&reserved_), .payload = no_payload_.data()};
  }
  bool has_room() noexcept override { return true; }
  void commit(std::size_t /*bytes*/) noexcept override {
    inject(reserved_);
    add_committed(1);
  }
  void flush() noexcept override {}

  bool receive(transport::Frame& frame) noexcept override {
    if (received_ == frames_.size()) return false;
    frame = {.header = reinterpret_cast<const std::byte*>(&frames_[received_]),
             .bytes = 0,
             .payload = no_payload_.data(),
             .buffer_id = transport::no_buffer,
             .index = received_};
    ++received_;
    return true;
  }
  void release(std::uint64_t /*index*/) noexcept override {}
  void release_buffer(int /*buffer_id*/) noexcept override {}
  [[nodiscard]] bool is_above_high_water() const noexcept override { return false; }
  [[nodiscard]] bool has_delivered(std::uint64_t position) const noexcept override { return received_ >= position; }

 private:
  Header reserved_{};
  std::array<std::byte, 8> no_payload_{};
  std::deque<Header> frames_;
  std::uint64_t received_ = 0;
};

/// Stands in for the network of rank 0, which starts alone.
class GrowingNetworkStandIn final : public transport::Network {
 public:
  GrowingNetworkStandIn() { add_peer(0, transport::shared_memory_capabilities(false)); }

  EchoChannelStandIn& add_peer(int host, const transport::Capabilities& capabilities) {
    hosts_.push_back(host);
    return channels_.emplace_back(capabilities);
  }
  [[nodiscard]] int polls() const noexcept { return polls_; }

  [[nodiscard]] std::uint64_t world_id() const noexcept override { return 1; }
  [[nodiscard]] int rank() const noexcept override { return 0; }
  [[nodiscard]] int size() const noexcept override { return static_cast<int>(hosts_.size()); }
  [[nodiscard]] transport::TransportParams params() const noexcept override {
    return {.chunk_bytes = 4096, .window_chunks = 4, .eager_bytes = 4096};
  }
  [[nodiscard]] std::span<const int> hosts() const noexcept override { return hosts_; }
  transport::Channel& channel(int peer) override { return channels_.at(peer); }
  [[nodiscard]] int ranks_on_host() const noexcept override { return 1; }
  void take_ready(std::vector<int>& /*peers*/) override {}
  [[nodiscard]] bool is_healing() const noexcept override { return false; }
  void give_up_on(int /*peer*/) noexcept override {}
  bool poll() override {
    ++polls_;
    return false;
  }
  void flush() noexcept override {}
  [[nodiscard]] bool is_delivering(int /*peer*/) const noexcept override { return false; }
  [[nodiscard]] int descriptor() const noexcept override { return -1; }
  void request_wakeup() noexcept override {}
  [[nodiscard]] bool is_oversubscribed() const noexcept override { return false; }
  transport::shm::Arena& arena() noexcept override { return arena_; }
  std::shared_ptr<transport::shm::PeerSegment> map(int /*peer*/,
                                                   const transport::shm::Segment& /*segment*/) noexcept override {
    return nullptr;
  }
  [[nodiscard]] const transport::Traffic& traffic() const noexcept override { return traffic_; }
  [[nodiscard]] Route route(int /*peer*/) const override { return {}; }

 private:
  std::vector<int> hosts_;
  std::deque<EchoChannelStandIn> channels_;
  transport::shm::Arena arena_{0};
  transport::Traffic traffic_;
  int polls_ = 0;
};

/// A protocol that was made while its rank was alone.
struct LoneRank {
  /// Starts `call` in a group of this rank and `peer`.
  Transfer& start_with(int peer) {
    group.world_ranks = {0, peer};
    locate(group, network.hosts());
    return protocol.start({.group = &group, .call = &call, .payload = &call.collective, .listener = nullptr});
  }

  /// Makes passes until nothing moves, and returns the event that came of them.
  Transfer::Event settle() {
    while (protocol.progress()) protocol.flush();
    const Transfer* transfer = protocol.next_event();
    return transfer == nullptr ? Transfer::Event::none : transfer->event;
  }

  GrowingNetworkStandIn network;
  GroupView group;
  Call call;  // A barrier, unless a test changes it.
  Protocol protocol{network};
};

TEST_CASE_FIXTURE(LoneRank, "a call reaches a peer that was added after start-up") {
  constexpr int peer = 100;
  while (network.size() <= peer) network.add_peer(0, transport::shared_memory_capabilities(false));
  CHECK(protocol.sent_to(peer) == 0);
  CHECK_FALSE(protocol.has_heard(peer, 1));
  start_with(peer);
  CHECK(settle() == Transfer::Event::succeeded);
  CHECK(protocol.sent_to(peer) == 1);
  CHECK(protocol.has_heard(peer, 1));
  CHECK(network.polls() == 0);
}

TEST_CASE_FIXTURE(LoneRank, "a receive from any source hears a peer that was added after start-up") {
  Header send{};
  send.address(FrameType::eager, MatchSpace::message, 0, group.context, call.key);
  send.signature = {.kind = CallKind::send, .root = 1};
  network.add_peer(0, transport::shared_memory_capabilities(false)).inject(send);
  call.collective.kind = call.signature.kind = CallKind::recv;
  call.collective.root = -1;
  const Transfer& receive = start_with(1);
  CHECK(settle() == Transfer::Event::succeeded);
  CHECK(receive.envelope.source == 1);
}

TEST_CASE_FIXTURE(LoneRank, "other hosts are polled once a peer on one has been added") {
  transport::Capabilities remote = delayed_capabilities;
  remote.is_remote = true;
  network.add_peer(1, remote);
  start_with(1);
  settle();
  CHECK(network.polls() > 0);
}

TEST_CASE_FIXTURE(LoneRank, "a call waits for its frames to leave by any channel that does not deliver on flush") {
  EchoChannelStandIn& channel = network.add_peer(0, delayed_capabilities);
  start_with(1);
  CHECK(settle() == Transfer::Event::none);
  CHECK(protocol.sent_to(1) == 0);
  CHECK_FALSE(protocol.has_heard(1, 2));
  channel.let_frames_depart();
  CHECK(settle() == Transfer::Event::succeeded);
  CHECK(protocol.sent_to(1) == 1);
}

}  // namespace
}  // namespace tutti::native
