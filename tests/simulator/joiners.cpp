#include "simulator/joiners.hpp"

#include "base/raise.hpp"

namespace tutti::simulator {

void Joiners::add(Conduct conduct, Instant arrival) {
  joiners.push_back({.conduct = conduct, .arrival = arrival, .application = ++last_token_});
}

void Joiners::begin(StartUp& start_up) const {
  if (--start_up.absent == 0) start_up.met_at = cluster_.timeline.now();
}

std::vector<elastic::Application> Joiners::Io::applications() {
  std::vector<elastic::Application> waiting;
  for (const Joiner& joiner : all_.joiners) {
    if (joiner.is_gone || joiner.invited_to != 0 || all_.cluster_.timeline.now() < joiner.arrival) continue;
    waiting.push_back(
        {.rank = bootstrap::Job::no_rank, .contact = {.token = joiner.application, .listen_address = {}}});
  }
  reported_ = waiting.size();
  return waiting;
}

bool Joiners::Io::await_arrival(Instant until) {
  process_.sleep_until(until);
  const std::size_t before = reported_;
  return applications().size() > before;
}

void Joiners::Io::begin_start_up(const elastic::Plan& plan, const elastic::Contact& root) {
  world_ = root.token;
  gives_up_at_ = all_.cluster_.timeline.now() + elastic::start_up_limit(plan.size());
  all_.on_step(rank_);
  if (all_.cluster_.is_killed(rank_)) return;
  StartUp& start_up = all_.start_ups_.try_emplace(world_, StartUp{.absent = plan.size()}).first->second;
  all_.begin(start_up);
  for (const elastic::Application& application : plan.joiners) {
    const auto joiner = std::ranges::find(all_.joiners, application.contact.token, &Joiner::application);
    if (joiner == all_.joiners.end() || joiner->invited_to != 0) continue;
    joiner->invited_to = world_;
    joiner->is_gone = joiner->conduct != Conduct::sound;
    all_.has_fault |= joiner->is_gone;
    if (joiner->conduct == Conduct::sound || joiner->conduct == Conduct::dies_in_start_up) all_.begin(start_up);
  }
}

bool Joiners::Io::await_start_up(Duration limit) {
  Cluster& cluster = all_.cluster_;
  process_.sleep_until(cluster.timeline.now() + cluster.random.up_to(limit));
  if (all_.start_ups_.at(world_).met_at != never && cluster.random.one_in(2)) {
    all_.on_step(rank_);
    if (all_.has_fault && cluster.random.one_in(6)) raise(errc::peer_lost, "a rank went away during start-up");
    return true;
  }
  const auto has_died = [this](const Joiner& joiner) {
    return joiner.invited_to == world_ && joiner.conduct == Conduct::dies_when_invited;
  };
  if (std::ranges::any_of(all_.joiners, has_died)) raise(errc::peer_lost, "one of them has gone");
  if (all_.start_ups_.at(world_).met_at == never && cluster.timeline.now() >= gives_up_at_) {
    raise(errc::timeout, "start-up timed out");
  }
  return false;
}

void Joiners::Io::conclude(bool stands) noexcept {
  if (all_.cluster_.is_killed(rank_)) return;
  for (Joiner& joiner : all_.joiners) {
    if (joiner.invited_to != world_ || joiner.is_gone || joiner.admitted_to != 0) continue;
    if (stands) {
      joiner.admitted_to = world_;
    } else {
      joiner.invited_to = 0;
      joiner.application = ++all_.last_token_;
    }
  }
}

}  // namespace tutti::simulator
