#pragma once

#include "native/endpoint.hpp"

namespace tutti::native {

/// A rank's endpoints, by world rank. The table grows with the network, and an endpoint never moves.
///
/// A peer on this host has an endpoint as soon as the table covers it, since nothing else says that it has sent a
/// frame. A peer on another host gets one when either side first needs it, and so does this rank itself.
class EndpointTable {
 public:
  /// A position after every frame that a peer will ever send.
  static constexpr std::uint64_t end_of_frames = ~std::uint64_t{0};

  /// Every channel asks `placement` where long payloads belong, but only once frames are received.
  EndpointTable(transport::Network& network, transport::RecvPlacement& placement);

  [[nodiscard]] transport::Network& network() const noexcept { return network_; }
  [[nodiscard]] const transport::TransportParams& params() const noexcept { return params_; }
  [[nodiscard]] bool has_other_hosts() const noexcept { return has_other_hosts_; }
  /// Whether every endpoint has `delivers_on_flush`, so that no transfer need wait for its frames to leave.
  [[nodiscard]] bool all_deliver_on_flush() const noexcept { return all_deliver_on_flush_; }
  /// The endpoints that every pass must visit. `cover` and `find_or_make` invalidate the span.
  [[nodiscard]] std::span<Endpoint* const> polled() const noexcept { return polled_; }
  /// Whether there are, or may come to be, other endpoints than those.
  [[nodiscard]] bool has_signalled() const noexcept { return has_signalled_; }
  /// The other endpoints that have work, or that a short call waits for.
  [[nodiscard]] const List<Endpoint, Active>& active() const noexcept { return pools_.active; }
  /// Activates the endpoints that the network has signalled, and makes those of peers that have just connected.
  void activate_ready();

  /// Takes in the ranks that the network has gained, if `world_rank` is one of them.
  void cover(int world_rank) {
    if (world_rank >= std::ssize(by_rank_)) [[unlikely]] {
      grow();
    }
  }

  /// The endpoint of a rank, or null if it has none yet.
  [[nodiscard]] Endpoint* find(int world_rank) const noexcept {
    return world_rank < std::ssize(by_rank_) ? by_rank_[world_rank].get() : nullptr;
  }
  /// The endpoint of a rank that the network has.
  Endpoint& find_or_make(int world_rank) {
    Endpoint* known = find(world_rank);
    return known != nullptr ? *known : make(world_rank);
  }

  void publish() noexcept {
    for (Endpoint& peer : pools_.unflushed) peer.publish();
  }
  /// Lets every peer see what was sent to it.
  void flush() {
    while (!pools_.unflushed.empty()) pools_.unflushed.pop_front().flush();
    if (has_other_hosts_) network_.flush();
  }

  [[nodiscard]] bool is_connected(int world_rank) const noexcept;
  /// A position in the frames to a rank, before which all have left.
  [[nodiscard]] std::uint64_t sent_to(int world_rank) const noexcept;
  /// Whether the frames before a rank's own `sent_to` position have been taken in, or all that ever will be.
  [[nodiscard]] bool has_heard(int world_rank, std::uint64_t position) const noexcept;

 private:
  void grow();
  Endpoint& make(int world_rank);
  std::unique_ptr<Endpoint> open(int world_rank);

  transport::Network& network_;
  transport::RecvPlacement& placement_;
  transport::TransportParams params_;
  EndpointPools pools_;
  std::vector<std::unique_ptr<Endpoint>> by_rank_;
  std::vector<Endpoint*> polled_;
  std::vector<int> ready_peers_;
  bool has_signalled_ = false;
  bool has_other_hosts_ = false;
  bool all_deliver_on_flush_ = true;
};

}  // namespace tutti::native
