#include "bootstrap/foreign_job.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "bootstrap/own_address.hpp"
#include "bootstrap/system_file.hpp"

namespace tutti::bootstrap {
namespace {

/// What a rank says of itself. Two that say the same can reach each other's Unix sockets.
std::string whereabouts(const Job& job, const Deadline& limit) {
  std::error_code unknown;
  const std::string network = std::filesystem::read_symlink("/proc/thread-self/ns/net", unknown);
  return ByteWriter()
      .values(list_own_addresses(job, {}, limit))
      .text(boot_id())
      .text(network)
      .value(::geteuid())
      .bytes();
}

}  // namespace

Rendezvous meet_through(const BlockingAllGather& all_gather, const Job& job) {
  const Deadline limit{.deadline = never, .cancel_fd = -1};
  const std::vector<std::string> places = all_gather(whereabouts(job, limit));
  Rendezvous rendezvous;
  ByteWriter contact;
  if (job.rank == 0) {
    const auto far = std::ranges::find_if(places, [&](const std::string& place) { return place != places.front(); });
    const bool needs_port = far != places.end();
    rendezvous.acceptor = open_acceptor(
        job, needs_port ? choose_address(job, {}, ByteReader(*far).values<net::Address>(), limit) : net::Address());
    Contact::of(*rendezvous.acceptor).write(contact);
  }
  const std::string root = all_gather(contact.bytes()).front();
  ByteReader reader(root);
  rendezvous.root = Contact::read(reader);
  return rendezvous;
}

}  // namespace tutti::bootstrap
