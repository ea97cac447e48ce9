#include "elastic/entry.hpp"

#include "bootstrap/own_address.hpp"
#include "elastic/applicant.hpp"

namespace tutti::elastic {
namespace {

using bootstrap::Job;
using bootstrap::StoreLocation;

/// The time in which the members of a running job list themselves again, in a store that has lost its list.
constexpr Duration relisting_time = 3 * listing_interval;
constexpr Duration search_pause = std::chrono::milliseconds(10);
constexpr Duration longest_backoff = std::chrono::minutes(1);
/// A start-up that loses a rank this often has a lasting fault, such as a firewall.
constexpr int most_start_ups = 16;

/// One process's way into an elastic job, which may or may not be running.
class ElasticStart {
 public:
  ElasticStart(Job job, const Doorbell& doorbell, const Deadline& limit)
      : job_(std::move(job)), doorbell_(doorbell), limit_(limit) {
    open_store();
  }

  Entry run() {
    while (true) {
      back_off();
      Applicant applicant(job_, *store_, limit_);
      if (std::optional<Entry> entry = find_job(applicant) ? join(applicant) : start_job(applicant)) {
        entry->lobby = std::make_shared<Lobby>(job_, lobby_address(entry->connections.address), std::move(server_));
        entry->lobby->listing().set_position(entry->rank, entry->size);
        return std::move(*entry);
      }
    }
  }

 private:
  void open_store() {
    StoreLocation& location = job_.store_location;
    if (location.kind == StoreLocation::Kind::custom) {
      // The user's scheme may start a server, so it is opened only once.
      location.open = [opened = location.open(
                           {.url = location.url, .rank = job_.rank, .world_size = job_.size, .patience = limit_})](
                          const RendezvousRequest& /*request*/) { return opened; };
    }
    store_ = open_bootstrap_store(job_, limit_);
    serve_if_rank_0();
  }

  /// The port is taken if a member has begun to serve the store, and a member may be on another of its addresses.
  void serve_if_rank_0() {
    if (job_.store_location.kind != StoreLocation::Kind::rank_0 || job_.rank != 0 || server_) return;
    try {
      server_ = serve_store(job_, limit_);
      unserved_because_.reset();
    } catch (const Error& error) {
      if (error.code() != errc::invalid_argument) throw;
      unserved_because_ = error;
    }
  }

  /// Returns whether the job is running. A process that can only join waits for that, and any waits for a frozen
  /// member.
  bool find_job(Applicant& applicant) try {
    searching_since_ = Clock::now();
    const bool may_lack_list = server_ || unserved_because_;
    const Instant until = job_.only_joins() ? never : searching_since_ + (may_lack_list ? relisting_time : Duration());
    applicant.call_members(Clock::now() + search_pause);
    while (!applicant.has_found_job() && (Clock::now() < until || applicant.is_calling())) {
      const bool is_early = Clock::now() < searching_since_ + relisting_time;
      const Instant next = Clock::now() + (is_early ? search_pause : listing_interval);
      applicant.call_members(next);
      if (!applicant.has_found_job()) pause_until(next);
      check_not_finished(applicant);
    }
    return applicant.has_found_job();
  } catch (const Error& error) {
    if (error.code() != errc::timeout) throw;
    if (applicant.is_calling()) {
      raise(errc::timeout, "start-up timed out: the members of the job at {} do not answer", store_->describe());
    }
    raise(errc::timeout, "start-up timed out: no running job was found at {}{}", store_->describe(),
          job_.only_joins() ? ", and a process with no RANK below WORLD_SIZE can only join one" : "");
  }

  void pause_until(Instant end) const { bootstrap::await_readable({}, limit_, end); }

  void check_not_finished(const Applicant& applicant) {
    if (applicant.has_found_job() || applicant.is_calling() || Clock::now() < searching_since_ + (2 * relisting_time))
      return;
    if (job_.store_location.kind != StoreLocation::Kind::file || store_->read(progress_key).empty()) return;
    store_->replace(progress_key, rank_has_finished, job_has_ended);
    raise(errc::aborted, "the job has ended, so this process cannot join it");
  }

  /// Empty if the job turns out to be running, or if a rank has died meanwhile and may be started again.
  std::optional<Entry> start_job(Applicant& applicant) {
    serve_if_rank_0();
    if (unserved_because_) throw Error(*unserved_because_);
    const auto has_sign_of_job = [&applicant] {
      applicant.call_members(Clock::now());
      return applicant.has_found_job() || applicant.is_calling();
    };
    const auto look_again = [&] {
      if (has_sign_of_job()) raise(errc::aborted, "the job is running already");
      check_not_finished(applicant);
    };
    try {
      return start_with_others(job_, doorbell_, limit_, {.while_waiting = look_again});
    } catch (const Error& error) {
      const bool is_worth_repeating = error.code() == errc::peer_lost && ++failed_start_ups_ < most_start_ups;
      if (!is_worth_repeating && (error.code() != errc::aborted || !has_sign_of_job())) throw;
      pause_until(Clock::now() + search_pause);
      return std::nullopt;
    }
  }

  /// Empty if this application has come to nothing.
  std::optional<Entry> join(Applicant& applicant) try {
    const std::optional<Invitation> invitation = applicant.await_invitation();
    if (!invitation) return std::nullopt;
    std::optional<Entry> entry = accept(*invitation, applicant);
    if (!entry || !applicant.await_verdict()) return std::nullopt;
    job_.size = invitation->first_size;
    job_.is_local = invitation->is_local;
    return entry;
  } catch (const Error& error) {
    if (error.code() != errc::timeout) throw;
    throw not_admitted();
  }

  [[nodiscard]] Error not_admitted() const {
    return {errc::timeout,
            fmt::format("start-up timed out: the job at {} is running, but has not admitted this process with grow{}",
                        store_->describe(), last_failure_)};
  }

  /// Empty if the grown world has not started. Only this process's own shortage is final.
  std::optional<Entry> accept(const Invitation& invitation, Applicant& applicant) {
    const Instant start = Clock::now();
    try {
      return enter_grown_world(
          job_, invitation,
          {.acceptor = applicant.take_acceptor(), .while_waiting = [&applicant] { applicant.check_invitation(); }},
          doorbell_, limit_);
    } catch (const Error& error) {
      if (error.code() == errc::exhausted && error.ranks().empty()) throw;
      last_failure_ = "; its last try failed: " + error.message();
      backoff_ = std::min(std::max({2 * backoff_, Clock::now() - start, search_pause}), longest_backoff);
      next_application_ = Clock::now() + backoff_ + Duration(net::random_bits() % backoff_.count());
      return std::nullopt;
    }
  }

  /// The pause after a failed try is longer than the try, so that one faulty joiner holds the group up less and less.
  /// It varies, so that a sound joiner gets a try without that one.
  void back_off() const try {
    if (Clock::now() < next_application_) pause_until(next_application_);
  } catch (const Error& error) {
    if (error.code() != errc::timeout) throw;
    throw not_admitted();
  }

  /// Where joiners on other hosts can call this process. Empty if there can be none.
  [[nodiscard]] net::Address lobby_address(const net::Address& in_world) const {
    if (in_world && !in_world.is_loopback()) return in_world;
    const std::string& host = job_.store_location.server.host;
    const bool is_store_private = store_->server().is_loopback() && (net::is_literal(host) || host == "localhost");
    if (job_.is_local || is_store_private) return {};
    return bootstrap::list_own_addresses(job_, store_->server(), limit_).front();
  }

  Job job_;
  const Doorbell& doorbell_;
  const Deadline& limit_;
  std::unique_ptr<stores::TcpServer> server_;
  std::optional<Error> unserved_because_;
  std::unique_ptr<bootstrap::BootstrapStore> store_;
  Instant searching_since_;
  int failed_start_ups_ = 0;
  std::string last_failure_;
  Duration backoff_{};
  Instant next_application_;
};

}  // namespace

Entry start_with_others(const Job& job, const Doorbell& doorbell, const Deadline& limit,
                        bootstrap::Rendezvous rendezvous) {
  return {.connections = control::connect_world(job, doorbell, limit, std::move(rendezvous)),
          .rank = job.rank,
          .size = job.size,
          .place = job.rank};
}

Entry enter_job(const Job& job, const Doorbell& doorbell, const Deadline& limit) {
  if (job.is_elastic && job.store_location.kind != StoreLocation::Kind::none) {
    return ElasticStart(job, doorbell, limit).run();
  }
  return start_with_others(job, doorbell, limit);
}

Entry enter_grown_world(Job job, const Invitation& invitation, bootstrap::Rendezvous rendezvous,
                        const Doorbell& doorbell, const Deadline& limit) {
  job.rank = invitation.rank;
  job.size = static_cast<int>(invitation.local_ranks.size());
  job.absence_hint.clear();
  rendezvous.root = invitation.root;
  const Deadline brief{.deadline = std::min(limit.deadline, Clock::now() + start_up_limit(job.size)),
                       .cancel_fd = limit.cancel_fd};
  Entry entry = start_with_others(job, doorbell, brief, std::move(rendezvous));
  entry.place = invitation.place;
  entry.local_ranks = invitation.local_ranks;
  return entry;
}

}  // namespace tutti::elastic
