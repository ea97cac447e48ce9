#pragma once

#include <list>

#include "control/connect.hpp"
#include "scheduler/spinning.hpp"
#include "simulator/random.hpp"
#include "simulator/timeline.hpp"

namespace tutti::simulator {

/// The machines that a run takes place on.
struct Hardware {
  std::vector<int> hosts;  ///< For each rank, the lowest one on its host.
  transport::TransportParams geometry{};
  std::size_t ring_frames = 0;   ///< How many frames a channel within a host holds.
  std::size_t socket_bytes = 0;  ///< How many bytes may be on their way between hosts, or unread.
  // The longest delay of each kind.
  Duration control_delay{};
  Duration data_delay{};
  Duration wake_delay{};
  runtime::Spinning spinning{};
  bool is_oversubscribed = false;
  bool is_relayed = false;    ///< The control plane is an `Overlay`, as that of every large world is.
  bool is_signalled = false;  ///< The rings of a host are, as those of a full one are.
  Duration silence_timeout = Duration::max();
};

/// Stands in for the operating systems and the wires: processes that can be killed or frozen, and links between them
/// that keep their order, take their time, and can be cut.
class Cluster {
 public:
  using Action = Timeline::Action;

  /// A count in shared memory. What is written may stay unseen for a moment, or until its reader fences. That is how a
  /// frame can come between a rank's last poll and its asking to be woken, though a progress pass is one event.
  struct SharedCount {
    void write(std::uint64_t count, Instant due) noexcept {
      if (written == seen) shows_at = due;
      written = count;
    }
    std::uint64_t read(Instant now) noexcept { return now >= shows_at ? seen = written : seen; }
    void show() noexcept { seen = written; }

    std::uint64_t written = 0;
    std::uint64_t seen = 0;
    Instant shows_at;
  };

  /// Frames from one rank to another on its host.
  struct Ring {
    std::vector<std::vector<std::byte>> slots;
    SharedCount published;
    SharedCount released;
  };

  /// Bytes from one rank to another on another host.
  struct Socket {
    std::string bytes;        ///< Written and not yet read.
    std::size_t arrived = 0;  ///< How many of `bytes` the reader can see.
    bool has_ended = false;
  };

  /// One rank's end of a data connection.
  struct Connection {
    int peer;
    std::shared_ptr<Socket> in;
    std::shared_ptr<Socket> out;
  };

  /// The callbacks and flags that a rank's own code registers with the cluster.
  struct Hooks {
    Action wake;    ///< Called when the rank has been killed, or has thawed.
    Action signal;  ///< Called when something that the rank sleeps on may be ready.
    std::shared_ptr<const Doorbell> doorbell;
    std::function<bool()> has_socket_event;
    Action fence = [] {};       ///< Shows the rank all that its host has written to it.
    bool wants_wakeup = false;  ///< The sleep flag in its shared memory.
    control::Handlers control;  ///< Empty once its world has ended.
    control::Links::Events events;
    Instant alarm = never;
    std::vector<Connection> newly_connected;
    std::vector<int> published;  ///< The ranks of its host whose ready flags are set.
    std::shared_ptr<transport::shm::Arena> arena;
  };

  Cluster(const Hardware& given, Timeline& events, std::uint64_t seed);

  [[nodiscard]] int size() const noexcept { return static_cast<int>(processes_.size()); }
  [[nodiscard]] bool share_host(int a, int b) const noexcept { return hardware.hosts[a] == hardware.hosts[b]; }
  [[nodiscard]] bool is_killed(int rank) const noexcept { return processes_[rank].is_killed; }
  [[nodiscard]] bool is_frozen(int rank) const noexcept { return processes_[rank].freezes > 0; }
  [[nodiscard]] bool has_ended(int rank) const noexcept { return processes_[rank].has_ended; }
  [[nodiscard]] Instant thawed_at(int rank) const noexcept { return processes_[rank].thawed_at; }
  Hooks& hooks(int rank) noexcept { return processes_[rank].hooks; }
  Ring& ring(int from, int to) { return link(from, to).ring; }
  /// As `ControlPlane::silence_of`.
  [[nodiscard]] Duration silence(int listener, int peer) const noexcept;
  /// The ranks that have a control link to `rank`.
  [[nodiscard]] const std::vector<int>& linked_to(int rank) const noexcept { return processes_[rank].linked; }

  // Sleeping.

  /// Whether the descriptor that a rank's world sleeps on is readable, for its doorbell or for a socket.
  [[nodiscard]] bool is_readable(int rank) const;
  [[nodiscard]] bool is_world_descriptor(int rank, int fd) const noexcept;
  void ring_doorbell(int rank);
  void signal_at(int rank, Instant due);
  void set_alarm(int rank, Instant due);
  /// May let a control message that is on its way to `rank` arrive now, in the middle of that rank's progress pass.
  void deliver_control_early(int rank);

  // What a rank does to others. One that is killed or frozen within a progress pass still runs to the end of it, so
  // from then on these are dropped, or kept until it thaws.

  template <class Body>
  void act(int rank, Body action) {
    if (!processes_[rank].countdowns.empty()) count_down(rank);
    if (has_ended(rank)) return;
    is_frozen(rank) ? processes_[rank].kept.push_back(std::move(action)) : action();
  }
  void notify(int from, int to, const std::string& message);
  void connect(int from, int to);
  /// Sends `count` bytes that have been added to the socket.
  void transmit(int from, int to, const std::shared_ptr<Socket>& socket, std::size_t count);
  void end_world(int rank);

  // Faults.

  /// Runs `fault` in place of the rank's `actions`-th action from now.
  void arm_countdown(int rank, int actions, Action fault);
  void kill(int rank);
  void freeze(int rank, Duration length);
  /// Cuts the link of two ranks for a time. Nothing is delivered meanwhile, and nothing is lost.
  void cut(int a, int b, Instant until);
  /// Cuts the host of `rank`, and some others, off from the rest. Returns the ends of each link that it has cut.
  std::vector<std::pair<int, int>> partition(int rank, Instant until);
  /// Resets the data connection of two ranks, which loses what is on its way. They then make another.
  void reset(int a, int b);
  /// Breaks the data connection of two ranks for good, and perhaps their control link. Both are told.
  void sever(int a, int b, bool breaks_control);

  const Hardware& hardware;
  Timeline& timeline;
  Random random;
  bool has_blocked_rank = false;  ///< Whether some rank is in `wait()`.
  std::int64_t control_messages = 0;

 private:
  struct Packet {
    Instant due;
    Action arrive;
    bool needs_lock;  ///< The control thread takes the world's lock to handle this packet.
  };

  struct Pipe {
    std::list<Packet> packets;
    bool is_broken = false;
  };

  /// One direction of a pair.
  struct Link {
    int from = 0;
    int to = 0;
    int cuts = 0;
    Instant cut_since{};
    Instant linked_since = never;
    bool has_dialled = false;
    Pipe control{};
    Pipe data{};
    Ring ring{};
    std::shared_ptr<Socket> socket = std::make_shared<Socket>();
  };

  struct Process {
    Hooks hooks;
    bool is_killed = false;
    bool has_ended = false;
    bool loses_unsent = false;
    int freezes = 0;
    Instant frozen_since;
    Instant thawed_at;
    std::vector<int> linked;
    std::vector<Action> kept;
    std::list<std::pair<int, Action>> countdowns;
  };

  Link& link(int from, int to);
  [[nodiscard]] Link* find_link(int from, int to) const noexcept { return links_[(from * size()) + to].get(); }
  void add_control_link(int a, int b);
  void watch_silence(int listener, int peer);
  void ring_alarm(int rank);
  void offer_connection(Link& way);
  void count_down(int rank);
  void send(Link& way, Pipe& pipe, Action arrive, bool needs_lock = false);
  bool deliver_first(Link& way, Pipe& pipe);
  void deliver(Link& way);
  void report(Link& way, control::PeerFailure failure);
  void end_stream(Link& way);
  void hang_up(int rank);

  std::vector<Process> processes_;
  std::vector<std::unique_ptr<Link>> links_;
};

}  // namespace tutti::simulator
