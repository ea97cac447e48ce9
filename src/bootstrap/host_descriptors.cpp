#include "bootstrap/host_descriptors.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/raise.hpp"

namespace tutti::bootstrap {
namespace {

/// How long to wait for rank 0 to say why a rank has gone.
constexpr Duration cause_limit = std::chrono::seconds(5);

/// Grows the process's table of descriptors to hold `count` beyond `fd`. Each time that it grows takes milliseconds,
/// which the ranks of a host would otherwise spend one after another.
void reserve_descriptors(int fd, std::ptrdiff_t count) noexcept {
  constexpr int slack = 8;
  const Descriptor last(::fcntl(fd, F_DUPFD_CLOEXEC, fd + slack + static_cast<int>(count)));
}

/// Gives each member the descriptors of all the others, in order of rank. Each message is answered before the next,
/// since the kernel limits how many descriptors may be in flight.
void pass_round(StartUpLinks& links, const std::vector<int>& members, const std::vector<int>& own,
                std::vector<PeerInfo>& peers) {
  std::vector<int> all = own;
  for (const int rank : members) {
    peers[rank].fds = links.receive(rank).fds;
    if (peers[rank].fds.size() != own.size()) raise(errc::mismatch, "rank {} did not hand over its memory", rank);
    for (const Descriptor& fd : peers[rank].fds) all.push_back(fd.get());
  }
  for (std::ptrdiff_t index = 0; index < std::ssize(members); ++index) {
    std::vector<int> others = all;
    const auto theirs = others.begin() + (std::ssize(own) * (index + 1));
    others.erase(theirs, theirs + std::ssize(own));
    for (std::size_t sent = 0; sent < others.size(); sent += max_fds) {
      links.send(members[index], "", std::span(others).subspan(sent, std::min(max_fds, others.size() - sent)));
      links.receive(members[index]);
    }
  }
}

void swap_with_leader(StartUpLinks& links, int own_rank, const std::vector<int>& hosts, const std::vector<int>& own,
                      std::vector<PeerInfo>& peers) {
  const int leader = hosts[own_rank];
  links.send(leader, "", own);
  std::vector<Descriptor> received;
  std::size_t taken = 0;
  for (int rank = leader; rank < std::ssize(hosts); ++rank) {
    while (rank != own_rank && hosts[rank] == leader && peers[rank].fds.size() < own.size()) {
      if (taken == received.size()) {
        received = links.receive(leader).fds;
        if (received.empty()) raise(errc::mismatch, "rank {} did not hand over its host's memory", leader);
        links.send(leader, "");
        taken = 0;
      }
      peers[rank].fds.push_back(std::move(received[taken++]));
    }
  }
}

}  // namespace

std::vector<int> members_led_by(int leader, const std::vector<int>& hosts) {
  std::vector<int> members;
  for (int rank = leader + 1; rank < std::ssize(hosts); ++rank) {
    if (hosts[rank] == leader) members.push_back(rank);
  }
  return members;
}

void exchange_descriptors(StartUpLinks& links, int rank, const std::vector<int>& hosts, const std::vector<int>& own,
                          std::vector<PeerInfo>& peers) {
  reserve_descriptors(own.front(), std::ranges::count(hosts, hosts[rank]) * std::ssize(own));
  try {
    hosts[rank] == rank ? pass_round(links, members_led_by(rank, hosts), own, peers)
                        : swap_with_leader(links, rank, hosts, own, peers);
  } catch (const Error& error) {
    // The rank that has gone may only have heard of the first failure sooner.
    if (error.code() == errc::peer_lost && hosts[rank] > 0) links.check_link(0, cause_limit);
    throw;
  }
}

}  // namespace tutti::bootstrap
