#include "bootstrap/start_up_links.hpp"

#include <algorithm>
#include <set>

#include "base/assert.hpp"
#include "base/bytes.hpp"

namespace tutti::bootstrap {
namespace {

Error lost(int rank) { return {errc::peer_lost, fmt::format("rank {} went away during start-up", rank), {rank}}; }

/// Wraps `text` as a success. Every message but a registration starts with a byte that says whether it is an error.
std::string ok_message(std::string_view text) { return std::string(1, '\0').append(text); }

}  // namespace

std::string error_message(const Error& error) {
  ByteWriter writer = ByteWriter().flag(true);
  write_error(writer, error);
  return writer.bytes();
}

void StartUpLinks::send(int rank, std::string_view text, std::span<const int> fds) {
  send_message(peers_[rank].link, ok_message(text), fds, limit_);
}

Message StartUpLinks::receive(int rank) {
  std::optional<Message> message = receive_message(peers_[rank].link, limit_);
  if (!message) throw lost(rank);
  ByteReader reader(message->text);
  if (reader.flag()) throw read_error(reader);
  message->text.erase(0, 1);
  return std::move(*message);
}

void StartUpLinks::await_links(const std::vector<int>& ranks, std::vector<pollfd>& watched, Instant until) {
  const auto holds_input = [this](int rank) { return peers_[rank].link.holds_input(); };
  await_any(watched, limit_, std::ranges::any_of(ranks, holds_input) ? Clock::now() : until);
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (holds_input(ranks[index])) watched[index].revents = POLLIN;
  }
}

std::vector<pollfd> StartUpLinks::watch_links_to(const std::vector<int>& ranks) const {
  std::vector<pollfd> watched;
  watched.reserve(ranks.size());
  for (const int rank : ranks) watched.push_back({.fd = peers_[rank].link.fd(), .events = POLLIN, .revents = 0});
  return watched;
}

std::vector<int> StartUpLinks::non_roots(bool are_registered) const {
  std::vector<int> ranks;
  for (int rank = 1; rank < job_.size; ++rank) {
    if (static_cast<bool>(peers_[rank].link) == are_registered) ranks.push_back(rank);
  }
  return ranks;
}

void StartUpLinks::check_link(int rank, Duration wait) {
  std::vector<pollfd> watched = watch_links_to({rank});
  await_links({rank}, watched, Clock::now() + wait);
  if (watched.front().revents != 0) receive(rank);
}

std::vector<std::string> StartUpLinks::all_gather(const std::string& mine) {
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
  for (const int rank : non_roots(true)) send(rank, answer.bytes());
  return all;
}

void StartUpLinks::wait_for_all() {
  if (job_.rank > 0) {
    send(0, "");
    receive(0);
    return;
  }
  std::vector<std::string> reports(job_.size);
  collect_reports(reports);
  for (const int rank : non_roots(true)) send(rank, "");
}

void StartUpLinks::collect_reports(std::vector<std::string>& reports) {
  const std::vector<int> all = non_roots(true);
  TUTTI_ASSERT(std::ssize(all) == job_.size - 1);
  std::set<int> busy(all.begin(), all.end());
  try {
    // Ranks that have reported are watched too, since one that dies may leave the rest waiting for it.
    for (std::vector<pollfd> watched = watch_links_to(all); !busy.empty();) {
      await_links(all, watched);
      for (std::size_t index = 0; index < all.size(); ++index) {
        if (watched[index].revents == 0) continue;
        reports[all[index]] = receive(all[index]).text;
        busy.erase(all[index]);
      }
    }
  } catch (const Error& error) {
    if (error.code() != errc::timeout || !error.ranks().empty()) throw;
    const std::vector<int> late(busy.begin(), busy.end());
    throw Error(errc::timeout, fmt::format("start-up timed out: {} came, but did not finish", name_ranks(late)), late);
  }
}

}  // namespace tutti::bootstrap
