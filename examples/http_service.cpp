// An HTTP service on Boost.Beast, whose data is divided among the ranks. One thread of rank 0 serves every connection
// and awaits the collectives. It is built with the package tutti-boost.
//
//   tutti run -n 3 build/examples/http_service 8000 &
//   curl http://127.0.0.1:8000/primes/1000
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <optional>
#include <vector>

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;

namespace {

constexpr int largest = 1'000'000;
constexpr int stop = -1;  // In place of a query, it ends the other ranks.

using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

/// One rank's share of the primes up to `largest`.
class Shard {
 public:
  explicit Shard(const tutti::Group& world) {
    for (int number = 2 + world.rank(); number <= largest; number += world.size()) {
      int divisor = 2;
      while (divisor * divisor <= number && number % divisor != 0) ++divisor;
      if (divisor * divisor > number) primes_.push_back(number);
    }
  }

  std::int64_t count_up_to(int limit) const { return std::ranges::upper_bound(primes_, limit) - primes_.begin(); }

 private:
  std::vector<int> primes_;
};

/// Rank 0's part of a query. It starts both calls before it suspends, so the calls of two queries never interleave.
asio::awaitable<std::int64_t> count_primes(tutti::Group world, const Shard& shard, int limit) {
  std::array query{limit};
  std::array count{shard.count_up_to(limit)};
  const tutti::Work asked = world.broadcast(query, /*root=*/0);
  const tutti::Work added = world.reduce(count, /*root=*/0);
  co_await tutti::when_all(asked, added);  // Other connections are served meanwhile.
  co_return count[0];
}

/// Every other rank's part.
asio::awaitable<void> answer_queries(tutti::Group world, const Shard& shard) {
  while (true) {
    std::array<int, 1> query{};
    co_await world.broadcast(query, /*root=*/0, {.timeout = tutti::forever});
    if (query[0] == stop) break;
    std::array count{shard.count_up_to(query[0])};
    co_await world.reduce(count, /*root=*/0);
  }
}

std::optional<int> parse_number(std::string_view text, int most) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0 || number > most) return std::nullopt;
  return number;
}

Response reply(http::status status, std::string_view text) {
  Response response(status, /*version=*/11, fmt::format("{}\n", text));
  response.set(http::field::content_type, "text/plain");
  response.keep_alive(false);
  response.prepare_payload();
  return response;
}

asio::awaitable<Response> respond(tutti::Group world, const Shard& shard, const Request& request) {
  constexpr std::string_view route = "/primes/";
  const std::string_view target = request.target();
  if (request.method() != http::verb::get) co_return reply(http::status::not_implemented, "only GET is served");
  if (target == "/ranks") co_return reply(http::status::ok, std::to_string(world.size()));
  if (!target.starts_with(route)) co_return reply(http::status::not_found, "try /primes/1000 or /ranks");

  const std::optional<int> limit = parse_number(target.substr(route.size()), largest);
  if (!limit) co_return reply(http::status::bad_request, fmt::format("give a number from 0 to {}", largest));
  try {
    const std::int64_t count = co_await count_primes(world, shard, *limit);
    co_return reply(http::status::ok, std::to_string(count));
  } catch (const tutti::Error& error) {
    co_return reply(http::status::service_unavailable, error.what());
  }
}

/// Serves one request. If the client is too slow, goes away or sends no HTTP, this throws and the connection closes.
asio::awaitable<void> serve_connection(tutti::Group world, std::shared_ptr<const Shard> shard, tcp::socket socket) {
  constexpr std::chrono::seconds client_timeout(10);
  beast::tcp_stream stream(std::move(socket));
  beast::flat_buffer buffer;
  Request request;
  stream.expires_after(client_timeout);
  co_await http::async_read(stream, buffer, request, asio::use_awaitable);
  const Response response = co_await respond(world, *shard, request);
  stream.expires_after(client_timeout);
  co_await http::async_write(stream, response, asio::use_awaitable);
}

/// Accepts connections until SIGINT or SIGTERM, and then ends the other ranks.
asio::awaitable<void> serve_http(tutti::Group world, std::shared_ptr<const Shard> shard, std::uint16_t port) {
  tcp::acceptor acceptor(world.executor(), {asio::ip::address_v4::loopback(), port});
  asio::signal_set signals(world.executor(), SIGINT, SIGTERM);
  signals.async_wait([&acceptor](beast::error_code error, int /*signal*/) {
    if (!error) acceptor.close();
  });
  fmt::print("listening on 127.0.0.1:{}\n", acceptor.local_endpoint().port());
  std::fflush(stdout);

  while (acceptor.is_open()) {
    auto [error, socket] = co_await acceptor.async_accept(asio::as_tuple(asio::use_awaitable));
    if (!error) asio::co_spawn(world.executor(), serve_connection(world, shard, std::move(socket)), asio::detached);
  }
  std::array query{stop};
  co_await world.broadcast(query, /*root=*/0);
}

asio::awaitable<void> run_rank(tutti::Group world, std::uint16_t port) {
  // Ctrl-C reaches every rank, but rank 0 needs the others for the queries that are in flight.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  const auto shard = std::make_shared<const Shard>(world);
  co_await world.barrier();
  if (world.rank() == 0) {
    co_await serve_http(world, shard, port);
  } else {
    co_await answer_queries(world, *shard);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::optional<int> port = parse_number(argc > 1 ? argv[1] : "0", 65'535);
  if (!port || argc > 2) {
    fmt::print(stderr, "usage: http_service [PORT]\n");
    return 2;
  }
  return tutti::run([&](tutti::Group world) { return run_rank(std::move(world), static_cast<std::uint16_t>(*port)); });
}
