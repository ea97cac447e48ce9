// The TCP store's server, byte for byte: PyTorch's protocol, and clients that do not keep to it.
#include <list>

#include "store/backends/tcp_server.hpp"
#include "support/sockets.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

std::string number(std::uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }
std::string text(const std::string& bytes) { return number(bytes.size()) + bytes; }
std::string op(char code) { return {code}; }

const std::string hello = "\x00\xCE\xF7\x85\x3C"s;

struct Server : stores::TcpServer {
  explicit Server(const stores::ServerLimits& limits = {})
      : TcpServer(stores::listen_at_each(net::resolve("127.0.0.1", 0)), limits) {}
};

struct Client : Caller {
  explicit Client(const Server& server) : Caller(server.address().port()) { say(hello); }

  [[nodiscard]] bool answers(const std::string& request, const std::string& reply) const {
    say(request + op(13) + "ping");  // The echo shows that the reply was no longer.
    return hear(reply.size() + 4) == reply + "ping";
  }
};

TEST_CASE("the server answers each opcode as PyTorch's does") {
  const Server server;
  const Client client(server);
  CHECK(client.answers(op(1) + text("a") + text("1") + op(9) + text("a") + text("2"), ""));
  CHECK(client.answers(op(3) + text("a") + op(3) + text("missing"), text("12") + text("")));
  CHECK(client.answers(op(4) + text("a") + number(-2), number(10)));
  CHECK(client.answers(op(2) + text("a") + text("10") + text("x"), text("x")));
  CHECK(client.answers(op(2) + text("missing") + text("old") + text("new"), text("old")));
  CHECK(client.answers(op(11) + number(2) + text("b") + text("y") + text("c") + text("z"), ""));
  CHECK(client.answers(op(10) + number(2) + text("c") + text("b"), text("z") + text("y")));
  CHECK(client.answers(op(8) + text("c") + op(8) + text("c"), number(1) + number(0)));
  CHECK(client.answers(op(5) + number(1) + text("a") + op(5) + number(1) + text("c"), "\0\1"s));
  CHECK(client.answers(op(7) + op(17), number(2) + number(2) + text("a") + text("b")));
  CHECK(client.answers(op(14) + text("q") + text("first") + op(14) + text("q") + text("second"), ""));
  CHECK(client.answers(op(15) + text("q") + op(16) + text("q"), number(2) + text("first") + number(1)));
  CHECK(client.answers(op(6) + number(1) + text("q"), "\0"s));
  CHECK(client.answers(op(6) + number(1) + text("never"), ""));
  CHECK(client.answers(op(12), "\1"));
  CHECK(client.answers(op(18) + text("gate") + number(2), ""));
  CHECK(Client(server).answers(op(18) + text("gate") + number(2), "\0"s));
  CHECK(client.hear(1) == "\0"s);
}

TEST_CASE("junk, or a length past a limit, ends only its own connection") {
  const Server server;
  const Client bystander(server);
  const std::string wait = op(6) + number(1) + text("never");
  const std::vector junks{"GET / HTTP/1.1\r\n\r\n"s,
                          "\0junk"s,
                          hello + op(99),
                          hello + op(3) + number(8193),
                          hello + op(1) + text("k") + number((8 << 20) + 1),
                          hello + op(5) + number(-1),
                          hello + wait + wait};
  for (const std::string& junk : junks) {
    const Caller outsider(server.address().port());
    outsider.say(junk);
    CHECK(outsider.hear(1).empty());
  }
  CHECK(bystander.answers(op(7), number(0)));
}

TEST_CASE("a client that does not read holds up nobody") {
  const Server server;
  const Client deaf(server);
  REQUIRE(deaf.answers(op(1) + text("k") + text(std::string(1 << 20, 'v')), ""));
  for (int request = 0; request < 1000; ++request) deaf.say(op(3) + text("k"));
  deaf.say(op(8) + text("k"));
  REQUIRE(deaf.hear(8) == number(1 << 20));
  CHECK(Client(server).answers(op(7), number(1)));  // Its later requests wait, rather than a gigabyte of replies.
}

TEST_CASE("silent and surplus connections are dropped") {
  SUBCASE("after a while") {
    const Server server({.validation_timeout = 1s});
    const Client client(server);
    CHECK(Caller(server.address().port()).is_dropped());
    CHECK(client.answers("", ""));
  }
  SUBCASE("to make room") {
    const Server server({.connections = 3, .unvalidated = 2, .validation_timeout = 1h});
    std::list<Caller> silent;
    for (int count = 0; count < 3; ++count) silent.emplace_back(server.address().port());
    CHECK(silent.front().is_dropped());
    std::list<Client> clients;
    for (int count = 0; count < 3; ++count) CHECK(clients.emplace_back(server).answers("", ""));
    CHECK(silent.back().is_dropped());
    CHECK(Client(server).is_dropped());
    CHECK(clients.front().answers("", ""));
  }
}

}  // namespace
}  // namespace tutti::test
