// A tensor-parallel model server that outlives its workers. docs/examples.md has its protocol.
//
//   tutti run -n 3 --keep-going build/examples/inference_service/inference_service
#include <fmt/core.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <asio/signal_set.hpp>

#include <csignal>
#include <cstdio>
#include <stdexcept>

#include "leader.hpp"
#include "server.hpp"
#include "text.hpp"
#include "worker.hpp"

namespace inference {
namespace {

asio::awaitable<void> lead(tutti::Group world, std::uint16_t port) {
  Leader leader(world);
  Server server(world.executor(), port, std::bind_front(&Leader::reply_to, &leader));
  asio::signal_set signals(world.executor(), SIGINT, SIGTERM);
  signals.async_wait([&server](asio::error_code error, int /*signal*/) {
    if (!error) server.stop();
  });
  fmt::print("listening on 127.0.0.1:{}\n", server.port());
  co_await server.run();
  co_await leader.stop();
}

asio::awaitable<void> serve(tutti::Group world, std::uint16_t port, std::chrono::seconds timeout) {
  // Ctrl-C reaches every rank, but rank 0 needs the others until it has answered what is in flight.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  const std::vector<pid_t> processes = co_await world.gather_object(getpid(), /*root=*/0);
  for (std::size_t rank = 0; rank < processes.size(); ++rank) {
    fmt::print("rank {} is process {}\n", rank, processes[rank]);
  }

  world.set_timeout(timeout);
  if (world.rank() == 0) {
    co_await lead(world, port);
  } else {
    co_await work(world);
  }
}

}  // namespace
}  // namespace inference

int main(int argc, char** argv) try {
  using inference::parse_integer;
  if (argc > 3) throw std::invalid_argument("usage: inference_service [PORT [TIMEOUT_SECONDS]]");
  const auto port = static_cast<std::uint16_t>(argc > 1 ? parse_integer(argv[1], "PORT", 0, 65'535) : 0);
  const std::chrono::seconds timeout(argc > 2 ? parse_integer(argv[2], "TIMEOUT_SECONDS", 1, 86'400) : 10);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A script may be waiting for the port.
  return tutti::run([=](tutti::Group world) { return inference::serve(std::move(world), port, timeout); });
} catch (const std::exception& error) {
  fmt::print(stderr, "inference_service: {}\n", error.what());
  return 2;
}
