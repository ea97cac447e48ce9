// Loads the service from many connections, checks each answer against the whole model, and reports the speed.
//
//   build/examples/inference_service/inference_client PORT 32 20000
//
// A connection sends its next request when it has the last one's reply.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tasks.hpp"
#include "text.hpp"

namespace inference {
namespace {

/// The answers are computed before the clock starts, so the inputs repeat. The service has no cache.
constexpr int distinct_inputs = 128;

struct Exchange {
  std::string request;
  std::string reply;
};

struct Load {
  std::vector<Exchange> exchanges;
  int unsent = 0;
  std::vector<double> latencies_us{};
};

std::vector<Exchange> expected_exchanges() {
  const Shard whole(/*index=*/0, /*shards=*/1);
  std::vector<Exchange> exchanges;
  for (int i = 0; i < distinct_inputs; ++i) {
    const Vector input = random_vector(i);
    std::array<Vector, 1> values{input};
    for (int layer = 0; layer < layers; ++layer) finish_layer(values, whole.terms(layer, values));
    exchanges.push_back({.request = "infer " + to_text(input) + '\n', .reply = "ok " + to_text(values[0]) + '\n'});
  }
  return exchanges;
}

asio::awaitable<void> ask(tcp::socket socket, Load& load) {
  while (load.unsent > 0) {
    const Exchange& expected = load.exchanges[--load.unsent % distinct_inputs];
    const Clock::time_point start = Clock::now();
    co_await asio::async_write(socket, asio::buffer(expected.request), asio::use_awaitable);
    std::string reply;
    co_await asio::async_read_until(socket, asio::dynamic_buffer(reply, 1 << 16), '\n', asio::use_awaitable);
    load.latencies_us.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    if (reply != expected.reply) throw std::runtime_error("a reply is not the model's answer: " + reply);
  }
}

/// Returns the seconds that it took.
double apply_load(Load& load, std::uint16_t port, int connections) try {
  asio::io_context loop;
  Tasks tasks(loop.get_executor());
  for (int i = 0; i < connections; ++i) {
    tcp::socket socket(loop);
    socket.connect({asio::ip::address_v4::loopback(), port});
    socket.set_option(tcp::no_delay(true));
    tasks.spawn(ask(std::move(socket), load));
  }
  const Clock::time_point start = Clock::now();
  loop.run();
  return std::chrono::duration<double>(Clock::now() - start).count();
} catch (const SystemError& error) {
  throw std::runtime_error(fmt::format("port {}: {}", port, error.what()));
}

void report(std::vector<double> latencies_us, double seconds, bool as_json) {
  std::ranges::sort(latencies_us);
  const std::size_t count = latencies_us.size();
  const auto percentile = [&](std::size_t percent) { return latencies_us[(count * percent + 99) / 100 - 1]; };
  const double rate = static_cast<double>(count) / seconds;
  if (as_json) {
    fmt::print("{{\"requests\": {}, \"requests_per_second\": {:.1f}, \"p50_us\": {:.1f}, \"p99_us\": {:.1f}}}\n", count,
               rate, percentile(50), percentile(99));
  } else {
    fmt::print("{} correct answers, {:.0f} a second, p50 {:.0f} us, p99 {:.0f} us\n", count, rate, percentile(50),
               percentile(99));
  }
}

}  // namespace
}  // namespace inference

int main(int argc, char** argv) try {
  using inference::parse_integer;
  std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const bool as_json = std::erase(arguments, "--json") > 0;
  if (arguments.size() != 3) throw std::invalid_argument("usage: inference_client [--json] PORT CONNECTIONS REQUESTS");
  const auto port = static_cast<std::uint16_t>(parse_integer(arguments[0], "PORT", 1, 65'535));
  const int connections = parse_integer(arguments[1], "CONNECTIONS", 1, 10'000);
  const int requests = parse_integer(arguments[2], "REQUESTS", 1, 100'000'000);

  inference::Load load{.exchanges = inference::expected_exchanges(), .unsent = requests};
  const double seconds = inference::apply_load(load, port, connections);
  inference::report(std::move(load.latencies_us), seconds, as_json);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "inference_client: {}\n", error.what());
  return 1;
}
