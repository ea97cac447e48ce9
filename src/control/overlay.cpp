#include "control/overlay.hpp"

#include <algorithm>
#include <bit>

#include "base/error_context.hpp"
#include "bootstrap/neighbours.hpp"

namespace tutti::control {
namespace {

using std::chrono::milliseconds;

/// A rank passes other ranks' news to one neighbour in each such time, on average. A lone item still goes to all at
/// once, but a burst from every rank is gathered into a few messages for each link.
constexpr Duration relay_interval = milliseconds(1);
/// A batch ends once it is this long, and none is sent to a link that has this much unsent.
constexpr std::size_t batch_bytes = 256 << 10;
constexpr Duration full_link_pause = milliseconds(50);

/// How many ranks that answer each rank keeps links to, on each side of it in the ring.
constexpr int ring_neighbours = 2;
/// Ranks often exit together, and need not dial each other while they do.
constexpr Duration repair_delay = milliseconds(50);
/// How many times, a `repair_delay` apart, a new neighbour may turn out to lack news that this rank has forgotten.
constexpr int most_stale_hellos = 20;
/// How long the witnesses of a peer's end get to report it, after its messages.
constexpr Duration wait_for_witnesses = milliseconds(1000);

}  // namespace

Overlay::Overlay(int rank, int size, std::unique_ptr<Links> links)
    : rank_(rank), size_(size), log_(size), peers_(size), links_(std::move(links)) {
  for (const int peer : bootstrap::neighbours_of(rank, size)) {
    neighbours_.push_back({.rank = peer, .known = NewsLog::Versions(size)});
  }
}

Overlay::~Overlay() {
  try {
    const Lock lock(mutex_);
    peers_[rank_].is_leaving = true;
    add_own(ByteWriter().value(Topic::leaving).bytes());
    repair_by(links_->now() + repair_delay);
  } catch (const std::bad_alloc&) {  // Other ranks pass on most of it.
  }
  links_->stop();
}

void Overlay::listen(Handlers handlers) {
  handlers_ = handlers;
  handlers.on_message = [this](int peer, const std::string& packet) { on_packet(peer, packet); };
  handlers.on_peer_down = [this](int peer, PeerFailure failure) { on_link_down(peer, failure); };
  links_->subscribe({.on_alarm = [this] { on_alarm(); },
                     .on_silence = [this] { on_silence_changed(); },
                     .may_stop = [this] { return may_stop(); }});
  links_->listen(std::move(handlers));
}

// Making news.

void Overlay::broadcast(std::span<const int> peers, const std::string& message) {
  publish(RankSet({peers.begin(), peers.end()}), message);
}

void Overlay::publish(const RankSet& recipients, const std::string& message) {
  ByteWriter body = ByteWriter().value(Topic::message);
  recipients.write(body);
  const Lock lock(mutex_);
  add_own(body.text(message).bytes());
}

/// Every neighbour gets the item before the next is made, so that each can vouch for it if this rank dies.
void Overlay::add_own(std::string body) {
  log_.add({.origin = rank_, .number = log_.versions()[rank_] + 1, .body = std::move(body)});
  for (Neighbour& neighbour : neighbours_) {
    while (neighbour.has_greeted && has_room(neighbour) && send_batch(neighbour)) {
    }
    if (neighbour.has_greeted && neighbour.next_place < log_.end_place())
      links_->set_alarm(links_->now() + full_link_pause);
  }
  trim_log();
}

// Peers that fail.

void Overlay::announce(int peer, PeerFailure failure) {
  const Lock lock(mutex_);
  if (peers_[peer].reported < failure) add_own(ByteWriter().value(Topic::peer_down).value(peer).value(failure).bytes());
}

void Overlay::report(int peer, PeerFailure failure) {
  Lock lock(mutex_);
  if (peer == rank_ || peers_[peer].reported >= failure) return;
  peers_[peer].reported = failure;
  if (failure >= PeerFailure::ended) note_gone(peer);
  const bool has_gap = peers_[peer].has_gap;
  lock.unlock();
  if (!has_gap) handlers_.on_peer_down(peer, failure);
}

/// Returns whether `peer` is now taken to be silent. That needs two accusers, since news goes round one bad link. A
/// rank that is silent itself does not count, since one that is cut off finds all the others silent.
bool Overlay::note_accusation(int accuser, int peer) noexcept {
  if (peers_[accuser].reported) return false;
  std::optional<int>& first = peers_[peer].accuser;
  if (!first || peers_[*first].reported) first = accuser;
  return *first != accuser;
}

/// A rank that may be cut off alone has to take its own word.
void Overlay::on_silent(int peer) {
  announce(peer, PeerFailure::silent);
  Lock lock(mutex_);
  if (std::ranges::count(accused_, peer) == 0) accused_.push_back(peer);
  const bool is_confirmed = note_accusation(rank_, peer);
  const auto is_accused = [this](const Neighbour& one) { return std::ranges::count(accused_, one.rank) > 0; };
  const bool is_cut_off = 2 * std::ranges::count_if(neighbours_, is_accused) > std::ssize(neighbours_);
  lock.unlock();
  if (is_confirmed) report(peer, PeerFailure::silent);
  for (const int accused : is_cut_off ? accused_ : std::vector<int>()) report(accused, PeerFailure::silent);
}

/// Takes back the accusations of the neighbours that are heard again, so that two bad links far apart do not add up.
void Overlay::on_silence_changed() {
  const Lock lock(mutex_);
  repair_by(links_->now());
  std::erase_if(accused_, [this](int peer) {
    if (links_->silence_of(peer) > Duration::zero()) return false;
    add_own(ByteWriter().value(Topic::peer_heard).value(peer).bytes());
    if (peers_[peer].accuser == rank_) peers_[peer].accuser.reset();
    return true;
  });
}

void Overlay::note_gone(int peer) {
  peers_[peer].is_gone = true;
  if (std::erase_if(neighbours_, [peer](const Neighbour& one) { return one.rank == peer; }) == 0) return;
  repair_by(links_->now() + repair_delay);
}

void Overlay::on_link_down(int peer, PeerFailure failure) {
  if (failure == PeerFailure::unreachable) return handlers_.on_peer_down(peer, failure);
  if (failure == PeerFailure::silent) return on_silent(peer);
  Lock lock(mutex_);
  const Neighbour* neighbour = find_neighbour(peer);
  if (failure == PeerFailure::dead && neighbour != nullptr && neighbour->is_witnessed) {
    lock.unlock();
    announce(peer, failure);
    return report(peer, failure);
  }
  const Instant now = links_->now();
  if (neighbour != nullptr) repair_by(now);
  note_gone(peer);
  if (peers_[peer].reported >= PeerFailure::ended) return;
  absences_.push_back({.peer = peer, .reported_at = now + wait_for_witnesses});
  links_->set_alarm(absences_.front().reported_at);
}

// Leaving.

/// A rank's neighbours may all be leaving too, and would then take its last messages with them.
bool Overlay::may_stop() {
  const Lock lock(mutex_);
  return is_taken_over_ ||
         std::ranges::all_of(peers_, [](const PeerState& one) { return one.is_gone || one.is_leaving; });
}

void Overlay::on_leaving(int peer) {
  const Lock lock(mutex_);
  peers_[peer].is_leaving = true;
  if (find_neighbour(peer) == nullptr) return;
  peers_[rank_].is_leaving ? repair_by(links_->now() + repair_delay) : take_over_from(peer);
}

void Overlay::take_over_from(int peer) { links_->send(peer, ByteWriter().value(Packet::taken_over).bytes()); }

// Hearing news.

void Overlay::on_packet(int peer, const std::string& packet) {
  ByteReader reader(packet);
  const auto kind = reader.value<Packet>();
  if (kind == Packet::hello) return on_hello(peer, reader.values<std::uint64_t>());
  if (kind == Packet::behind) {
    const Lock lock(mutex_);
    return send_hello(peer);
  }
  if (kind == Packet::taken_over) {
    const Lock lock(mutex_);
    is_taken_over_ = true;
    return;
  }
  if (kind == Packet::caught_up) {
    const Lock lock(mutex_);
    if (Neighbour* neighbour = find_neighbour(peer)) neighbour->is_witnessed = true;
    return;
  }
  while (!reader.is_at_end()) {
    const auto origin = reader.value<int>();
    const auto number = reader.value<std::uint64_t>();
    on_item(peer, origin, number, reader.text());
  }
  links_->set_alarm(links_->now());
}

void Overlay::on_item(int peer, int origin, std::uint64_t number, std::string_view text) {
  if (origin < 0 || origin >= size_) raise(errc::mismatch, "its news is from a rank that does not exist");
  Lock lock(mutex_);
  if (Neighbour* from = find_neighbour(peer)) from->known[origin] = std::max(from->known[origin], number);
  const std::uint64_t latest = log_.versions()[origin];
  if (number <= latest || origin == rank_) return;
  log_.add({.origin = origin, .number = number, .body = std::string(text)});
  peers_[origin].has_gap |= number > latest + 1;
  lock.unlock();
  // The neighbours have had to forget news that this rank was too slow to take.
  if (number > latest + 1) handlers_.on_peer_down(origin, PeerFailure::unreachable);
  ByteReader body(text);
  const auto topic = body.value<Topic>();
  if (topic == Topic::message) {
    if (RankSet::read(body, size_).contains(rank_)) handlers_.on_message(origin, std::string(body.text()));
    return;
  }
  if (topic == Topic::leaving) return on_leaving(origin);
  const auto subject = body.value<int>();
  const auto failure = topic == Topic::peer_down ? body.value<PeerFailure>() : PeerFailure();
  if (subject < 0 || subject >= size_ || failure > PeerFailure::dead) raise(errc::mismatch, "its news makes no sense");
  lock.lock();
  if (topic != Topic::peer_down) {
    if (peers_[subject].accuser == origin) peers_[subject].accuser.reset();
    return;
  }
  const bool is_believed = failure != PeerFailure::silent || note_accusation(origin, subject);
  lock.unlock();
  if (is_believed) report(subject, failure);
}

// Passing news on.

bool Overlay::has_room(const Neighbour& neighbour) const { return links_->unsent_bytes(neighbour.rank) < batch_bytes; }

/// Sends the next of the items that `neighbour` may lack. Returns false if there are none.
bool Overlay::send_batch(Neighbour& neighbour) {
  ByteWriter batch = ByteWriter().value(Packet::news);
  std::uint64_t place = std::max(neighbour.next_place, log_.first_place());
  for (; place < log_.end_place() && batch.bytes().size() < batch_bytes; ++place) {
    const NewsLog::Item& item = log_.at(place);
    if (item.number > neighbour.known[item.origin]) batch.value(item.origin).value(item.number).text(item.body);
  }
  const bool has_items = batch.bytes().size() > sizeof(Packet);
  if (has_items) links_->send(neighbour.rank, batch.bytes());
  neighbour.next_place = place;
  return has_items;
}

/// Serves the neighbours in turn, as far as `relay_interval` allows. Returns when to go on.
Instant Overlay::relay(Instant now) {
  const Duration burst = std::ssize(neighbours_) * relay_interval;
  relays_paid_until_ = std::max(relays_paid_until_, now - burst);
  Instant next = never;
  for (std::size_t turns = neighbours_.size(); turns > 0; --turns, ++next_to_relay_) {
    Neighbour& neighbour = neighbours_[next_to_relay_ %= neighbours_.size()];
    if (!neighbour.has_greeted || neighbour.next_place == log_.end_place()) continue;
    if (relays_paid_until_ > now) return relays_paid_until_;
    const bool is_full = !has_room(neighbour);
    if (!is_full && send_batch(neighbour)) relays_paid_until_ += relay_interval;
    if (neighbour.next_place < log_.end_place())
      next = std::min(next, now + (is_full ? full_link_pause : relay_interval));
  }
  return next;
}

void Overlay::trim_log() noexcept {
  std::uint64_t needed = log_.end_place();
  for (const Neighbour& neighbour : neighbours_) {
    if (neighbour.has_greeted) needed = std::min(needed, neighbour.next_place);
  }
  log_.trim(needed);
}

void Overlay::on_alarm() {
  const Instant now = links_->now();
  Lock lock(mutex_);
  while (!absences_.empty() && absences_.front().reported_at <= now) {
    const int peer = absences_.front().peer;
    absences_.pop_front();
    lock.unlock();
    announce(peer, PeerFailure::ended);
    report(peer, PeerFailure::ended);
    lock.lock();
  }
  if (now >= repairs_at_) repair_ring();
  links_->set_alarm(std::min({relay(now), repairs_at_, absences_.empty() ? never : absences_.front().reported_at}));
  trim_log();
}

// Keeping the world connected.

Overlay::Neighbour* Overlay::find_neighbour(int rank) noexcept {
  const auto found = std::ranges::find(neighbours_, rank, &Neighbour::rank);
  return found == neighbours_.end() ? nullptr : &*found;
}

void Overlay::send_hello(int rank) {
  links_->send(rank, ByteWriter().value(Packet::hello).values(log_.versions()).bytes());
}

Overlay::Neighbour& Overlay::add_neighbour(int rank) {
  send_hello(rank);
  return neighbours_.emplace_back(
      Neighbour{.rank = rank, .known = NewsLog::Versions(size_), .has_greeted = false, .is_witnessed = false});
}

void Overlay::on_hello(int peer, NewsLog::Versions known) {
  if (std::ssize(known) != size_) raise(errc::mismatch, "its hello is for a world of another size");
  const Lock lock(mutex_);
  if (peers_[peer].is_gone) return;
  if (peers_[peer].is_leaving && !peers_[rank_].is_leaving) take_over_from(peer);
  Neighbour* found = find_neighbour(peer);
  Neighbour& neighbour = found != nullptr ? *found : add_neighbour(peer);
  // Later news would overtake what its other links are still bringing it, and leave a gap.
  if (!log_.has_all_after(known) && ++neighbour.stale_hellos <= most_stale_hellos) {
    neighbour.is_behind = true;
    return repair_by(links_->now() + repair_delay);
  }
  neighbour.known = std::move(known);
  neighbour.has_greeted = true;
  while (send_batch(neighbour)) {
  }
  links_->send(peer, ByteWriter().value(Packet::caught_up).bytes());
}

void Overlay::repair_by(Instant when) {
  repairs_at_ = std::min(repairs_at_, when);
  links_->set_alarm(repairs_at_);
}

/// Links this rank to the nearest that are left on each side, so that the ring holds however many have gone. Each that
/// is silent calls for two more, up to a limit that keeps the links few.
void Overlay::repair_ring() {
  repairs_at_ = never;
  for (Neighbour& neighbour : neighbours_) {
    if (std::exchange(neighbour.is_behind, false))
      links_->send(neighbour.rank, ByteWriter().value(Packet::behind).bytes());
  }
  const int most = ring_neighbours + static_cast<int>(std::bit_width(static_cast<unsigned>(size_)));
  for (const int step : {1, size_ - 1}) {
    int wanted = ring_neighbours;
    for (int peer = (rank_ + step) % size_, linked = 0; peer != rank_ && linked < wanted;
         peer = (peer + step) % size_) {
      if (peers_[peer].is_gone || peers_[peer].is_leaving) continue;
      ++linked;
      if (find_neighbour(peer) == nullptr) add_neighbour(peer);
      if (links_->silence_of(peer) > Duration::zero()) wanted = std::min(wanted + 2, most);
    }
  }
}

}  // namespace tutti::control
