// What it costs to give a request a scope, and not only a key.
//
//   tutti run -n 2 scopes IN_FLIGHT
//
// A request is four all_reduces of 8 bytes, one after another, and IN_FLIGHT requests take each step together. Rank 0
// prints the microseconds of one request on a key and in a scope: the medians of rounds that take turns.
#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cstdio>

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr std::size_t requests_in_round = 2048;

struct Request {
  std::uint64_t id = 0;
  tutti::Group scope;
  std::array<std::uint64_t, 1> sum{};
  tutti::Work work;
};

asio::awaitable<double> time_round(const tutti::Group& world, std::span<Request> requests, bool has_scopes,
                                   std::uint64_t& last_id) {
  co_await world.barrier();
  const Clock::time_point start = Clock::now();
  std::size_t served = 0;
  for (; served < requests_in_round; served += requests.size()) {
    for (Request& request : requests) {
      request.id = ++last_id;
      if (has_scopes) request.scope = world.scope(request.id, {.timeout = 5s});
    }
    for (int step = 0; step < 4; ++step) {
      for (Request& request : requests) {
        request.sum = {request.id};
        request.work = has_scopes ? request.scope.all_reduce(request.sum)
                                  : world.all_reduce(request.sum, {.timeout = 5s, .key = request.id});
      }
      for (const Request& request : requests) {
        co_await request.work;
        if (request.sum[0] != request.id * world.size()) throw std::runtime_error("a sum is wrong");
      }
    }
    for (Request& request : requests) request.scope = {};
  }
  co_return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / static_cast<double>(served);
}

asio::awaitable<void> measure(tutti::Group world, std::size_t in_flight) {
  std::vector<Request> requests(in_flight);
  std::uint64_t last_id = 0;
  std::array<double, 31> on_keys{};
  std::array<double, 31> in_scopes{};
  for (std::size_t round = 0; round < on_keys.size(); ++round) {
    on_keys[round] = co_await time_round(world, requests, /*has_scopes=*/false, last_id);
    in_scopes[round] = co_await time_round(world, requests, /*has_scopes=*/true, last_id);
  }
  std::ranges::sort(on_keys);
  std::ranges::sort(in_scopes);
  if (world.rank() == 0) fmt::print("{:.3f} {:.3f}\n", on_keys[on_keys.size() / 2], in_scopes[in_scopes.size() / 2]);
}

}  // namespace

int main(int argc, char** argv) {
  const int in_flight = argc == 2 ? std::stoi(argv[1]) : 0;
  if (in_flight < 1) {
    std::fputs("Usage: scopes IN_FLIGHT\n", stderr);
    return 2;
  }
  return tutti::run([&](tutti::Group world) { return measure(std::move(world), in_flight); });
}
