#pragma once

#include <tutti/error.hpp>

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "net/acceptor.hpp"
#include "transport/peer_table.hpp"
#include "transport/tcp/sockets.hpp"

namespace tutti::control {

/// What a `Dialer` needs of the control plane whose thread drives it.
class DialerOwner {
 public:
  // From any thread.

  /// Asks `peer` to dial this rank.
  virtual void send_connect_request(int peer) = 0;
  /// Tells `peer` that the two can have no data connection.
  virtual void send_disconnect(int peer) = 0;
  /// Has the control thread call `Dialer::dial_requested` soon.
  virtual void wake() noexcept = 0;

  // On the control thread.

  /// Whether the control link to `peer` has ended.
  [[nodiscard]] virtual bool has_link_ended(int peer) = 0;
  /// A probe has proved that `peer` no longer exists.
  virtual void on_peer_absent(int peer) = 0;
  /// A data connection must wait for a descriptor, a port or memory.
  virtual void on_cannot_connect(const Error& cause) = 0;

 protected:
  ~DialerOwner() = default;
};

/// Makes a rank's TCP connections after start-up, without blocking: a data connection when a channel first needs one,
/// and a probe of a peer whose control link has broken. Of two peers only the higher dials, so they never have two data
/// connections. `connect` and `disconnect` are for the network's thread, and the rest for the control thread.
class Dialer final : public transport::tcp::Connector {
 public:
  /// Becomes the connector of `sockets`, and hands each data connection to it.
  Dialer(int rank, const transport::PeerTable& peers, std::unique_ptr<net::Acceptor> acceptor,
         transport::tcp::Sockets& sockets);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer() = default;

  /// Call it once, before any other member.
  void set_owner(DialerOwner& owner) noexcept { owner_ = &owner; }

  void connect(int peer) override;
  void disconnect(int peer) override { owner_->send_disconnect(peer); }

  /// Dials the peers that `connect` has queued.
  void dial_requested();
  /// Dials `peer` for data, unless it is for the peer to dial, or the two already have a way to exchange data.
  void dial_for_data(int peer);
  /// Finds out whether `peer` still listens, and tells the owner if it does not.
  void probe(int peer) { dial(peer, net::Purpose::probe, max_tries); }

  /// Adds the dials and the acceptor to `watched`. Returns when to call `serve` even without an event.
  Instant watch(std::vector<pollfd>& watched) const;
  /// Advances the dials and the acceptor. `events` is what `watch` added.
  void serve(std::span<const pollfd> events);

 private:
  /// How often to dial, since an acceptor that outsiders are flooding may drop a connection.
  static constexpr int max_tries = 4;

  struct Dial {
    int peer;
    net::Handshake handshake;
    int tries_left;
  };

  /// A dial that waits for a descriptor or a port.
  struct Postponed {
    int peer;
    net::Purpose purpose;
  };

  bool claim_data_connection(int peer);
  void dial(int peer, net::Purpose purpose, int tries);
  void on_dialled(Dial& ended);
  void on_accepted(net::AcceptedConnection accepted);

  int rank_;
  const transport::PeerTable& peers_;
  std::unique_ptr<net::Acceptor> acceptor_;
  transport::tcp::Sockets& sockets_;
  DialerOwner* owner_ = nullptr;
  std::vector<bool> is_claimed_;  // By peer: a data connection has been made, or is being made.
  std::list<Dial> dials_;
  std::vector<Postponed> postponed_;
  Instant dials_again_at_ = never;

  std::mutex mutex_;
  std::vector<int> requested_;  // Guarded by `mutex_`.
};

}  // namespace tutti::control
