#pragma once

#include <list>

#include "bootstrap/bootstrap_store.hpp"
#include "bootstrap/message.hpp"
#include "elastic/messages.hpp"

namespace tutti::elastic {

/// A process's side of one application to a running job: it calls every listed member, and waits at all of them.
/// Its members block. They throw a member's refusal, and `timeout` or `aborted` when `limit` runs out.
class Applicant {
 public:
  /// All three must outlive it.
  Applicant(const bootstrap::Job& job, bootstrap::BootstrapStore& store, const Deadline& limit) noexcept
      : job_(job), store_(store), limit_(limit) {}

  /// Whether a member has been reached, and has not hung up since.
  [[nodiscard]] bool has_found_job() const noexcept;
  /// Whether a member is being called that may be alive: its host has taken the connection, or may yet.
  [[nodiscard]] bool is_calling() const noexcept { return !members_.empty() && Clock::now() < patient_until_; }
  /// Calls the listed members. Returns when one has been reached, when none is left to try, or at `until`.
  void call_members(Instant until);

  /// Empty if every member has hung up.
  std::optional<Invitation> await_invitation();
  /// The listener that the application names, for a joiner that becomes rank 0.
  std::unique_ptr<net::Acceptor> take_acceptor() noexcept { return std::move(acceptor_); }
  /// Throws if the members have given up the world that they invited this process to.
  void check_invitation();
  /// Returns whether they have voted for that world. If all go before they say so, this process counts as dead there.
  bool await_verdict();

 private:
  static constexpr std::size_t max_answer_bytes = 1 << 20;

  struct Member {
    Contact contact;
    net::Credentials credentials;
    Instant called_at;
    std::optional<net::Handshake> handshake{};  // Until there is a stream.
    net::Stream stream{};
    bootstrap::MessageReader reader{max_answer_bytes};
    bool has_invited = false;
  };

  void read_member_list();
  void serve_once(Instant until);
  // Each of these returns false if the connection has ended.
  bool advance(Member& member);
  bool apply_to(Member& member);
  bool read_answers(Member& member);
  static bool send(Member& member, std::string_view text);
  [[nodiscard]] bool is_dismissed() const noexcept;

  const bootstrap::Job& job_;
  bootstrap::BootstrapStore& store_;
  const Deadline& limit_;
  std::list<Member> members_;
  Instant patient_until_ = never;  // For members whose hosts do not answer. It is set at the first call.
  std::unique_ptr<net::Acceptor> acceptor_;
  std::string application_;
  std::optional<Invitation> invitation_;
  std::optional<Answer> verdict_;
};

}  // namespace tutti::elastic
