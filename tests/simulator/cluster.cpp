#include "simulator/cluster.hpp"

namespace tutti::simulator {

using transport::Fate;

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

void Cluster::send(Link& way, Pipe& pipe, Action arrive) {
  if (pipe.is_broken || has_ended(way.to)) return;
  const Instant due = timeline.now() + random.up_to(&pipe == &way.data ? hardware.data_delay : hardware.notice_delay);
  pipe.packets.emplace_back(due, std::move(arrive));
  timeline.at(due, [this, &way] { deliver(way); });
}

void Cluster::deliver(Link& way) {
  for (Pipe* pipe : {&way.control, &way.data}) {
    while (!pipe->packets.empty() && pipe->packets.front().first <= timeline.now()) {
      if (way.cuts > 0 || is_frozen(way.to)) return;
      const Action arrive = std::move(pipe->packets.front().second);
      pipe->packets.pop_front();
      if (!has_ended(way.to) && hooks(way.to).control.on_notice) arrive();
    }
  }
}

void Cluster::act(int rank, Action action) {
  Process& process = processes_[rank];
  if (!process.fuses.empty() && --process.fuses.front().first == 0) {
    const Action fault = std::move(process.fuses.front().second);
    process.fuses.pop_front();
    fault();
  }
  if (process.has_ended) return;
  is_frozen(rank) ? process.kept.push_back(std::move(action)) : action();
}

void Cluster::notify(int from, int to, const std::string& notice) {
  Link& way = link(from, to);
  act(from, [this, &way, notice] {
    send(way, way.control, [this, &way, notice] {
      hooks(way.to).control.on_notice(way.from, notice);
      hooks(way.to).wake();
    });
  });
}

/// Each end has the connection once the other's control thread has asked for it, or answered.
void Cluster::connect(int from, int to) {
  Link& way = link(from, to);
  if (std::exchange(way.has_dialled, true)) return;
  act(from, [this, &way] {
    send(way, way.control, [this, &way] {
      connect(way.to, way.from);
      hooks(way.to).newly_connected.push_back(way.from);
      hooks(way.to).wake();
    });
  });
}

void Cluster::transmit(int from, int to, std::size_t count) {
  Link& way = link(from, to);
  for (std::size_t piece = 0; count > 0; count -= piece) {
    piece = random.one_in(4) ? random.below(count) + 1 : count;
    act(from, [this, &way, piece] {
      send(way, way.data, [this, &way, piece] {
        if (processes_[way.from].loses_unsent) return;
        way.socket.arrived += piece;
        hooks(way.to).wake();
      });
    });
  }
}

void Cluster::report(Link& way, Fate fate) {
  send(way, way.control, [this, &way, fate] {
    hooks(way.to).control.on_gone(way.from, fate);
    hooks(way.to).wake();
  });
}

void Cluster::end_stream(Link& way) {
  send(way, way.data, [this, &way] {
    way.socket.has_ended = true;
    hooks(way.to).wake();
  });
  way.data.is_broken = true;
}

void Cluster::hang_up(int rank) {
  if (std::exchange(processes_[rank].has_ended, true)) return;
  for (int peer = 0; peer < size(); ++peer) {
    Link& way = link(rank, peer);
    if (!share_host(rank, peer)) {
      if (way.has_dialled) end_stream(way);
      if (is_killed(rank) && random.one_in(4)) report(way, Fate::unreachable);
    }
    report(way, Fate::dead);
  }
}

void Cluster::end_world(int rank) {
  hooks(rank).control = {};
  act(rank, [this, rank] { hang_up(rank); });
}

void Cluster::light_fuse(int rank, int actions, Action fault) {
  processes_[rank].fuses.emplace_back(actions, std::move(fault));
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
      timeline.in(random.up_to(hardware.notice_delay), [this, &way = link(peer, rank)] { deliver(way); });
    }
    process.hooks.wake();
  });
}

void Cluster::cut(int a, int b, Instant until) {
  for (Link* way : {&link(a, b), &link(b, a)}) {
    ++way->cuts;
    if (until == never) continue;
    timeline.at(until + random.up_to(hardware.notice_delay), [this, way] {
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
    report(*way, Fate::unreachable);
    way->control.is_broken |= breaks_control;
  }
}

}  // namespace tutti::simulator
