// A `Store` that a forked child has inherited.
#include <sys/wait.h>
#include <unistd.h>
#include <tutti/store.hpp>

#include <asio/io_context.hpp>

#include "support/outcome.hpp"
#include "support/ranks.hpp"
#include "support/sanitizer.hpp"

TEST_SUITE_BEGIN("process");

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

/// Runs `body` in a forked child, and returns whether that was true and ended in time.
bool holds_in_child(const std::function<bool()>& body) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    ::alarm(30);
    bool holds = false;
    const std::string outcome = outcome_of([&] { holds = body(); });
    if (!holds) fmt::print(stderr, "in the child: {}\n", outcome);
    ::_exit(holds ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

/// A store of each form that other processes can share. The first two have the same keys.
struct SharedStores {
  Scratch scratch;
  asio::io_context loop;
  Store server = Store::serve(loop.get_executor(), "127.0.0.1", 0, {.timeout = 1min}).wait();
  Store client = Store::connect(loop.get_executor(), "127.0.0.1", server.port(), {.timeout = 1min}).wait();
  Store file = Store::in_file(loop.get_executor(), scratch.path(), {.timeout = 1min});
};

TEST_CASE("a child that destroys its parent's stores ends, and the parent's calls go on" *
          doctest::skip(may_hang_after_fork)) {
  auto stores = std::make_unique<SharedStores>();
  std::vector awaited{stores->server.get("late"), stores->client.get("late"), stores->file.get("late")};
  for (const Store* store : {&stores->server, &stores->client, &stores->file}) store->set("early", "").wait();

  CHECK(holds_in_child([&] {
    const std::string refusal = outcome_of([&] { stores->client.set("late", "child").wait(); });
    const std::string wait = outcome_of([&] { when_all(awaited).wait(); });
    stores->server = stores->client = stores->file = {};
    awaited.clear();
    std::destroy_at(&stores->loop);
    return says(refusal, "invalid_argument", "forked") && says(wait, "invalid_argument", "forked");
  }));

  stores->client.set("late", "parent");
  stores->file.set("late", "parent");
  for (const Async<std::string>& value : awaited) CHECK(value.wait() == "parent");
}

TEST_CASE("a child that destroys its parent's idle server leaves it serving" * doctest::skip(may_hang_after_fork)) {
  auto stores = std::make_unique<SharedStores>();
  CHECK(holds_in_child([&] {
    stores->server = {};
    return true;
  }));
  CHECK(stores->client.add("count", 1).wait() == 1);
}

TEST_CASE("a child does not keep its parent's server open") {
  auto stores = std::make_unique<SharedStores>();
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    char nothing = 0;
    ::close(ends[1]);
    ::_exit(static_cast<int>(::read(ends[0], &nothing, 1)));
  }
  stores->server = {};
  CHECK_REFUSED(peer_lost, "add('count')", stores->client.add("count", 1).wait());
  for (const int end : ends) ::close(end);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("a child may use a store that had no call pending" * doctest::skip(may_hang_after_fork)) {
  const auto stores = std::make_unique<SharedStores>();
  for (const Store& store : {stores->server.with_prefix("a"), stores->client.with_prefix("b"), stores->file}) {
    store.add("count", 1).wait();
    CHECK(holds_in_child([&] { return store.add("count", 1).wait() == 2; }));
    CHECK(store.add("count", 1).wait() == 3);
  }
}

}  // namespace
}  // namespace tutti::test

TEST_SUITE_END();
