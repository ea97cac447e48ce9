#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "control/control_plane.hpp"
#include "transport/tcp/sockets.hpp"

namespace tutti::control {

/// A longer message breaks the link that it came by.
inline constexpr std::size_t max_notice_bytes = 1 << 20;

/// Carries notices between ranks, and makes data connections, on a thread of its own that sleeps otherwise. A link
/// that closes is how a rank learns that a peer's process has ended.
class FullMesh final : public ControlPlane, public transport::tcp::Connector {
 public:
  /// Takes the roster's streams and lobby. `sockets` is null if there is no lobby.
  FullMesh(int rank, bootstrap::Roster& roster, transport::tcp::Sockets* sockets);
  FullMesh(const FullMesh&) = delete;
  FullMesh& operator=(const FullMesh&) = delete;
  /// Gives notices that are still unsent a second to leave.
  ~FullMesh() override;

  void listen(Handlers handlers) override;
  void send(int peer, const std::string& message) override { send(peer, Kind::notice, message); }
  void connect(int peer) override;
  void sever(int peer) override;

 private:
  enum class Kind : std::uint8_t {
    notice,
    call_me,  ///< Only the higher of two ranks calls, so that they never have two connections.
    severed,  ///< Answered in kind. A peer that has closed or died cannot answer, and is reported as that.
  };

  struct Peer {
    Descriptor socket;
    bootstrap::Address address;
    std::string unread;
    bool is_tcp = false;
    bool is_gone = false;
    bool has_data_link = false;  // Or one is being made.
    bool is_unreachable = false;
    // Guarded by `mutex_`.
    std::string unsent;
    bool has_erred = false;
    bool is_told_severed = false;
  };

  struct Dial {
    int peer;
    bootstrap::Handshake handshake;
    int tries_left;
  };

  /// A dial that had no socket.
  struct Postponed {
    int peer;
    bootstrap::Purpose purpose;
  };

  void send(int peer, Kind kind, std::string_view text = {});
  static void write(Peer& peer);

  void run();
  bool watch_links();
  Instant watch_connections();
  void serve_connections(std::span<const pollfd> events);
  void serve_links(std::span<const pollfd> events);
  void read(int peer);
  void on_message(int peer, Kind kind, std::string_view text);
  void on_link_ended(int peer, bool is_orderly);
  void report_unreachable(int peer);
  void call_for_data(int peer);
  void dial(int peer, bootstrap::Purpose purpose, int tries);
  void on_dialled(Dial& ended);
  void welcome(bootstrap::Visitor visitor);

  int rank_;
  std::vector<Peer> peers_;
  std::unique_ptr<bootstrap::Acceptor> lobby_;
  transport::tcp::Sockets* sockets_;
  std::list<Dial> dials_;
  std::vector<Postponed> postponed_;
  Instant dials_again_at_ = never;
  bool is_out_of_memory_ = false;  // The thread then only writes.
  std::vector<pollfd> watched_;
  Handlers handlers_;
  std::mutex mutex_;
  std::vector<int> wanted_;  // Guarded by `mutex_`.
  Doorbell doorbell_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::control
