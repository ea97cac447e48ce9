#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/rank_set.hpp"
#include "control/control_plane.hpp"
#include "control/news_log.hpp"

namespace tutti::control {

/// The control plane of a large world, in which a rank has links to only a few neighbours. It touches no socket.
///
/// Every message, and every report of a peer's end, is an item of news that floods the world. A rank passes items on in
/// the order in which it heard them, so none overtakes one that its origin had heard. Many share each message on a
/// link. docs/control-plane.md gives the reasons and the costs.
class Overlay final : public ControlPlane {
 public:
  Overlay(int rank, int size, std::unique_ptr<Links> links);
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;
  /// Hands the neighbours all that they lack, and waits until one that stays has it, or no rank stays.
  ~Overlay() override;

  void listen(Handlers handlers) override;
  [[nodiscard]] bool is_relayed() const noexcept override { return true; }
  void send(int peer, const std::string& message) override { broadcast(std::span(&peer, 1), message); }
  void broadcast(std::span<const int> peers, const std::string& message) override;
  void broadcast_to_all(const std::string& message) override { publish(RankSet::all_of(size_), message); }
  [[nodiscard]] Duration silence_of(int peer) override { return links_->silence_of(peer); }

 private:
  /// What passes over a link.
  enum class Packet : std::uint8_t {
    news,        ///< Items, each as its origin, its number and its body.
    hello,       ///< The sender's `NewsLog::Versions`. It starts a link that was not there from the start.
    caught_up,   ///< The sender has answered a hello with all its news, and will send its own at once from now on.
    behind,      ///< The sender has forgotten news that the hello lacked, and asks for a newer one.
    taken_over,  ///< The sender stays, and has the `leaving` of its peer, and so all the news before that.
  };
  /// The first byte of an item's body.
  enum class Topic : std::uint8_t {
    message,     ///< The recipients and the text follow.
    peer_down,   ///< The peer and its `PeerFailure` follow.
    peer_heard,  ///< A peer follows that the origin had found silent, and no longer does.
    leaving,     ///< The origin's world is ending, so it may pass on nothing more.
  };

  struct Neighbour {
    int rank;
    NewsLog::Versions known;  // What it is known to have.
    std::uint64_t next_place = 0;
    bool has_greeted = true;   // `known` is of use, so news may be sent.
    bool is_witnessed = true;  // It sends this rank its own news at once, so none is missing when its link ends.
    int stale_hellos = 0;
    bool is_behind = false;  // It has yet to be asked for a newer hello.
  };

  struct PeerState {
    std::optional<PeerFailure> reported;
    bool is_gone = false;
    bool is_leaving = false;
    bool has_gap = false;  // Some of its news was missed, perhaps votes, so its end must not take it out of a count.
    std::optional<int> accuser;  // The first rank that found it silent.
  };

  /// A peer that no longer exists, whose witnesses may yet report it.
  struct Absence {
    int peer;
    Instant reported_at;
  };

  using Lock = std::unique_lock<std::mutex>;

  void publish(const RankSet& recipients, const std::string& message);

  // These run on the links' thread, and take `mutex_`. They release it to call a handler.
  void on_packet(int peer, const std::string& packet);
  void on_item(int peer, int origin, std::uint64_t number, std::string_view text);
  void on_hello(int peer, NewsLog::Versions known);
  void on_leaving(int peer);
  [[nodiscard]] bool may_stop();
  void on_link_down(int peer, PeerFailure failure);
  void on_alarm();
  void on_silent(int peer);
  void on_silence_changed();
  void announce(int peer, PeerFailure failure);
  void report(int peer, PeerFailure failure);

  // These need `mutex_`.
  Neighbour* find_neighbour(int rank) noexcept;
  Neighbour& add_neighbour(int rank);
  void send_hello(int rank);
  void add_own(std::string body);
  void take_over_from(int peer);
  bool note_accusation(int accuser, int peer) noexcept;
  void note_gone(int peer);
  [[nodiscard]] bool has_room(const Neighbour& neighbour) const;
  bool send_batch(Neighbour& neighbour);
  Instant relay(Instant now);
  void trim_log() noexcept;
  void repair_by(Instant when);
  void repair_ring();

  const int rank_;
  const int size_;
  Handlers handlers_;
  std::mutex mutex_;
  NewsLog log_;
  std::vector<PeerState> peers_;
  std::vector<Neighbour> neighbours_;
  std::deque<Absence> absences_;
  std::vector<int> accused_;       // The neighbours that this rank finds silent.
  std::size_t next_to_relay_ = 0;  // A place in `neighbours_`.
  Instant relays_paid_until_{};
  Instant repairs_at_ = never;
  bool is_taken_over_ = false;
  std::unique_ptr<Links> links_;
};

}  // namespace tutti::control
