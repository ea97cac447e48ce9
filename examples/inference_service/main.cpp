// A tensor-parallel model server whose requests fail alone, and which outlives its workers. With --max-restarts it
// takes replacements, for rank 0 too. docs/examples.md has its protocols, and docs/services.md its design.
//
//   tutti run -n 3 --keep-going build/examples/inference_service/inference_service
#include <fmt/core.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <csignal>
#include <cstdio>
#include <stdexcept>

#include "http.hpp"
#include "lines.hpp"
#include "text.hpp"
#include "worker.hpp"

namespace inference {
namespace {

#ifdef TUTTI_BOOST_ASIO
constexpr bool has_http = true;
#else
constexpr bool has_http = false;
#endif

struct Settings {
  std::uint16_t port = 0;
  std::chrono::seconds timeout = 10s;
  std::optional<std::uint16_t> http_port;
  bool injects_faults = false;
};

Settings parse_settings(std::vector<std::string_view> words) {
  const auto port = [](std::string_view text, std::string_view name) {
    return static_cast<std::uint16_t>(parse_integer(text, name, 0, 65'535));
  };
  Settings settings;
  settings.injects_faults = std::erase(words, "--inject-faults") > 0;
  if (const auto option = std::ranges::find(words, "--http"); option != words.end()) {
    if (!has_http) throw std::invalid_argument("--http needs a build with Boost");
    settings.http_port = port(option + 1 == words.end() ? "" : option[1], "HTTP_PORT");
    words.erase(option, option + 2);
  }
  if (words.size() > 2) {
    throw std::invalid_argument(
        "usage: inference_service [--http HTTP_PORT] [--inject-faults] [PORT [TIMEOUT_SECONDS]]");
  }
  if (!words.empty()) settings.port = port(words[0], "PORT");
  if (words.size() > 1) settings.timeout = 1s * parse_integer(words[1], "TIMEOUT_SECONDS", 1, 86'400);
  return settings;
}

asio::awaitable<void> lead(tutti::Group world, Settings settings) {
  Leader leader(world);
  std::list<Server> servers;
  servers.emplace_back(world.executor(), settings.port, line_protocol(leader));
#ifdef TUTTI_BOOST_ASIO
  if (settings.http_port) {
    const HttpOptions options{.timeout = settings.timeout, .injects_faults = settings.injects_faults};
    servers.emplace_back(world.executor(), *settings.http_port, http_protocol(leader, options));
  }
#endif
  asio::signal_set signals(world.executor(), SIGINT, SIGTERM);
  fmt::print("listening on 127.0.0.1:{}\n", servers.front().port());
  if (settings.http_port) fmt::print("serving http://127.0.0.1:{}\n", servers.back().port());

  Tasks serving(world.executor());
  for (Server& server : servers) serving.spawn(server.run());
  co_await signals.async_wait(asio::use_awaitable);
  for (Server& server : servers) server.stop();
  co_await serving.join();
  co_await leader.stop();
}

asio::awaitable<void> serve(tutti::Group world, Settings settings) {
  // A signal may reach every rank, but rank 0 needs the others until it has answered what is in flight.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  if (world.newcomers().empty()) {
    const std::vector<pid_t> processes = co_await world.gather_object(getpid(), /*root=*/0);
    for (std::size_t rank = 0; rank < processes.size(); ++rank) {
      fmt::print("rank {} is process {}\n", rank, processes[rank]);
    }
  } else {
    fmt::print("rank {} is process {}\n", world.rank(), getpid());
  }

  world.set_timeout(settings.timeout);
  if (world.rank() == 0) {
    co_await lead(world, settings);
  } else {
    co_await work(world);
  }
}

}  // namespace
}  // namespace inference

int main(int argc, char** argv) try {
  const inference::Settings settings = inference::parse_settings({argv + 1, argv + argc});
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A script may be waiting for the port.
  return tutti::run([=](tutti::Group world) { return inference::serve(std::move(world), settings); });
} catch (const std::exception& error) {
  fmt::print(stderr, "inference_service: {}\n", error.what());
  return 2;
}
