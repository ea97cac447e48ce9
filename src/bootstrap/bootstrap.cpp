// Rank 0 chairs the meeting, in which every step ends with a report to it and its answer to all:
//
// 1. Each rank greets it. It checks that they belong together, and says whether the job needs TCP.
// 2. Each opens a port if so, and all learn where the others are.
// 3. Each calls the ranks below it. Those that it reaches by a Unix socket are on its host, and all learn the hosts.
// 4. The ranks of each host swap descriptors.
#include "bootstrap/bootstrap.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <set>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "base/error_context.hpp"
#include "base/text.hpp"
#include "bootstrap/message.hpp"
#include "bootstrap/root_record.hpp"
#include "net/resolver.hpp"

namespace tutti::bootstrap {
namespace {

/// For a message that its sender should have ready.
constexpr Duration prompt_reply = std::chrono::seconds(5);
/// For telling every rank of a failure.
constexpr Duration telling_limit = std::chrono::milliseconds(250);
/// For the first rank to come to a job that has a `doubt`.
constexpr Duration doubt_limit = std::chrono::seconds(2);
constexpr std::size_t max_greeting_bytes = 64 << 10;

Error lost(int rank) { return {errc::peer_lost, fmt::format("rank {} went away during start-up", rank), {rank}}; }

/// Every message but a greeting starts with a byte that says whether the rest is an error.
std::string good_news(std::string_view text) { return std::string(1, '\0').append(text); }

std::string bad_news(const Error& error) {
  ByteWriter writer = ByteWriter().flag(true);
  write_error(writer, error);
  return writer.bytes();
}

/// A caller that has proved that it belongs to the job, and whose greeting has yet to come in full.
struct Newcomer {
  Visitor visitor;
  MessageReader greeting{max_greeting_bytes};
};

class Meeting {
 public:
  Meeting(const Job& job, const Deadline& patience)
      : job_(job), patience_(patience), met_(job.size), local_names_(job.size), shares_memory_(job.size) {}

  Roster run(const std::string& note, const Handout& handout) {
    try {
      job_.rank == 0 ? gather() : attend();
      share_whereabouts(note);
      for (int rank = 1; rank < job_.rank; ++rank) call(rank);
      for (int callers = job_.rank == 0 ? 0 : job_.size - job_.rank - 1; callers > 0;) callers -= answer() ? 1 : 0;
      std::vector<int> hosts = share_hosts();
      swap_descriptors(hosts, handout(met_, hosts));
      share("");
      lobby_->close_local_socket();
      if (!lobby_->address()) lobby_.reset();
      return {.ranks = std::move(met_), .hosts = std::move(hosts), .lobby = std::move(lobby_)};
    } catch (...) {
      throw settle(caught_error());
    }
  }

 private:
  /// Tells rank 0 of `error`, or as rank 0 tells every rank. A shortage is blamed on the rank that has it.
  void pass_on(const Error& error) noexcept {
    try {
      const bool is_own_shortage = error.code() == errc::exhausted && error.ranks().empty();
      const std::string news =
          bad_news(is_own_shortage ? in_context(fmt::format("rank {}", job_.rank), error, {job_.rank}) : error);
      const Instant deadline = Clock::now() + telling_limit;
      for (int rank = 0; rank < (job_.rank == 0 ? job_.size : 1); ++rank) tell(met_[rank].socket, news, deadline);
      for (const Newcomer& newcomer : newcomers_) tell(newcomer.visitor.socket, news, deadline);
      while (job_.rank == 0 && lobby_ && lobby_->has_visitor()) tell(lobby_->take_visitor().socket, news, deadline);
    } catch (const std::exception&) {
      return;  // The sockets are about to close, which tells them enough.
    }
  }

  static void tell(const Descriptor& socket, const std::string& news, Instant deadline) {
    try {
      if (socket) send_message(socket, news, {}, {.deadline = deadline, .cancel_fd = -1});
    } catch (const Error&) {
      return;  // The other ranks should still be told.
    }
  }

  /// Passes `error` on, and returns the best account of it. Only rank 0 knows whom a timeout was waiting for.
  Error settle(const Error& error) {
    pass_on(error);
    if (job_.rank == 0 || !met_[0].socket || error.code() != errc::timeout || !error.ranks().empty()) return error;
    patience_.deadline = Clock::now() + std::chrono::seconds(1);
    try {
      while (true) receive(0);
    } catch (const Error& account) {
      if (!account.ranks().empty()) return account;
    }
    return {errc::timeout, fmt::format("start-up timed out: rank 0 came to {}, but then fell silent", place_), {0}};
  }

  /// A rank that has gone is noticed when it is next listened to, and may have said why.
  void send(int rank, std::string_view text, std::span<const int> fds = {}) {
    send_message(met_[rank].socket, good_news(text), fds, patience_);
  }

  Message receive(int rank) {
    std::optional<Message> message = receive_message(met_[rank].socket, patience_);
    if (!message) throw lost(rank);
    ByteReader reader(message->text);
    if (reader.flag()) throw read_error(reader);
    message->text.erase(0, 1);
    return std::move(*message);
  }

  [[nodiscard]] std::vector<pollfd> watch_sockets_of(const std::vector<int>& ranks) const {
    std::vector<pollfd> watched;
    watched.reserve(ranks.size());
    for (const int rank : ranks) watched.push_back({.fd = met_[rank].socket.get(), .events = POLLIN, .revents = 0});
    return watched;
  }

  [[nodiscard]] std::vector<int> guests(bool have_come) const {
    std::vector<int> ranks;
    for (int rank = 1; rank < job_.size; ++rank) {
      if (static_cast<bool>(met_[rank].socket) == have_come) ranks.push_back(rank);
    }
    return ranks;
  }

  [[nodiscard]] bool is_by_tcp(int rank) const noexcept {
    return static_cast<bool>(Address::local_of(met_[rank].socket));
  }

  /// Serves the lobby once, or returns when a newcomer speaks. None of `silent` should speak meanwhile, unless to
  /// report a failure.
  std::optional<Visitor> next_visitor(const std::vector<int>& silent, Instant until) {
    // Waiting alone would not notice the deadline while callers keep coming.
    if (Clock::now() >= patience_.deadline) raise(errc::timeout, "start-up timed out");
    if (!lobby_->has_visitor()) {
      std::vector<pollfd> watched = watch_sockets_of(silent);
      const Instant next_service = lobby_->watch(watched);
      for (const Newcomer& newcomer : newcomers_) {
        watched.push_back({.fd = newcomer.visitor.socket.get(), .events = POLLIN, .revents = 0});
      }
      await_any(watched, patience_, std::min(until, next_service));
      for (std::size_t index = 0; index < silent.size(); ++index) {
        if (watched[index].revents != 0) receive(silent[index]);
      }
      lobby_->serve(std::span(watched).subspan(silent.size()));
    }
    if (!lobby_->has_visitor()) return std::nullopt;
    Visitor visitor = lobby_->take_visitor();
    return visitor.purpose == Purpose::control ? std::optional(std::move(visitor)) : std::nullopt;
  }

  void gather() {
    lobby_ = std::make_unique<Acceptor>(Credentials{.token = random_bits(), .secret = job_.secret});
    shares_memory_[0] = job_.uses_shared_memory;
    {
      // The advert goes before anyone can finish, and come back for a second world.
      Advert advert(job_, *lobby_, patience_);
      place_ = advert.place();
      welcome_all(advert);
    }
    if (!lobby_->address() && std::ranges::count(shares_memory_, false) > 0) {
      lobby_->open_port(chosen_address_or(resolve("127.0.0.1", 0).front()));
    }
    for (const int rank : guests(true)) send(rank, ByteWriter().value(lobby_->address()).bytes());
  }

  void welcome_all(Advert& advert) {
    std::vector<int> come;
    const Instant doubt_ends = job_.doubt.empty() ? never : Clock::now() + doubt_limit;
    try {
      for (Instant refresh = Clock::now() + Advert::refresh_interval; std::ssize(come) < job_.size - 1;) {
        if (std::optional<Visitor> visitor = next_visitor(come, refresh)) newcomers_.push_back({std::move(*visitor)});
        hear_newcomers(come);
        if (Clock::now() < refresh) continue;
        if (come.empty() && Clock::now() >= doubt_ends) reject("no other rank has come, and {}", job_.doubt);
        advert.refresh();
        refresh = Clock::now() + Advert::refresh_interval;
      }
      newcomers_.clear();
    } catch (const Error& error) {
      if (error.code() != errc::timeout) throw;
      const std::vector<int> absent = guests(false);
      const char* hint = lobby_->denials() > 0 ? ", and a caller with another TUTTI_SECRET was turned away" : "";
      throw Error(
          errc::timeout,
          fmt::format("start-up timed out: {} never came to {}{}{}", name_ranks(absent), place_, hint, advert.caveat()),
          absent);
    }
  }

  /// Adds to `come` each rank whose greeting is complete. One that stays silent holds up nobody.
  void hear_newcomers(std::vector<int>& come) {
    if (newcomers_.size() > job_.size + Acceptor::max_callers) newcomers_.pop_front();
    newcomers_.remove_if([&](Newcomer& newcomer) {
      const MessageReader::Status status = newcomer.greeting.advance(newcomer.visitor.socket);
      if (status == MessageReader::Status::done) {
        welcome(newcomer.visitor, newcomer.greeting.take());
        come.push_back(newcomer.visitor.rank);
      }
      return status != MessageReader::Status::pending;
    });
  }

  void welcome(Visitor& visitor, const Message& greeting) {
    ByteReader reader(greeting.text);
    check(visitor.rank, reader);
    shares_memory_[visitor.rank] = reader.flag();
    met_[visitor.rank].socket = std::move(visitor.socket);
  }

  /// Only the version is read from a rank of another version.
  void check(int rank, ByteReader& greeting) const {
    const auto compare = [&](const std::string& theirs, const std::string& ours) {
      if (theirs == ours) return;
      throw Error(errc::mismatch, fmt::format("rank {} has {}, but rank 0 has {}", rank, theirs, ours), {0, rank});
    };
    compare(fmt::format("wire version {}", greeting.value<int>()), fmt::format("wire version {}", wire_version));
    compare(fmt::format("WORLD_SIZE={}", greeting.value<int>()), fmt::format("WORLD_SIZE={}", job_.size));
    compare(std::string(greeting.text()), job_.terms);
    if (rank <= 0 || rank >= job_.size || met_[rank].socket) {
      throw Error(errc::mismatch, fmt::format("two processes have RANK={}", rank), {rank});
    }
  }

  void attend() {
    Host host = find_host(job_, patience_);
    place_ = host.place;
    ByteWriter greeting = ByteWriter().value(wire_version).value(job_.size).text(job_.terms);
    send_message(host.socket, greeting.flag(job_.uses_shared_memory).bytes(), {}, patience_);
    met_[0].socket = std::move(host.socket);  // Only now, or rank 0 would take news of a failure for the greeting.
    lobby_ = std::make_unique<Acceptor>(host.credentials);
    const auto chair = ByteReader(receive(0).text).value<Address>();
    // The address from which it reached rank 0 is one that the others can reach too.
    if (chair) lobby_->open_port(chosen_address_or(is_by_tcp(0) ? Address::local_of(met_[0].socket) : chair));
  }

  [[nodiscard]] Address chosen_address_or(const Address& otherwise) const {
    if (job_.interface.empty()) return otherwise;
    return address_of_interface(job_.interface, "TUTTI_SOCKET_IFNAME", otherwise.family());
  }

  /// Returns what every rank gave.
  std::vector<std::string> share(const std::string& mine) {
    std::vector<std::string> all(job_.size);
    if (job_.rank > 0) {
      send(0, mine);
      const Message answer = receive(0);
      ByteReader reader(answer.text);
      for (std::string& theirs : all) theirs = reader.text();
      return all;
    }
    all[0] = mine;
    collect_reports(all);
    ByteWriter answer;
    for (const std::string& theirs : all) answer.text(theirs);
    for (const int rank : guests(true)) send(rank, answer.bytes());
    return all;
  }

  void collect_reports(std::vector<std::string>& reports) {
    const std::vector<int> all = guests(true);
    TUTTI_ASSERT(std::ssize(all) == job_.size - 1);
    std::set<int> busy(all.begin(), all.end());
    try {
      // Those that have reported are watched too, since one that dies may leave the rest waiting for it.
      for (std::vector<pollfd> watched = watch_sockets_of(all); !busy.empty();) {
        await_any(watched, patience_);
        for (std::size_t index = 0; index < all.size(); ++index) {
          if (watched[index].revents == 0) continue;
          reports[all[index]] = receive(all[index]).text;
          busy.erase(all[index]);
        }
      }
    } catch (const Error& error) {
      if (error.code() != errc::timeout || !error.ranks().empty()) throw;
      const std::vector<int> late(busy.begin(), busy.end());
      throw Error(errc::timeout, fmt::format("start-up timed out: {} came, but did not finish", name_ranks(late)),
                  late);
    }
  }

  void share_whereabouts(const std::string& note) {
    ByteWriter mine = ByteWriter().value(lobby_->local_name()).value(lobby_->address());
    const std::vector<std::string> all = share(mine.flag(job_.uses_shared_memory).text(note).bytes());
    for (int rank = 0; rank < job_.size; ++rank) {
      ByteReader reader(all[rank]);
      local_names_[rank] = reader.value<std::uint64_t>();
      met_[rank].address = reader.value<Address>();
      shares_memory_[rank] = reader.flag();
      met_[rank].note = reader.text();
    }
  }

  /// Rank 0 speaks now only to report a failure, which it does at once if any rank has gone.
  void heed_chair(Duration wait) {
    if (await_readable(std::array{met_[0].socket.get()}, patience_, Clock::now() + wait)) receive(0);
  }

  void call(int rank) {
    const Whereabouts whereabouts{.local_name = local_names_[rank], .address = met_[rank].address};
    try {
      // The other rank answers when it has made its own calls.
      for (Duration limit = prompt_reply;; limit *= 2) {
        Handshake handshake =
            call_rank(whereabouts, lobby_->credentials(), job_.rank, Purpose::control, patience_, Clock::now() + limit);
        if (handshake.status() == Handshake::Status::done) {
          met_[rank].socket = handshake.take_socket();
          return;
        }
        heed_chair(std::chrono::milliseconds(100));
        if (handshake.status() != Handshake::Status::pending) limit = prompt_reply / 2;
        if (handshake.status() == Handshake::Status::absent) throw unreachable(errc::peer_lost, rank);
      }
    } catch (const Error& error) {
      // Even if it is rank 0's timeout, only this rank knows what held it up.
      throw error.code() == errc::timeout ? unreachable(errc::timeout, rank) : error;
    }
  }

  [[nodiscard]] Error unreachable(errc code, int rank) const {
    const Address& address = met_[rank].address;
    const std::string where = address ? fmt::format(" at {} (TUTTI_SOCKET_IFNAME chooses that)", address.text()) : "";
    return {code, fmt::format("during start-up, rank {} could not reach rank {}{}", job_.rank, rank, where), {rank}};
  }

  /// Returns whether a rank has called for the first time. One that gave up a call too soon calls again.
  bool answer() {
    std::optional<Visitor> visitor = next_visitor({0}, never);
    if (!visitor || visitor->rank <= job_.rank || visitor->rank >= job_.size) return false;
    return !std::exchange(met_[visitor->rank].socket, std::move(visitor->socket));
  }

  std::vector<int> share_hosts() {
    int lowest = 0;
    const auto is_near = [this](int rank) {
      return job_.uses_shared_memory && shares_memory_[rank] && !is_by_tcp(rank);
    };
    while (lowest < job_.rank && !is_near(lowest)) ++lowest;
    std::vector<int> hosts;
    for (const std::string& theirs : share(ByteWriter().value(lowest).bytes())) {
      const int host = ByteReader(theirs).value<int>();
      const int rank = static_cast<int>(hosts.size());
      if (host != rank && (host < 0 || host > rank || hosts[host] != host)) {
        raise(errc::mismatch, "the ranks disagree on which of them share a host with rank {}", rank);
      }
      hosts.push_back(host);
    }
    return hosts;
  }

  /// One peer at a time, since the kernel limits how many descriptors a user may have in flight.
  void swap_descriptors(const std::vector<int>& hosts, const std::vector<int>& own) {
    for (int rank = 0; rank < job_.size; ++rank) {
      if (rank == job_.rank || hosts[rank] != hosts[job_.rank]) continue;
      try {
        send(rank, "", own);
        met_[rank].fds = receive(rank).fds;
      } catch (const Error& error) {
        // That rank may only have heard of the first failure sooner.
        if (error.code() == errc::peer_lost && job_.rank > 0 && rank > 0) heed_chair(prompt_reply);
        throw;
      }
      if (met_[rank].fds.size() != own.size()) raise(errc::mismatch, "rank {} did not hand over its memory", rank);
    }
  }

  const Job& job_;
  Deadline patience_;
  std::string place_;
  std::unique_ptr<Acceptor> lobby_;
  std::list<Newcomer> newcomers_;  // Oldest first, and only at rank 0.
  std::vector<PeerInfo> met_;
  std::vector<std::uint64_t> local_names_;
  std::vector<bool> shares_memory_;
};

}  // namespace

Roster meet(const Job& job, const std::string& note, const Handout& handout, const Deadline& patience) {
  if (job.size > 1) return Meeting(job, patience).run(note, handout);
  Roster alone{.ranks = std::vector<PeerInfo>(1), .hosts = {0}, .lobby = nullptr};
  alone.ranks[0].note = note;
  handout(alone.ranks, alone.hosts);
  return alone;
}

}  // namespace tutti::bootstrap
