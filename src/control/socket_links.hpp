#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "control/control_plane.hpp"
#include "control/dialer.hpp"
#include "control/link.hpp"
#include "control/silence.hpp"
#include "transport/world_network.hpp"

namespace tutti::control {

/// A rank's control links, and the thread that serves them. It also sends heartbeats and drives the `Dialer`.
///
/// A rank closes a link in order only when its world ends, so that is how its neighbours learn of a death. A link that
/// ends in any other way is dialled again, and loses no message.
class SocketLinks final : public Links, private DialerOwner, private transport::tcp::Connector {
 public:
  /// Takes the links and the acceptor of `bootstrapped`, and makes the data connections of `network`. Heartbeats start
  /// at once, since the rank may be long in coming to `listen`.
  SocketLinks(const bootstrap::Job& job, bootstrap::BootstrapResult& bootstrapped, transport::WorldNetwork& network);
  SocketLinks(const SocketLinks&) = delete;
  SocketLinks& operator=(const SocketLinks&) = delete;
  ~SocketLinks() override { stop(); }

  void listen(Handlers handlers) override;
  void send(int peer, const std::string& message) override;
  void broadcast_to_all(const std::string& message) override;
  [[nodiscard]] std::size_t unsent_bytes(int peer) override;
  [[nodiscard]] Duration silence_of(int peer) override;

  void subscribe(Events events) override { events_ = std::move(events); }
  [[nodiscard]] Instant now() const noexcept override { return Clock::now(); }
  void set_alarm(Instant when) override;
  void stop() noexcept override;

 private:
  struct Peer {
    Peer(const bootstrap::Liveness& liveness, Instant now) : silence(liveness, now) {}

    Link link;
    Silence silence;
    net::Stream stream;
    net::Generation generation = 0;
    bool is_tcp = false;
    bool was_connected = false;
    bool has_erred = false;  // A write to `stream` has failed, so its end proves nothing.
    bool is_unreachable = false;
    bool holds_input = false;  // As the stream said when it was last watched.
    std::size_t event = 0;     // Its place in `watched_`, or 0.
  };
  using Lock = std::unique_lock<std::mutex>;

  // As a `Connector`.
  void connect(int peer, net::Generation broken) override;
  void disconnect(int peer) override;

  // As a `DialerOwner`.
  void wake() noexcept override { doorbell_.ring(); }
  bool ask_for_data(int peer, net::Generation broken) override;
  [[nodiscard]] bool has_ended(int peer) override { return ended_.contains(peer); }
  void on_connected(Line line, net::Stream stream, net::Generation generation) override;
  void on_refused(Line line) override;
  void on_unreachable(Line line, const net::Address& address) override;
  void on_cannot_connect(const Error& cause) override { handlers_.on_cannot_connect(cause); }

  // These need `mutex_`.
  Peer& find_or_add(int peer);
  void attach(Peer& peer, net::Stream stream, net::Generation generation) const noexcept;
  void send_frame(int peer, Link::Kind kind, std::string_view text = {});
  static void write(Peer& peer) noexcept;
  void send_heartbeat(Peer& peer) const;

  // These run on the thread.
  void run();
  bool take_turn(Instant stops_at);
  Instant serve_requests();
  bool watch_links(bool is_listening);
  void serve_links(bool is_listening);
  void read(int rank, Peer& peer);
  void on_frame(int rank, Peer& peer, Link::Frame frame);
  void on_stream_ended(int rank, Peer& peer, int result);
  Instant keep_time(bool is_listening);
  void on_silence(int rank, Silence::Stage stage, Duration length) const;
  void report_unreachable(int rank, std::string_view why);
  void report_end(int rank, PeerFailure failure);
  /// The peer after `rank`, with that updated, or null. Other threads may add peers meanwhile.
  Peer* next_peer(int& rank);

  const bootstrap::Liveness liveness_;
  transport::tcp::Sockets* sockets_;  // Null in a world without TCP.
  Handlers handlers_;
  Events events_;
  Doorbell doorbell_;

  std::mutex mutex_;
  std::map<int, Peer> peers_;      // Guarded by `mutex_`, and so are its values. No peer is removed.
  std::set<int> ended_;            // The thread changes it under `mutex_`, and reads it without.
  std::vector<int> disconnected_;  // Guarded by `mutex_`: the peers whose data streams cannot go on.
  Instant alarm_ = never;          // Guarded by `mutex_`.
  std::thread::id thread_id_;      // Guarded by `mutex_`.
  std::optional<Dialer> dialer_;   // Empty in a world that makes no connections after start-up.

  std::vector<pollfd> watched_;  // The doorbell, the links, then what the dialer adds.
  Duration interval_;            // Between heartbeats: the least that this rank or any peer wants.
  Instant last_turn_ = Clock::now();
  Instant last_heartbeat_{};
  bool is_out_of_memory_ = false;  // The thread then only writes.
  bool has_reported_shortage_ = false;
  std::atomic<bool> is_listening_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::control
