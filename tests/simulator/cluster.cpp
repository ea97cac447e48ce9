#include "simulator/cluster.hpp"

#include "fault/control_message.hpp"
#include "simulator/doorbells.hpp"

namespace tutti::simulator {

using control::PeerFailure;

Cluster::Cluster(const Hardware& given, Timeline& events, std::uint64_t seed)
    : hardware(given),
      timeline(events),
      random(seed),
      processes_(given.hosts.size()),
      links_(given.hosts.size() * given.hosts.size()) {}

Cluster::Link& Cluster::link(int from, int to) {
  std::unique_ptr<Link>& known = links_[(from * size()) + to];
  if (!known) known = std::make_unique<Link>(Link{.from = from, .to = to});
  return *known;
}

void Cluster::send(Link& way, Pipe& pipe, Action arrive, bool needs_lock) {
  if (pipe.is_broken || has_ended(way.to)) return;
  const Instant due = timeline.now() + random.up_to(&pipe == &way.data ? hardware.data_delay : hardware.control_delay);
  pipe.packets.push_back({.due = due, .arrive = std::move(arrive), .needs_lock = needs_lock});
  timeline.at(due, [this, &way] { deliver(way); });
}

/// Delivers the first packet of `pipe`. Returns false if nothing can be delivered.
bool Cluster::deliver_first(Link& way, Pipe& pipe) {
  if (way.cuts > 0 || is_frozen(way.to)) return false;
  const Action arrive = std::move(pipe.packets.front().arrive);
  pipe.packets.pop_front();
  if (has_ended(way.to) || !hooks(way.to).control.on_message) return true;
  way.ring.published.show();  // Frames that were flushed before a control message arrive before it.
  arrive();
  hooks(way.to).signal();
  return true;
}

void Cluster::deliver(Link& way) {
  for (Pipe* pipe : {&way.control, &way.data}) {
    while (!pipe->packets.empty() && pipe->packets.front().due <= timeline.now()) {
      if (!deliver_first(way, *pipe)) return;
    }
  }
}

bool Cluster::is_readable(int rank) const {
  const Hooks& own = processes_[rank].hooks;
  return own.doorbell && (is_rung(own.doorbell->fd()) || own.has_socket_event());
}

bool Cluster::is_world_descriptor(int rank, int fd) const noexcept {
  const Hooks& own = processes_[rank].hooks;
  return own.doorbell && own.doorbell->fd() == fd;
}

void Cluster::ring_doorbell(int rank) {
  if (!hooks(rank).doorbell) return;
  hooks(rank).doorbell->ring();
  hooks(rank).signal();
}

void Cluster::signal_at(int rank, Instant due) {
  timeline.at(due, [this, rank] { hooks(rank).signal(); });
}

void Cluster::deliver_control_early(int rank) {
  Link* way = links_[(random.below(size()) * size()) + rank].get();
  if (way == nullptr || way->control.packets.empty() || way->control.packets.front().needs_lock) return;
  if (deliver_first(*way, way->control)) timeline.in({}, [this, way] { deliver(*way); });
}

void Cluster::count_down(int rank) {
  std::list<std::pair<int, Action>>& countdowns = processes_[rank].countdowns;
  if (--countdowns.front().first > 0) return;
  const Action fault = std::move(countdowns.front().second);
  countdowns.pop_front();
  fault();
}

void Cluster::notify(int from, int to, const std::string& message) {
  Link& way = link(from, to);
  act(from, [this, &way, text = message]() mutable {
    const bool is_status_request =
        ByteReader(text).value<runtime::ControlMessage>() == runtime::ControlMessage::status_request;
    const auto arrive = [this, &way](std::string& sent) {
      hooks(way.to).control.on_message(way.from, std::move(sent));
    };
    send(way, way.control, std::bind_front(arrive, std::move(text)), /*needs_lock=*/is_status_request);
  });
}

/// Connects two ranks. Each end has the connection once the other's control thread has asked for it, or answered.
void Cluster::connect(int from, int to) {
  Link& way = link(from, to);
  if (std::exchange(way.has_dialled, true)) return;
  act(from, [this, &way] {
    send(way, way.control, [this, &way] {
      connect(way.to, way.from);
      hooks(way.to).newly_connected.push_back(way.from);
      ring_doorbell(way.to);
    });
  });
}

void Cluster::transmit(int from, int to, std::size_t count) {
  Link& way = link(from, to);
  for (std::size_t piece = 0; count > 0; count -= piece) {
    piece = random.one_in(4) ? random.below(count) + 1 : count;
    act(from, [this, &way, piece] {
      send(way, way.data, [this, &way, piece] {
        if (!processes_[way.from].loses_unsent) way.socket.arrived += piece;
      });
    });
  }
}

void Cluster::report(Link& way, PeerFailure failure) {
  send(way, way.control, [this, &way, failure] { hooks(way.to).control.on_peer_down(way.from, failure); });
}

void Cluster::end_stream(Link& way) {
  send(way, way.data, [&way] { way.socket.has_ended = true; });
  way.data.is_broken = true;
}

void Cluster::hang_up(int rank) {
  if (std::exchange(processes_[rank].has_ended, true)) return;
  for (int peer = 0; peer < size(); ++peer) {
    Link& way = link(rank, peer);
    if (!share_host(rank, peer)) {
      if (way.has_dialled) end_stream(way);
      if (is_killed(rank) && random.one_in(4)) report(way, PeerFailure::unreachable);
    }
    report(way, PeerFailure::dead);
  }
}

void Cluster::end_world(int rank) {
  hooks(rank).control = {};
  hooks(rank).doorbell.reset();
  act(rank, [this, rank] { hang_up(rank); });
}

void Cluster::arm_countdown(int rank, int actions, Action fault) {
  processes_[rank].countdowns.emplace_back(actions, std::move(fault));
}

void Cluster::kill(int rank) {
  Process& process = processes_[rank];
  if (process.has_ended) return;
  process.is_killed = true;
  process.loses_unsent = random.one_in(2);
  process.kept.clear();
  hang_up(rank);
  process.hooks.wake();
}

void Cluster::freeze(int rank, Duration length) {
  ++processes_[rank].freezes;
  timeline.in(length, [this, rank] {
    Process& process = processes_[rank];
    if (--process.freezes > 0) return;
    process.thawed_at = timeline.now();
    for (Action& action : std::exchange(process.kept, {})) act(rank, std::move(action));
    // What has piled up is not all read in the same instant.
    for (int peer = 0; peer < size(); ++peer) {
      timeline.in(random.up_to(hardware.control_delay), [this, &way = link(peer, rank)] { deliver(way); });
    }
    process.hooks.wake();
  });
}

void Cluster::cut(int a, int b, Instant until) {
  for (Link* way : {&link(a, b), &link(b, a)}) {
    ++way->cuts;
    if (until == never) continue;
    timeline.at(until + random.up_to(hardware.control_delay), [this, way] {
      --way->cuts;
      deliver(*way);
    });
  }
}

void Cluster::reset(int a, int b, bool breaks_control) {
  for (Link* way : {&link(a, b), &link(b, a)}) {
    if (has_ended(way->from)) continue;
    if (!way->data.is_broken) way->data.packets.clear();
    if (breaks_control && !way->control.is_broken) way->control.packets.clear();
    end_stream(*way);
    report(*way, PeerFailure::unreachable);
    way->control.is_broken |= breaks_control;
  }
}

}  // namespace tutti::simulator
