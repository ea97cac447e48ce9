#include <doctest/doctest.h>

#include <cstdlib>
#include <random>
#include <thread>

#include "backend/gloo/internals.hpp"
#include "gloo/ranks.hpp"
#include "support/entries.hpp"

namespace tutti::gloo_test {
namespace {

using namespace std::chrono_literals;
using test::entries_in;

const Collective barrier{};

Collective call_of(CallKind kind, std::int64_t input_count, std::int64_t output_count, std::int64_t count) {
  return {.kind = kind,
          .count = count,
          .input = FlatTensors(Tensor::zeros({input_count}, DType::u8)),
          .output = FlatTensors(Tensor::zeros({output_count}, DType::u8))};
}

bool is_pending(const std::future<Outcome>& launched) { return launched.wait_for(20ms) == std::future_status::timeout; }

/// The error that a launch ends with, which must have `code`.
doctest::String failure_of(std::future<Outcome> launched, errc code) {
  const Outcome error = launched.get();
  REQUIRE(error.has_value());
  CHECK_MESSAGE(error->code() == code, error->message());
  return error->message().c_str();
}

TEST_CASE("abort ends a launch that is connecting") {
  SUBCASE("to a rank that has not come") {
    Ranks ranks(2);
    std::future<Outcome> launched = ranks.launch(0, barrier);
    CHECK(is_pending(launched));
    ranks.abort(0);
    failure_of(std::move(launched), errc::aborted);
  }
  SUBCASE("to a rank that listens and never connects") {
    // The port numbers decide which side of a pair waits for the other.
    for (int attempt = 0; attempt < 10; ++attempt) {
      Ranks ranks(3);
      ranks.stall(2);
      std::array launches{ranks.launch(0, barrier), ranks.launch(1, barrier), ranks.launch(2, barrier)};
      ranks.await_addresses();
      CHECK(is_pending(launches[0]));
      ranks.abort(0);
      failure_of(std::move(launches[0]), errc::aborted);
      for (const int rank : {1, 2}) {
        ranks.abort(rank);
        CHECK(launches[rank].get().has_value());  // Rank 1 may have lost rank 0 first.
      }
    }
  }
}

TEST_CASE("abort ends a launch that waits for a live rank, and its memory is then left alone") {
  Ranks ranks(2);
  ranks.run({barrier, barrier});
  const Collective receive = call_of(CallKind::broadcast, 0, 1000, 1000);
  std::future<Outcome> launched = ranks.launch(1, receive);
  CHECK(is_pending(launched));
  ranks.abort(1);
  failure_of(std::move(launched), errc::aborted);

  const Collective send = call_of(CallKind::broadcast, 1000, 1000, 1000);
  std::memset(send.input.dense(0, 1000), 7, 1000);
  failure_of(ranks.launch(0, send), errc::peer_lost);
  CHECK(std::count(receive.output.dense(0, 1000), receive.output.dense(0, 1000) + 1000, std::byte{0}) == 1000);
}

TEST_CASE("a rank that has gone is a lost peer, and raises no SIGPIPE") {
  Ranks ranks(2);
  ranks.run({barrier, barrier});
  ranks.destroy(1);
  const Collective call = call_of(CallKind::all_reduce, 1 << 20, 1 << 20, 1 << 20);
  CHECK(failure_of(ranks.launch(0, call), errc::peer_lost) == doctest::Contains("Gloo lost a connection"));
}

// Left to itself, Gloo ends the process in some of these, from its I/O thread.
TEST_CASE("ranks that are aborted at any moment all end, and the device goes on serving other groups") {
  constexpr std::int64_t share = 8 << 20;
  std::mt19937 random(4);
  const BackendInfo info = gloo_backend::info();
  int stopped = 0;
  Ranks bystanders(2, &info);
  bystanders.run({barrier, barrier});
  for (int attempt = 0; attempt < 300; ++attempt) {
    const CallKind kind = attempt % 2 == 0 ? CallKind::all_to_all : CallKind::all_reduce;
    std::array<Collective, 3> calls;
    for (Collective& call : calls) call = call_of(kind, 3 * share, 3 * share, attempt % 2 == 0 ? share : 3 * share);
    Ranks ranks(3, attempt % 5 == 0 ? &info : nullptr);
    std::array launches{ranks.launch(0, calls[0]), ranks.launch(1, calls[1]), ranks.launch(2, calls[2])};
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (attempt % 4 < 2 ? 1000 : 10000)));
    for (int rank = 0; rank < 3; ++rank) {
      ranks.abort(rank);
      stopped += launches[rank].get().has_value() ? 1 : 0;
    }
  }
  bystanders.run({barrier, barrier});
  CHECK(stopped > 0);
}

TEST_CASE("an exception from a custom reduction becomes an error") {
  Ranks ranks(2);
  std::array calls{call_of(CallKind::all_reduce, 8, 8, 8), call_of(CallKind::all_reduce, 8, 8, 8)};
  calls[0].reduction = Reduction::custom<std::uint8_t>([](int, int) -> int { throw std::range_error("too hot"); });
  calls[1].reduction = Reduction::custom<std::uint8_t>([](int left, int) { return left; });
  std::array launches{ranks.launch(0, calls[0]), ranks.launch(1, calls[1])};
  CHECK(failure_of(std::move(launches[0]), errc::aborted) == doctest::Contains("too hot"));
  ranks.abort(1);
  CHECK(launches[1].get().has_value());
}

TEST_CASE("GLOO_SOCKET_IFNAME chooses the interface") {
  for (const char* good : {"lo", " lo\n", "lo ,absent0", " "}) {
    setenv("GLOO_SOCKET_IFNAME", good, 1);
    Ranks(2).run({barrier, barrier});
  }
  for (const std::string bad : {"absent0", "absent0,lo", ",lo"}) {
    setenv("GLOO_SOCKET_IFNAME", bad.c_str(), 1);
    Ranks ranks(2);
    CHECK(failure_of(ranks.launch(0, barrier), errc::invalid_argument) ==
          doctest::Contains(("GLOO_SOCKET_IFNAME='" + bad + "'").c_str()));
  }
  unsetenv("GLOO_SOCKET_IFNAME");
}

TEST_CASE("a group costs nothing until its first launch, and no descriptor outlives it") {
  const BackendInfo info = gloo_backend::info();
  const std::ptrdiff_t before = entries_in("/proc/self/fd");
  for (int i = 0; i < 20; ++i) {
    Ranks ranks(3, &info);
    CHECK(entries_in("/proc/self/fd") == before);
    ranks.run({barrier, barrier, barrier});
    // The ends of three pairs; one event loop and its timer; in a later Gloo, a listener and the ends of a pipe.
    CHECK(entries_in("/proc/self/fd") == before + 6 + 2 + (gloo_backend::internals::shares_listener ? 3 : 0));
  }
  CHECK(entries_in("/proc/self/fd") == before);
}

}  // namespace
}  // namespace tutti::gloo_test
