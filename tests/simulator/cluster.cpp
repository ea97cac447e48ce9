#include "simulator/cluster.hpp"

#include "bootstrap/neighbours.hpp"
#include "fault/control_message.hpp"
#include "simulator/doorbells.hpp"

namespace tutti::simulator {

using control::PeerFailure;

namespace {

/// Three heartbeats.
constexpr Duration suspicious_silence = std::chrono::seconds(3);

}  // namespace

Cluster::Cluster(const Hardware& given, Timeline& events, std::uint64_t seed)
    : hardware(given),
      timeline(events),
      random(seed),
      processes_(given.hosts.size()),
      links_(given.hosts.size() * given.hosts.size()) {
  for (int rank = 0; rank < size(); ++rank) {
    for (const int peer : bootstrap::neighbours_of(rank, size())) add_control_link(rank, peer);
  }
}

void Cluster::add_control_link(int a, int b) {
  for (Link* way : {&link(a, b), &link(b, a)}) {
    if (way->linked_since != never) continue;
    way->linked_since = timeline.now();
    processes_[way->to].linked.push_back(way->from);
    if (has_ended(way->from)) report(*way, PeerFailure::ended);
    if (way->cuts > 0 || is_frozen(way->from)) watch_silence(way->to, way->from);
  }
}

Duration Cluster::silence(int listener, int peer) const noexcept {
  const Link* way = find_link(peer, listener);
  if (way == nullptr) return {};
  const Instant since =
      std::min(way->cuts > 0 ? way->cut_since : never, is_frozen(peer) ? processes_[peer].frozen_since : never);
  const Instant start = std::max({since, way->linked_since, thawed_at(listener)});
  return start != never && timeline.now() - start >= suspicious_silence ? timeline.now() - start : Duration();
}

/// Stands in for the heartbeats that `listener` will miss from now on.
void Cluster::watch_silence(int listener, int peer) {
  if (const Link* way = find_link(peer, listener); way == nullptr || way->linked_since == never) return;
  const auto look_after = [=, this](Duration wait, const Action& act) {
    timeline.in(wait, [=, this] {
      if (has_ended(listener) || is_frozen(listener) || !hooks(listener).control.on_message) return;
      if (silence(listener, peer) >= wait) act();
      hooks(listener).signal();
    });
  };
  if (hardware.is_relayed) look_after(suspicious_silence, [=, this] { hooks(listener).events.on_silence(); });
  if (hardware.silence_timeout == Duration::max()) return;
  look_after(hardware.silence_timeout, [=, this] { hooks(listener).control.on_peer_down(peer, PeerFailure::silent); });
}

void Cluster::set_alarm(int rank, Instant due) {
  if (due >= hooks(rank).alarm) return;
  hooks(rank).alarm = due;
  timeline.at(std::max(due, timeline.now()) + random.up_to(hardware.wake_delay), [this, rank] { ring_alarm(rank); });
}

void Cluster::ring_alarm(int rank) {
  Hooks& own = hooks(rank);
  if (own.alarm > timeline.now() || has_ended(rank) || is_frozen(rank) || !own.control.on_message) return;
  own.alarm = never;
  own.events.on_alarm();
  own.signal();
}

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
  // Frames that were flushed before a control message arrive before it, whoever has relayed it.
  way.ring.published.show();
  if (hardware.is_relayed) hooks(way.to).fence();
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
  Link* way = find_link(random.below(size()), rank);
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
    add_control_link(way.from, way.to);
    ++control_messages;
    const bool may_be_status_request = hardware.is_relayed || ByteReader(text).value<runtime::ControlMessage>() ==
                                                                  runtime::ControlMessage::status_request;
    const auto arrive = [this, &way](std::string& sent) {
      hooks(way.to).control.on_message(way.from, std::move(sent));
    };
    send(way, way.control, std::bind_front(arrive, std::move(text)), /*needs_lock=*/may_be_status_request);
  });
}

/// Connects two ranks. Each end has the connection once the other's control thread has asked for it, or answered.
void Cluster::connect(int from, int to) {
  Link& way = link(from, to);
  if (std::exchange(way.has_dialled, true)) return;
  act(from, [this, &way] {
    Link& back = link(way.to, way.from);
    if (has_ended(way.to) && back.linked_since == never) report(back, PeerFailure::ended);
    offer_connection(way);
  });
}

void Cluster::offer_connection(Link& way) {
  const Connection end{.peer = way.from, .in = way.socket, .out = link(way.to, way.from).socket};
  send(way, way.control, [this, &way, end] {
    connect(way.to, way.from);
    hooks(way.to).newly_connected.push_back(end);
    ring_doorbell(way.to);
  });
}

void Cluster::transmit(int from, int to, const std::shared_ptr<Socket>& socket, std::size_t count) {
  Link& way = link(from, to);
  for (std::size_t piece = 0; count > 0; count -= piece) {
    piece = random.one_in(4) ? random.below(count) + 1 : count;
    act(from, [this, &way, socket, piece] {
      send(way, way.data, [this, &way, socket, piece] {
        if (!processes_[way.from].loses_unsent && !socket->has_ended) socket->arrived += piece;
      });
    });
  }
}

void Cluster::report(Link& way, PeerFailure failure) {
  send(way, way.control, [this, &way, failure] { hooks(way.to).control.on_peer_down(way.from, failure); });
}

void Cluster::end_stream(Link& way) {
  send(way, way.data, [socket = way.socket] { socket->has_ended = true; });
  way.data.is_broken = true;
}

void Cluster::hang_up(int rank) {
  if (std::exchange(processes_[rank].has_ended, true)) return;
  for (int peer = 0; peer < size(); ++peer) {
    const Link* back = find_link(peer, rank);
    if (peer == rank || (back == nullptr && find_link(rank, peer) == nullptr)) continue;
    Link& way = link(rank, peer);
    if (way.has_dialled) end_stream(way);
    if (way.linked_since != never) {
      report(way, PeerFailure::dead);
    } else if (way.has_dialled || (back != nullptr && back->has_dialled)) {
      report(way, PeerFailure::ended);  // A new dial is refused.
    }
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
  if (processes_[rank].freezes++ == 0) processes_[rank].frozen_since = timeline.now();
  for (const int peer : linked_to(rank)) watch_silence(peer, rank);
  timeline.in(length, [this, rank] {
    Process& process = processes_[rank];
    if (--process.freezes > 0) return;
    process.thawed_at = timeline.now();
    for (Action& action : std::exchange(process.kept, {})) act(rank, std::move(action));
    // What has piled up is not all read in the same instant.
    for (int peer = 0; peer < size(); ++peer) {
      Link* way = find_link(peer, rank);
      if (way == nullptr) continue;
      timeline.in(random.up_to(hardware.control_delay), [this, way] { deliver(*way); });
      if (way->cuts > 0 || is_frozen(peer)) watch_silence(rank, peer);
    }
    timeline.in(random.up_to(hardware.control_delay), [this, rank] { ring_alarm(rank); });
    process.hooks.wake();
  });
}

void Cluster::cut(int a, int b, Instant until) {
  for (Link* way : {&link(a, b), &link(b, a)}) {
    if (way->cuts++ == 0) way->cut_since = timeline.now();
    watch_silence(way->to, way->from);
    if (until == never) continue;
    timeline.at(until + random.up_to(hardware.control_delay), [this, way] {
      --way->cuts;
      deliver(*way);
    });
  }
}

std::vector<std::pair<int, int>> Cluster::partition(int rank, Instant until) {
  const std::vector<int>& hosts = hardware.hosts;
  std::vector<bool> is_inside(hosts.size());
  for (int host = 0; host < size(); ++host) is_inside[host] = host == hosts[rank] || random.one_in(3);
  std::vector<std::pair<int, int>> links;
  for (int inside = 0; inside < size(); ++inside) {
    for (int outside = 0; outside < size(); ++outside) {
      if (!is_inside[hosts[inside]] || is_inside[hosts[outside]]) continue;
      cut(inside, outside, until);
      links.emplace_back(inside, outside);
    }
  }
  return links;
}

void Cluster::reset(int a, int b) {
  const std::array ways{&link(a, b), &link(b, a)};
  if (std::ranges::any_of(ways, [](const Link* way) { return !way->has_dialled || way->data.is_broken; })) return;
  for (Link* way : ways) {
    std::exchange(way->socket, std::make_shared<Socket>())->has_ended = true;
    hooks(way->to).signal();
  }
  for (Link* way : ways) {
    act(way->from, [this, way] {
      offer_connection(*way);
      send(*way, way->control, [this, way] { hooks(way->to).control.on_reconnected(); });
    });
  }
}

void Cluster::sever(int a, int b, bool breaks_control) {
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
