// A peer that is added to the network and the control plane of running ranks, over loopback.
#include <doctest/doctest.h>

#include <condition_variable>
#include <cstring>
#include <deque>

#include "control/socket_links.hpp"
#include "net/resolver.hpp"
#include "transport/world_network.hpp"

namespace tutti::test {
namespace {

/// Only a test that has failed waits this long.
constexpr Duration give_up_after = std::chrono::minutes(1);

net::Address any_loopback_port() { return net::resolve("127.0.0.1", 0).front(); }

/// A rank's real network and control plane, wired as `connect_world` does. The test stands in for the bootstrap.
class WiredRank {
 public:
  WiredRank() {
    acceptor_->open_port(any_loopback_port());
    address = acceptor_->address();
  }

  /// Starts as the last of a world of `earlier` and itself, each on a host of its own. It has no link to them yet.
  void join(const std::vector<WiredRank*>& earlier) {
    bootstrap::Job job;
    job.rank = static_cast<int>(earlier.size());
    job.size = job.rank + 1;
    bootstrap::BootstrapResult result{
        .ranks = std::vector<bootstrap::PeerInfo>(job.size), .hosts = {}, .acceptor = std::move(acceptor_)};
    for (int peer = 0; peer < job.size; ++peer) {
      result.hosts.push_back(peer);
      result.ranks[peer].metadata = transport::own_metadata();
      result.ranks[peer].address = peer == job.rank ? address : earlier[peer]->address;
      if (peer != job.rank) CHECK(earlier[peer]->network->add_peer(address) == job.rank);
    }
    auto resources = std::make_unique<transport::RankResources>(job.rank, result.ranks, result.hosts);
    network = std::make_unique<transport::WorldNetwork>(job, std::move(resources), result, doorbell_);
    links = std::make_unique<control::SocketLinks>(job, result, *network);
    links->listen({
        .on_message = [this](int peer, const std::string& text) { report(std::to_string(peer) + " says " + text); },
        .on_peer_down =
            [this](int peer, control::PeerFailure failure) {
              report(std::to_string(peer) + std::array{" is unreachable", " is silent", " has ended", " is dead"}.at(
                                                static_cast<int>(failure)));
            },
        .on_warning = [this](const std::string& text) { report(text); },
        .on_reconnected = [this] { report("reconnected"); },
        .on_cannot_connect = [this](const Error& cause) { report(cause.what()); },
        .on_out_of_memory = [this] { report("out of memory"); },
    });
  }

  /// The oldest thing that the control plane has reported and the test has not seen.
  std::string next_report() {
    std::unique_lock lock(mutex_);
    if (!reported_.wait_for(lock, give_up_after, [this] { return !reports_.empty(); })) return "nothing";
    std::string oldest = std::move(reports_.front());
    reports_.pop_front();
    return oldest;
  }

  /// Sends `text` as a data frame, and returns the payload of the next frame that `to` gets from this rank.
  std::string send_frame(WiredRank& to, std::string_view text) const {
    transport::Channel& out = network->channel(to.network->rank());
    const auto reserved = out.reserve(text.size());
    REQUIRE(reserved.payload != nullptr);
    std::memset(reserved.header, 0, transport::header_bytes);
    std::memcpy(reserved.payload, text.data(), text.size());
    out.commit(text.size());
    out.flush();
    network->flush();
    for (const Instant end = Clock::now() + give_up_after; Clock::now() < end;) {
      network->poll();
      to.network->poll();
      to.network->take_ready(to.connected_);
      // The receiver does not ask for its channel first, so that only the sender can have caused the connection.
      if (std::ranges::count(to.connected_, network->rank()) == 0) continue;
      transport::Channel& in = to.network->channel(network->rank());
      if (transport::Frame frame{}; in.receive(frame)) {
        std::string payload(reinterpret_cast<const char*>(frame.payload), frame.bytes);
        in.release(frame.index + 1);
        return payload;
      }
    }
    return "nothing";
  }

 private:
  void report(std::string text) {
    const std::lock_guard lock(mutex_);
    reports_.push_back(std::move(text));
    reported_.notify_one();
  }

  std::unique_ptr<net::Acceptor> acceptor_ =
      std::make_unique<net::Acceptor>(net::Credentials{.token = 7, .secret = "late"});
  Doorbell doorbell_;
  std::vector<int> connected_;
  std::mutex mutex_;
  std::condition_variable reported_;
  std::deque<std::string> reports_;

 public:
  net::Address address;
  std::unique_ptr<transport::WorldNetwork> network;
  std::unique_ptr<control::SocketLinks> links;
};

}  // namespace

TEST_CASE("a peer that is added late exchanges messages and frames, and its end is reported") {
  WiredRank first;
  WiredRank second;
  first.join({});
  second.join({&first});
  CHECK(first.send_frame(second, "before") == "before");
  const transport::PeerEntry* const entry = &first.network->peers()[1];
  const transport::Channel* const channel = &first.network->channel(1);

  {
    WiredRank late;
    late.join({&first, &second});
    CHECK(first.network->size() == 3);
    CHECK(first.network->hosts()[2] == 2);
    CHECK(first.network->route(2).port == late.address.port());

    late.links->send(0, "hello");
    CHECK(first.next_report() == "2 says hello");
    first.links->send(2, "welcome");
    CHECK(late.next_report() == "0 says welcome");

    CHECK(first.send_frame(late, "asked for by the old") == "asked for by the old");
    CHECK(late.send_frame(first, "and back") == "and back");
    CHECK(late.send_frame(second, "dialled by the new") == "dialled by the new");
    second.links->send(2, "linked at the asking of the old");
    CHECK(late.next_report() == "1 says linked at the asking of the old");
    late.links->send(0, "goodbye");
  }
  CHECK(first.next_report() == "2 says goodbye");
  CHECK(first.next_report() == "2 is dead");
  CHECK(second.next_report() == "2 is dead");

  // The next peer gets a new id, although 2 has ended.
  const net::Address closed = net::Address::local_of(net::listen_at(any_loopback_port()));
  CHECK(first.network->add_peer(closed) == 3);
  first.links->send(3, "is anybody there?");
  CHECK(first.next_report() == "3 has ended");

  CHECK(&first.network->peers()[1] == entry);
  CHECK(&first.network->channel(1) == channel);
  CHECK(first.send_frame(second, "after") == "after");
}

}  // namespace tutti::test
