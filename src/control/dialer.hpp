#pragma once

#include <tutti/error.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "net/acceptor.hpp"
#include "transport/peer_table.hpp"

namespace tutti::control {

/// One of the two connections that a rank can have to a peer.
struct Line {
  int peer;
  net::Purpose purpose;  ///< `control` or `data`.

  auto operator<=>(const Line&) const = default;
};

/// What a `Dialer` needs of the links whose thread drives it.
class DialerOwner {
 public:
  /// Has the thread call `Dialer::serve` soon. Any thread may call this.
  virtual void wake() noexcept = 0;
  /// Asks `peer` over its control link for a data connection newer than `broken`. Returns false if there is no link.
  virtual bool ask_for_data(int peer, net::Generation broken) = 0;
  /// Whether `peer` is known to have ended.
  [[nodiscard]] virtual bool has_ended(int peer) = 0;

  virtual void on_connected(Line line, net::Stream stream, net::Generation generation) = 0;
  /// Nothing of this job listens at the peer's address.
  virtual void on_refused(Line line) = 0;
  /// A connection has been failing for too long. It is still tried for, if it is a control link.
  virtual void on_unreachable(Line line, const net::Address& address) = 0;
  /// A data connection must wait for a descriptor, a port or memory.
  virtual void on_cannot_connect(const Error& cause) = 0;

 protected:
  ~DialerOwner() = default;
};

/// Makes a rank's connections after start-up, without blocking: when one is first needed, and when one has broken.
///
/// Of two peers only the higher dials, so they never make two at once. The lower asks it to. Both may notice the same
/// break, so a request names the generation that broke, and is ignored once there is a newer one.
class Dialer {
 public:
  Dialer(int rank, const transport::PeerTable& peers, std::unique_ptr<net::Acceptor> acceptor,
         Duration heartbeat_interval, DialerOwner& owner)
      : rank_(rank),
        peers_(peers),
        acceptor_(std::move(acceptor)),
        heartbeat_interval_(heartbeat_interval),
        owner_(owner) {}

  /// Asks for a connection that is newer than the generation `latest`. Any thread may call this.
  void request(Line line, net::Generation latest, bool has_broken);
  /// Gives failing connections their full time again, since this rank was not running.
  void excuse(Instant now) noexcept;

  /// Adds the dials and the acceptor to `watched`. Returns when to call `serve` even without an event.
  Instant watch(std::vector<pollfd>& watched) const;
  /// Advances the dials and the acceptor. `events` is what `watch` added.
  void serve(std::span<const pollfd> events);

 private:
  struct Request {
    Line line;
    net::Generation latest;
    bool has_broken;
  };

  /// A connection that is wanted.
  struct Attempt {
    [[nodiscard]] bool is_connecting() const noexcept { return handshake && !handshake->has_hello(); }

    net::Generation latest;
    Instant fails_at = never;  // When it is reported as unreachable.
    bool is_reported = false;
    std::optional<net::Handshake> handshake{};
    Instant starts_at{};  // When the next handshake is due, unless this one has connected.
    Duration pause{};     // How long the last failure put that off.
  };

  void want(const Request& request);
  Descriptor connect(int peer);
  // These return whether the attempt is over.
  bool advance(Line line, Attempt& attempt, Instant now);
  bool start(Line line, Attempt& attempt, Instant now);
  bool on_handshake(Line line, Attempt& attempt, Instant now);
  void on_accepted(net::AcceptedConnection accepted);

  int rank_;
  const transport::PeerTable& peers_;
  std::unique_ptr<net::Acceptor> acceptor_;
  Duration heartbeat_interval_;
  DialerOwner& owner_;
  std::map<Line, net::Generation> generations_;  // The latest of each line. Those of start-up are 0.
  std::map<Line, Attempt> attempts_;

  std::mutex mutex_;
  std::vector<Request> requests_;  // Guarded by `mutex_`.
};

}  // namespace tutti::control
