// Rank 0 is the root of the bootstrap. Every step ends with a report to the root, and its answer to all:
//
// 1. Each rank registers. The root checks that they belong together, and says whether the job needs TCP.
// 2. Each opens a port if so, and all learn where the others listen.
// 3. Each finds its host's leader, the lowest rank whose Unix socket it can reach. All learn the hosts.
// 4. Each connects to its neighbours and its leader, and the leaders pass the descriptors of their hosts round.
#include "bootstrap/bootstrap.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <set>

#include "base/bytes.hpp"
#include "base/error_context.hpp"
#include "base/text.hpp"
#include "bootstrap/compatibility.hpp"
#include "bootstrap/host_descriptors.hpp"
#include "bootstrap/neighbours.hpp"
#include "bootstrap/root_record.hpp"
#include "net/local_socket.hpp"
#include "net/resolver.hpp"

namespace tutti::bootstrap {
namespace {

/// How long to spend on telling every rank of a failure.
constexpr Duration error_report_limit = std::chrono::milliseconds(250);
/// How long rank 0 waits for the first other rank, in a job that has an `absence_hint`.
constexpr Duration absence_limit = std::chrono::seconds(2);
/// How long word that a rank has gone may take to follow another sign of it.
constexpr Duration notice_limit = std::chrono::milliseconds(100);
constexpr std::size_t max_registration_bytes = 64 << 10;

/// An authenticated connection to the root, whose registration has yet to come in full.
struct Registration {
  net::AcceptedConnection accepted;
  MessageReader request{max_registration_bytes};
};

/// One rank's part in one bootstrap.
class Bootstrap {
 public:
  Bootstrap(const Job& job, const Deadline& limit, Rendezvous rendezvous)
      : job_(job), limit_(limit), rendezvous_(std::move(rendezvous)), peers_(job.size), shares_memory_(job.size) {}

  BootstrapResult run(const std::string& metadata, const FdProvider& provide_fds) {
    try {
      job_.rank == 0 ? register_all() : register_with_root();
      exchange_addresses(metadata);
      std::vector<int> hosts = exchange_hosts();
      connect_to_partners(hosts);
      exchange_descriptors(links_, job_.rank, hosts, provide_fds(peers_, hosts), peers_);
      links_.wait_for_all();
      close_what_is_spent();
      return {.ranks = std::move(peers_), .hosts = std::move(hosts), .acceptor = std::move(acceptor_)};
    } catch (...) {
      throw reconcile(caught_error());
    }
  }

 private:
  /// Tells rank 0 of `error`, or as rank 0 tells every rank. A shortage is blamed on the rank that has it.
  void propagate(const Error& error) noexcept {
    try {
      const bool is_own_shortage = error.code() == errc::exhausted && error.ranks().empty();
      const std::string message =
          error_message(is_own_shortage ? in_context(fmt::format("rank {}", job_.rank), error, {job_.rank}) : error);
      const Instant deadline = Clock::now() + error_report_limit;
      for (int rank = 0; rank < (job_.rank == 0 ? job_.size : 1); ++rank) {
        try_send(peers_[rank].link, message, deadline);
      }
      for (Registration& registration : registrations_) try_send(registration.accepted.stream, message, deadline);
      while (job_.rank == 0 && acceptor_ && acceptor_->has_accepted()) {
        net::AcceptedConnection late = acceptor_->take_accepted();
        try_send(late.stream, message, deadline);
      }
    } catch (const std::exception&) {
      return;  // The sockets are about to close, which tells the other ranks enough.
    }
  }

  static void try_send(net::Stream& stream, const std::string& message, Instant deadline) {
    try {
      if (stream) send_message(stream, message, {}, {.deadline = deadline, .cancel_fd = -1});
    } catch (const Error&) {
      return;  // The other ranks should still be told.
    }
  }

  /// Propagates `error`, and returns the most exact form of it. Only rank 0 knows whom a timeout was waiting for.
  Error reconcile(const Error& error) {
    propagate(error);
    if (job_.rank == 0 || !peers_[0].link || error.code() != errc::timeout || !error.ranks().empty()) return error;
    limit_.deadline = Clock::now() + std::chrono::seconds(1);
    try {
      while (true) links_.receive(0);
    } catch (const Error& root_error) {
      if (!root_error.ranks().empty()) return root_error;
    }
    return {
        errc::timeout, fmt::format("start-up timed out: rank 0 came to {}, but then fell silent", store_name_), {0}};
  }

  [[nodiscard]] bool is_by_tcp(int rank) const noexcept {
    return static_cast<bool>(net::Address::local_of(peers_[rank].link.socket()));
  }

  /// Serves the acceptor once, or returns when one of `others` has an event. The ranks in `silent` should send nothing
  /// meanwhile, except to report a failure.
  std::optional<net::AcceptedConnection> next_accepted(const std::vector<int>& silent, std::span<const pollfd> others,
                                                       Instant until) {
    // Waiting alone would not notice the deadline while connections keep coming.
    if (Clock::now() >= limit_.deadline) raise(errc::timeout, "start-up timed out");
    if (!acceptor_->has_accepted()) {
      std::vector<pollfd> watched = links_.watch_links_to(silent);
      const Instant next_service = acceptor_->watch(watched);
      watched.insert(watched.end(), others.begin(), others.end());
      links_.await_links(silent, watched, std::min(until, next_service));
      for (std::size_t index = 0; index < silent.size(); ++index) {
        if (watched[index].revents != 0) links_.receive(silent[index]);
      }
      acceptor_->serve(std::span(watched).subspan(silent.size()));
    }
    if (!acceptor_->has_accepted()) return std::nullopt;
    net::AcceptedConnection accepted = acceptor_->take_accepted();
    return accepted.greeting.purpose == net::Purpose::control ? std::optional(std::move(accepted)) : std::nullopt;
  }

  void register_all() {
    acceptor_ = rendezvous_.root ? std::move(rendezvous_.acceptor) : open_acceptor(job_);
    shares_memory_[0] = job_.uses_shared_memory;
    if (rendezvous_.root) {
      store_name_ = known_root_name;
      await_registrations(nullptr);
    } else {
      // The root record must be gone before any rank can finish, and look for it again for a second world.
      RootPublisher publisher(job_, *acceptor_, limit_);
      store_name_ = publisher.store_name();
      await_registrations(&publisher);
    }
    if (!acceptor_->address() && std::ranges::count(shares_memory_, false) > 0) {
      acceptor_->open_port(chosen_address_or(job_, net::resolve("127.0.0.1", 0).front()));
    }
    for (const int rank : links_.non_roots(true)) links_.send(rank, ByteWriter().value(acceptor_->address()).bytes());
  }

  void await_registrations(RootPublisher* publisher) {
    std::vector<int> registered;
    const Instant gives_up_at = job_.absence_hint.empty() ? never : Clock::now() + absence_limit;
    try {
      for (Instant refresh = Clock::now() + RootPublisher::refresh_interval; std::ssize(registered) < job_.size - 1;) {
        std::vector<pollfd> unfinished;
        for (const Registration& registration : registrations_) {
          unfinished.push_back({.fd = registration.accepted.stream.fd(), .events = POLLIN, .revents = 0});
        }
        // Watching every registered rank for each newcomer would cost the square of the job's size.
        const bool is_due = Clock::now() >= refresh;
        if (auto accepted = next_accepted(is_due ? registered : std::vector<int>(), unfinished, refresh)) {
          registrations_.push_back({std::move(*accepted)});
        }
        read_registrations(registered);
        if (!is_due) continue;
        if (registered.empty() && Clock::now() >= gives_up_at) {
          reject("no other rank has come, and {}", job_.absence_hint);
        }
        if (publisher != nullptr) publisher->refresh();
        if (rendezvous_.while_waiting) rendezvous_.while_waiting();
        refresh = Clock::now() + RootPublisher::refresh_interval;
      }
      registrations_.clear();
    } catch (const Error& error) {
      if (error.code() != errc::timeout) throw;
      const std::vector<int> absent = links_.non_roots(false);
      const char* hint = acceptor_->denials() > 0 ? ", and a caller with another TUTTI_SECRET was turned away" : "";
      throw Error(errc::timeout,
                  fmt::format("start-up timed out: {} never came to {}{}{}", name_ranks(absent), store_name_, hint,
                              publisher != nullptr ? publisher->reachability_hint() : ""),
                  absent);
    }
  }

  /// Adds to `registered` each rank whose registration is complete. One that stays silent holds up nobody.
  void read_registrations(std::vector<int>& registered) {
    if (registrations_.size() > job_.size + net::Acceptor::max_pending) registrations_.pop_front();
    registrations_.remove_if([&](Registration& registration) {
      const MessageReader::Status status = registration.request.advance(registration.accepted.stream);
      if (status == MessageReader::Status::done) {
        register_rank(registration.accepted, registration.request.take());
        registered.push_back(registration.accepted.greeting.rank);
      }
      return status != MessageReader::Status::pending;
    });
  }

  void register_rank(net::AcceptedConnection& accepted, const Message& request) {
    ByteReader reader(request.text);
    const int rank = accepted.greeting.rank;
    check_compatible(rank, reader);
    shares_memory_[rank] = reader.flag();
    peers_[rank].link = std::move(accepted.stream);
  }

  /// Throws unless `rank` belongs in this job. Of a rank with another wire version, only that version is read.
  void check_compatible(int rank, ByteReader& request) {
    if (const std::optional<Difference> difference = find_difference(request, job_)) {
      throw Error(errc::mismatch,
                  fmt::format("rank {} has {}, but rank 0 has {}", rank, difference->theirs, difference->ours),
                  {0, rank});
    }
    const bool is_in_range = rank > 0 && rank < job_.size;
    // The first process of this rank may have died, and been replaced.
    if (is_in_range && peers_[rank].link) links_.check_link(rank, notice_limit);
    if (!is_in_range || peers_[rank].link) {
      throw Error(errc::mismatch, fmt::format("two processes have RANK={}", rank), {rank});
    }
  }

  void register_with_root() {
    RootConnection root = rendezvous_.root ? connect_to_root(job_, limit_, *rendezvous_.root)
                                           : connect_to_root(job_, limit_, rendezvous_.while_waiting);
    store_name_ = root.store_name;
    send_message(root.stream, describe_settings(job_).flag(job_.uses_shared_memory).bytes(), {}, limit_);
    // The link is stored only now, or rank 0 could take a propagated failure for the registration.
    peers_[0].link = std::move(root.stream);
    acceptor_ = std::make_unique<net::Acceptor>(root.credentials);
    const auto root_address = ByteReader(links_.receive(0).text).value<net::Address>();
    // The address from which this rank reached rank 0 is one that the others can reach too.
    if (root_address) {
      acceptor_->open_port(
          chosen_address_or(job_, is_by_tcp(0) ? net::Address::local_of(peers_[0].link.socket()) : root_address));
    }
  }

  void exchange_addresses(const std::string& metadata) {
    ByteWriter mine = ByteWriter().value(acceptor_->local_name()).value(acceptor_->address());
    const std::vector<std::string> all = links_.all_gather(mine.flag(job_.uses_shared_memory).text(metadata).bytes());
    for (int rank = 0; rank < job_.size; ++rank) {
      ByteReader reader(all[rank]);
      peers_[rank].local_name = reader.value<std::uint64_t>();
      peers_[rank].address = reader.value<net::Address>();
      shares_memory_[rank] = reader.flag();
      peers_[rank].metadata = reader.text();
    }
  }

  /// Dials the lower of this rank's neighbours, and its leader, and accepts the higher ranks that do so. Every rank has
  /// a connection to rank 0 already.
  void connect_to_partners(const std::vector<int>& hosts) {
    if (job_.rank == 0) return;
    std::set<int> callers;
    std::map<int, net::Handshake> dials;
    const auto add = [&](int rank) {
      if (rank > job_.rank) callers.insert(rank);
      if (rank > 0 && rank < job_.rank && !dials.contains(rank)) dials.emplace(rank, dial(rank));
    };
    std::ranges::for_each(neighbours_of(job_.rank, job_.size), add);
    std::ranges::for_each(members_led_by(job_.rank, hosts), add);
    add(hosts[job_.rank]);
    try {
      while (true) {
        std::vector<pollfd> dialling;
        for (auto next = dials.begin(); next != dials.end();) {
          const bool is_done = advance(next->first, next->second);
          if (!is_done) dialling.push_back(next->second.watch());
          next = is_done ? dials.erase(next) : std::next(next);
        }
        if (dials.empty() && callers.empty()) return;
        std::optional<net::AcceptedConnection> accepted = next_accepted({0}, dialling, never);
        const int rank = accepted ? accepted->greeting.rank : 0;
        if (rank <= job_.rank || rank >= job_.size) continue;
        // A rank whose handshake broke at its last step calls again.
        peers_[rank].link = std::move(accepted->stream);
        callers.erase(rank);
      }
    } catch (const Error& error) {
      // Even if it is rank 0's timeout, only this rank knows what held it up.
      throw error.code() == errc::timeout && !dials.empty() ? unreachable(errc::timeout, dials.begin()->first) : error;
    }
  }

  net::Handshake dial(int rank) {
    return start_handshake({.local_name = peers_[rank].local_name, .address = peers_[rank].address},
                           acceptor_->credentials(), {.rank = job_.rank, .purpose = net::Purpose::control});
  }

  /// Returns whether `rank` has been reached. A handshake that breaks is started again.
  bool advance(int rank, net::Handshake& handshake) {
    while (handshake.advance() != net::Handshake::Status::done) {
      if (handshake.status() == net::Handshake::Status::pending) return false;
      links_.check_link(0, notice_limit);
      if (handshake.status() == net::Handshake::Status::absent) throw unreachable(errc::peer_lost, rank);
      handshake = dial(rank);
    }
    peers_[rank].link = handshake.take_stream();
    return true;
  }

  [[nodiscard]] Error unreachable(errc code, int rank) const {
    const net::Address& address = peers_[rank].address;
    const std::string where = address ? fmt::format(" at {} (TUTTI_SOCKET_IFNAME chooses that)", address.text()) : "";
    return {code, fmt::format("during start-up, rank {} could not reach rank {}{}", job_.rank, rank, where), {rank}};
  }

  std::vector<int> exchange_hosts() {
    std::vector<std::uint64_t> names(job_.rank);
    for (int rank = 0; rank < job_.rank && job_.uses_shared_memory; ++rank) {
      if (shares_memory_[rank]) names[rank] = peers_[rank].local_name;
    }
    const bool is_with_root = job_.rank == 0 || (names[0] != 0 && !is_by_tcp(0));
    if (!is_with_root) names[0] = 0;
    const int lowest = is_with_root ? 0 : static_cast<int>(net::find_local_listener(names));
    std::vector<int> hosts;
    for (const std::string& theirs : links_.all_gather(ByteWriter().value(lowest).bytes())) {
      const int host = ByteReader(theirs).value<int>();
      const int rank = static_cast<int>(hosts.size());
      if (host != rank && (host < 0 || host > rank || hosts[host] != host)) {
        raise(errc::mismatch, "the ranks disagree on which of them share a host with rank {}", rank);
      }
      hosts.push_back(host);
    }
    return hosts;
  }

  /// Closes the links that served only start-up, and the listeners that no later connection needs.
  void close_what_is_spent() {
    const std::vector<int> neighbours = neighbours_of(job_.rank, job_.size);
    for (int rank = 0; rank < job_.size; ++rank) {
      if (peers_[rank].link && std::ranges::count(neighbours, rank) == 0) peers_[rank].link.close();
    }
    if (acceptor_->address()) return acceptor_->close_local_socket();
    if (job_.size <= max_meshed_world) acceptor_.reset();
  }

  const Job& job_;
  Deadline limit_;
  Rendezvous rendezvous_;
  std::string store_name_;
  std::unique_ptr<net::Acceptor> acceptor_;
  std::list<Registration> registrations_;  // Oldest first, and only at rank 0.
  std::vector<PeerInfo> peers_;
  StartUpLinks links_{job_, peers_, limit_};
  std::vector<bool> shares_memory_;
};

}  // namespace

BootstrapResult run_bootstrap(const Job& job, const std::string& metadata, const FdProvider& provide_fds,
                              const Deadline& limit, Rendezvous rendezvous) {
  if (job.size > 1) return Bootstrap(job, limit, std::move(rendezvous)).run(metadata, provide_fds);
  BootstrapResult alone{.ranks = std::vector<PeerInfo>(1), .hosts = {0}, .acceptor = nullptr};
  alone.ranks[0].metadata = metadata;
  provide_fds(alone.ranks, alone.hosts);
  return alone;
}

}  // namespace tutti::bootstrap
