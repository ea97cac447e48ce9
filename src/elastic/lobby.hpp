#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "bootstrap/message.hpp"
#include "elastic/listing.hpp"

namespace tutti::elastic {

/// Where joiners wait at one member. Its thread takes their connections and checks their settings, so a joiner costs
/// the group nothing until it is invited. A process has one for all its worlds, and any thread may use it.
///
/// A joiner is named by the token in its application.
class Lobby {
 public:
  /// Listens at a Unix socket, and at `address` unless that is empty. `job` has the size that the job started with.
  Lobby(const bootstrap::Job& job, const net::Address& address, std::unique_ptr<stores::TcpServer> server);
  Lobby(const Lobby&) = delete;
  Lobby& operator=(const Lobby&) = delete;
  ~Lobby();

  [[nodiscard]] const bootstrap::Job& job() const noexcept { return job_; }
  [[nodiscard]] const net::Address& address() const noexcept { return acceptor_->address(); }
  [[nodiscard]] Listing& listing() noexcept { return listing_; }

  /// Whether `applications` has any. It takes no lock.
  [[nodiscard]] bool has_joiners() const noexcept { return has_joiners_.load(std::memory_order_relaxed); }
  /// Those of the joiners that have been heard lately, oldest first.
  [[nodiscard]] std::vector<Application> applications() const;
  /// How many have ever applied.
  [[nodiscard]] std::uint64_t arrivals() const;
  /// Waits until `arrivals` is no longer `seen`, which it returns true for, or until `until`.
  bool await_arrival(std::uint64_t seen, Instant until) const;
  [[nodiscard]] bool is_connected(std::uint64_t joiner) const;

  // These do nothing for a joiner that is not here.

  void invite(std::uint64_t joiner, const Invitation& invitation);
  /// Tells a joiner what has become of the world of `root`, and hangs up.
  void give_verdict(std::uint64_t joiner, Answer verdict, const Contact& root) noexcept;

 private:
  static constexpr std::size_t max_application_bytes = 64 << 10;

  struct Joiner {
    [[nodiscard]] bool is(std::uint64_t id) const noexcept {
      return application && application->contact.token == id && !has_ended;
    }

    net::Stream stream;
    Instant heard_at;
    bootstrap::MessageReader reader{max_application_bytes};
    std::optional<Application> application{};
    bool is_invited = false;
    bool has_ended = false;  // Only the thread closes the stream, which it may be polling.
  };

  void run() noexcept;
  void serve_once();
  void read_from(Joiner& joiner, Instant now);
  void check_application(Joiner& joiner, std::string_view text);
  static void send(Joiner& joiner, const ByteWriter& message);
  static bool is_waiting(const Joiner& joiner, Instant now) noexcept;
  void count_joiners() noexcept;

  const bootstrap::Job job_;
  const std::unique_ptr<net::Acceptor> acceptor_;
  Listing listing_;
  Doorbell changed_;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> has_joiners_ = false;

  mutable std::mutex mutex_;
  mutable std::condition_variable arrived_;
  std::list<Joiner> joiners_;
  std::uint64_t arrivals_ = 0;
  std::thread thread_;
};

}  // namespace tutti::elastic
