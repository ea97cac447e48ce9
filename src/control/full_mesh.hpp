#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "control/control_plane.hpp"
#include "control/dialer.hpp"

namespace tutti::control {

/// The longest control message. A longer one breaks the link that it came by.
inline constexpr std::size_t max_message_bytes = 1 << 20;

/// The control plane in which every two peers have a socket, their link. Its thread reads the links and drives the
/// `Dialer`, and sleeps otherwise. A link that closes is how a rank learns that a peer's process has ended.
class FullMesh final : public ControlPlane, private DialerOwner {
 public:
  /// Takes the sockets of `ranks` as its links. `dialer` is null in a world without TCP.
  FullMesh(std::span<bootstrap::PeerInfo> ranks, std::unique_ptr<Dialer> dialer);
  FullMesh(const FullMesh&) = delete;
  FullMesh& operator=(const FullMesh&) = delete;
  /// Gives messages that are still unsent a second to leave.
  ~FullMesh() override;

  void listen(Handlers handlers) override;
  void send(int peer, const std::string& message) override { send(peer, Kind::message, message); }
  [[nodiscard]] std::size_t unsent_bytes(int peer) override {
    const std::lock_guard lock(mutex_);
    return links_[peer].unsent.size();
  }

  /// Takes `socket` as the link to `peer`, which the network has just added, before or after `listen`. Both ends must
  /// have added each other before either asks for their data channel. If it throws, no link was added.
  void add_peer(int peer, Descriptor socket);

 private:
  enum class Kind : std::uint8_t {
    message,          ///< Text for `Handlers::on_message`.
    connect_request,  ///< Asks the higher of two peers to dial their data connection.
    /// Says that the data connection has ended, and is answered in kind. A peer that has closed or died cannot answer,
    /// and so is reported as dead, not as unreachable.
    disconnect,
  };

  struct Link {
    Descriptor socket;
    bool is_tcp = false;
    // Only the control thread uses these.
    std::string unread;
    bool has_ended = false;
    bool is_unreachable = false;
    // Guarded by `mutex_`.
    std::string unsent;
    bool has_erred = false;
    bool has_sent_disconnect = false;
  };

  void send_connect_request(int peer) override { send(peer, Kind::connect_request); }
  void send_disconnect(int peer) override { send(peer, Kind::disconnect); }
  void wake() noexcept override { doorbell_.ring(); }
  [[nodiscard]] bool has_link_ended(int peer) override { return link_to(peer).has_ended; }
  void on_peer_absent(int peer) override { handlers_.on_peer_down(peer, PeerFailure::dead); }
  void on_cannot_connect(const Error& cause) override { handlers_.on_cannot_connect(cause); }

  void append_link(Descriptor socket);
  Link& link_to(int peer);
  void send(int peer, Kind kind, std::string_view text = {});
  static void write(Link& link);

  void run();
  bool watch_links();
  void serve_links(std::span<const pollfd> events);
  void read(int peer);
  void on_message(int peer, Kind kind, std::string_view text);
  void on_link_ended(int peer, bool is_orderly);
  void report_unreachable(int peer);

  std::mutex mutex_;
  std::deque<Link> links_;  // By peer. Indexing it needs `mutex_`, but a link never moves.
  std::unique_ptr<Dialer> dialer_;
  std::vector<pollfd> watched_;        // The doorbell, the links, then what the dialer adds.
  std::vector<pollfd> spare_watched_;  // Guarded by `mutex_`. It brings `watched_` the capacity for an added link.
  bool is_out_of_memory_ = false;      // The control thread then only writes.
  Handlers handlers_;
  Doorbell doorbell_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::control
