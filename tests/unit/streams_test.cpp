// TLS and the control link, through a relay that can change or lose any byte. No public call can aim so exactly.
#include <doctest/doctest.h>
#include <sys/socket.h>

#include <random>

#include "control/link.hpp"
#include "net/stream.hpp"

namespace tutti {
namespace {

/// One end of a TLS session, whose socket leads to the test.
struct TlsEnd {
  TlsEnd(const net::Tls::Key& key, bool is_client) {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    own = Descriptor(ends[0]);
    wire = Descriptor(ends[1]);
    tls.emplace(own.get(), key, is_client);
  }

  [[nodiscard]] std::string take() const {
    std::string bytes(4096, '\0');
    bytes.resize(std::max<ssize_t>(::recv(wire.get(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }
  void give(const std::string& bytes) const { ::send(wire.get(), bytes.data(), bytes.size(), 0); }

  Descriptor own;
  Descriptor wire;
  std::optional<net::Tls> tls;
};

/// Returns whether either end has finished its handshake.
bool shake_hands(TlsEnd& client, TlsEnd& server) {
  bool has_finished = false;
  for (int flight = 0; flight < 3; ++flight) {
    has_finished |= client.tls->shake_hands() == 1;
    server.give(client.take());
    has_finished |= server.tls->shake_hands() == 1;
    client.give(server.take());
  }
  return has_finished;
}

TEST_CASE("TLS needs the same key at both ends") {
  TlsEnd client({1}, /*is_client=*/true);
  TlsEnd server({2}, /*is_client=*/false);
  CHECK_FALSE(shake_hands(client, server));
}

TEST_CASE("TLS gives nothing of a record in which any one byte was changed") {
  std::string text = "the sum";
  for (std::size_t changed = 0;; ++changed) {
    TlsEnd client({1}, /*is_client=*/true);
    TlsEnd server({1}, /*is_client=*/false);
    REQUIRE(shake_hands(client, server));
    const iovec part{.iov_base = text.data(), .iov_len = text.size()};
    REQUIRE(client.tls->send(std::span(&part, 1)) == std::ssize(text));
    std::string record = client.take();
    const bool is_intact = changed == record.size();
    if (!is_intact) record[changed] ^= 1;
    server.give(record + std::string(300, 'x'));  // A longer length is not noticed until that much has come.
    std::string received(text.size(), '\0');
    const iovec room{.iov_base = received.data(), .iov_len = received.size()};
    CHECK(server.tls->receive(std::span(&room, 1)) == (is_intact ? std::ssize(text) : -EBADMSG));
    CHECK((received == text) == is_intact);
    if (is_intact) break;
  }
}

/// One end of a control link, which numbers its messages.
struct LinkEnd {
  void write(std::size_t most) {
    std::size_t written = 0;
    for (const iovec& part : link.outgoing()) {
      const std::size_t count = std::min(part.iov_len, most - written);
      in_flight.append(static_cast<const char*>(part.iov_base), count);
      written += count;
    }
    link.on_sent(written);
  }

  void read(LinkEnd& from, std::size_t most) {
    link.on_received(std::string_view(from.in_flight).substr(0, most));
    from.in_flight.erase(0, most);
    while (const std::optional<control::Link::Frame> frame = link.next_frame()) {
      if (frame->kind == control::Link::Kind::heartbeat) {
        link.on_heartbeat(frame->text);
      } else {
        REQUIRE(frame->text == std::to_string(received++));
      }
    }
  }

  control::Link link;
  std::string in_flight;
  int sent = 0;
  int received = 0;
};

TEST_CASE("a control link gives each message once and in order, wherever its connections are cut") {
  std::mt19937 random(1);
  std::array<LinkEnd, 2> ends;
  for (int step = 0; step < 50'000; ++step) {
    LinkEnd& end = ends[random() % 2];
    LinkEnd& other = ends[&end == ends.data() ? 1 : 0];
    const std::size_t choice = step == 0 ? 0 : random() % 100;
    if (choice == 0) {
      for (LinkEnd& each : ends) {
        each.in_flight.clear();
        each.link.on_connected();
      }
    } else if (choice < 10) {
      end.link.add(control::Link::Kind::message, std::to_string(end.sent++));
    } else if (choice < 15) {
      end.link.add_heartbeat(std::chrono::seconds(1));
    } else {
      choice % 2 == 0 ? end.write(random() % 100) : end.read(other, random() % 100);
    }
  }
  ends[0].write(SIZE_MAX);
  ends[1].read(ends[0], SIZE_MAX);
  CHECK(ends[1].received == ends[0].sent);
  CHECK(ends[1].received > 1000);
}

}  // namespace
}  // namespace tutti
