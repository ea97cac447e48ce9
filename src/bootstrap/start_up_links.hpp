#pragma once

#include "bootstrap/job.hpp"
#include "bootstrap/message.hpp"
#include "bootstrap/peer_info.hpp"

namespace tutti::bootstrap {

/// The message that makes `StartUpLinks::receive` throw `error`.
std::string error_message(const Error& error);

/// Blocking messages between the ranks of a job that is starting, and the steps that all take together through rank 0.
/// Each throws a failure that a peer has sent, `peer_lost` for one that has gone, and `timeout` when `limit` runs out.
class StartUpLinks {
 public:
  /// All three must outlive it.
  StartUpLinks(const Job& job, std::vector<PeerInfo>& peers, const Deadline& limit) noexcept
      : job_(job), peers_(peers), limit_(limit) {}

  /// If `rank` has gone, the next `receive` from it throws, perhaps with its reason.
  void send(int rank, std::string_view text, std::span<const int> fds = {});
  Message receive(int rank);

  [[nodiscard]] std::vector<pollfd> watch_links_to(const std::vector<int>& ranks) const;
  /// Waits as `await_any` does. `watched` starts with the links to `ranks`, whose TLS may hold a message already.
  void await_links(const std::vector<int>& ranks, std::vector<pollfd>& watched, Instant until = never);
  /// Throws if `rank` goes, or sends a failure, within `wait`. Rank 0 does that at once if any rank has gone.
  void check_link(int rank, Duration wait);

  /// At rank 0: the other ranks that have a link, or those that have none.
  [[nodiscard]] std::vector<int> non_roots(bool are_registered) const;
  /// Returns what every rank gave as `mine`.
  std::vector<std::string> all_gather(const std::string& mine);
  void wait_for_all();

 private:
  void collect_reports(std::vector<std::string>& reports);

  const Job& job_;
  std::vector<PeerInfo>& peers_;
  const Deadline& limit_;
};

}  // namespace tutti::bootstrap
