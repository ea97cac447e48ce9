// The public `Store`, in each of its forms.
#include <poll.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "store/map_backend.hpp"
#include "support/outcome.hpp"
#include "support/ranks.hpp"
#include "support/sockets.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using Texts = std::vector<std::string>;

constexpr StoreOptions patient{.timeout = 1min};

/// A stand-in for a database that never answers a `set`.
class StuckBackend final : public MapBackend {
 public:
  void set(const std::string& /*key*/, const std::string& /*value*/, const Deadline& limit) override {
    is_stuck = true;
    is_stuck.notify_all();
    pollfd cancelled{.fd = limit.cancel_fd, .events = POLLIN, .revents = 0};
    ::poll(&cancelled, 1, -1);
    throw Error(errc::aborted, "the database gave up");
  }

  std::atomic<bool> is_stuck = false;
};

/// Calls `body` with two handles of an empty store, which share no more than those of two processes would.
void with_each_form(const std::function<void(const Store& ours, const Store& theirs)>& body) {
  asio::io_context loop;
  const auto executor = loop.get_executor();
  const Scratch scratch;
  const Store memory = Store::in_memory(executor, patient);
  const Store server = Store::serve(executor, "localhost", 0, patient).wait();
  const Store client = Store::connect(executor, "localhost", server.port(), patient).wait();
  const std::vector<std::tuple<std::string, Store, Store>> forms{
      {"memory", memory, memory},
      {"file", Store::in_file(executor, scratch.path(), patient), Store::in_file(executor, scratch.path(), patient)},
      {"tcp", client, server},
      {"prefix", server.with_prefix("a").with_prefix("b"), client.with_prefix("a/b")}};
  for (const auto& form : forms) {
    CAPTURE(std::get<0>(form));
    body(std::get<1>(form), std::get<2>(form));
  }
}

TEST_CASE("each call has its meaning") {
  with_each_form([](const Store& ours, const Store& theirs) {
    ours.set("k\0ey"s, "\0\xff"s).wait();
    CHECK(theirs.get("k\0ey"s).wait() == "\0\xff"s);
    CHECK_FALSE(theirs.check("k").wait());

    CHECK(ours.add("n", 5).wait() == 5);
    CHECK(theirs.add("n", -7).wait() == -2);
    ours.append("n", "0").wait();
    CHECK(theirs.add("n", 0).wait() == -20);

    CHECK(ours.compare_set("c", "old", "new").wait().empty());
    CHECK_FALSE(ours.check("c").wait());
    CHECK(ours.compare_set("c", "", "first").wait() == "first");
    CHECK(theirs.compare_set("c", "", "second").wait() == "first");
    CHECK(theirs.compare_set("c", "first", "second").wait() == "second");

    ours.set("", "").wait();
    CHECK(theirs.multi_get({"n", "", "c", "n"}).wait() == Texts{"-20", "", "second", "-20"});
    CHECK(theirs.multi_get({}).wait().empty());
    CHECK(theirs.delete_key("c").wait());
    CHECK_FALSE(ours.delete_key("c").wait());
    CHECK_FALSE(ours.check({"n", "c"}).wait());
  });
}

TEST_CASE("calls that nobody waits for are made in order, and agree with a map") {
  with_each_form([](const Store& ours, const Store& theirs) {
    std::mt19937 random(5);
    std::map<std::string, std::string> model;
    for (int step = 0; step < 400; ++step) {
      const std::string key = std::to_string(random() % 6);
      const std::string digit = std::to_string(1 + random() % 3);
      const std::string held = model.contains(key) ? model[key] : "";
      switch (held.size() > 9 ? 0 : random() % 5) {
        case 0: ours.delete_key(key), model.erase(key); break;
        case 1: ours.set(key, model[key] = digit); break;
        case 2: ours.append(key, digit), model[key] += digit; break;
        case 3: ours.add(key, 2), model[key] = std::to_string(std::stoll("0" + held) + 2); break;
        default:
          ours.compare_set(key, digit, "7");
          if (held == digit) model[key] = "7";
      }
      if (step % 20 != 0) continue;
      REQUIRE(ours.check(key).wait() == model.contains(key));
      for (const auto& [known, value] : model) REQUIRE(theirs.get(known).wait() == value);
    }
  });
}

TEST_CASE("a wait steps aside, and ends when its keys come") {
  with_each_form([](const Store& ours, const Store& theirs) {
    const Async<std::string> one = ours.get("a");
    const Async<Texts> both = ours.multi_get({"b", "a"});
    const Work third = ours.wait("c");
    ours.set("unrelated", "").wait();
    CHECK_FALSE(one.ready());
    theirs.set("a", "1");
    CHECK(one.wait() == "1");
    CHECK_FALSE(both.ready());
    ours.set("b", "2");
    CHECK(both.wait() == Texts{"2", "1"});
    theirs.compare_set("c", "absent", "3").wait();
    CHECK_FALSE(third.ready());
    theirs.add("c", 1);
    third.wait();
  });
}

TEST_CASE("a barrier holds until the last has come") {
  with_each_form([](const Store& ours, const Store& theirs) {
    const Work early = when_all(ours.barrier("b", 3), theirs.barrier("b", 3));
    while (ours.add("b", 0).wait() < 2) std::this_thread::yield();
    CHECK_FALSE(early.ready());
    when_all(early, ours.barrier("b", 3)).wait();
    CHECK(theirs.get("b").wait() == "3");
  });
}

TEST_CASE("no change is lost among threads") {
  with_each_form([](const Store& ours, const Store& theirs) {
    std::vector<std::int64_t> tickets(200);
    std::vector<std::string> winners(4);
    std::vector<std::jthread> threads;
    threads.reserve(winners.size());
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread, store = thread % 2 == 0 ? ours : theirs] {
        winners[thread] = store.compare_set("leader", "", std::to_string(thread)).wait();
        for (int at = thread; at < 200; at += 4) tickets[at] = store.add("next", 1).wait();
      });
    }
    threads.clear();
    std::ranges::sort(tickets);
    for (int at = 0; at < 200; ++at) REQUIRE(tickets[at] == at + 1);
    CHECK(winners == Texts(4, ours.get("leader").wait()));
  });
}

TEST_CASE("a refusal or a timeout names its cause, and leaves the store usable") {
  with_each_form([](const Store& ours, const Store& theirs) {
    const std::string largest(8 << 20, 'v');
    ours.set("text", largest).wait();
    CHECK_REFUSED(invalid_argument, "8388609 bytes", ours.set("text", largest + "v"));
    CHECK_REFUSED(exhausted, "8388609 bytes", ours.append("text", "v").wait());
    CHECK(theirs.get("text").wait().size() == largest.size());
    CHECK_REFUSED(invalid_argument, "limit is 8191", ours.get(std::string(8192, 'k')));
    ours.set("text", "seven");
    CHECK_REFUSED(invalid_argument, "whole number", ours.add("text", 1).wait());
    CHECK_REFUSED(invalid_argument, "whole number", ours.barrier("text", 1).wait());
    ours.add("n", std::numeric_limits<std::int64_t>::max());
    CHECK_REFUSED(invalid_argument, "64 bits", ours.add("n", 1).wait());
    CHECK_REFUSED(invalid_argument, "size=0", ours.barrier("b", 0));
    CHECK_REFUSED(invalid_argument, "positive", ours.with_timeout(0s));

    const Store hasty = ours.with_timeout(300ms);
    const Work lonely = hasty.barrier("b", 2);
    const Work hopeless = hasty.wait({"text", "never"});
    CHECK_REFUSED(timeout, "1 of 2 came", lonely.wait());
    CHECK_REFUSED(timeout, "never'", hopeless.wait());
    CHECK(ours.get("text").wait() == "seven");
  });
  CHECK_REFUSED(invalid_argument, "no store", Store().get("k"));
}

TEST_CASE("coroutines and callbacks run on the store's loop, which a wait leaves free") {
  asio::io_context loop;
  const Store store = Store::in_memory(loop.get_executor(), patient);
  const auto exchange = [](Store shared, std::string mine, std::string other) -> asio::awaitable<void> {
    co_await pause_for(mine == "a" ? 0ms : 5ms);
    co_await shared.set(mine, "from " + mine);
    const std::string heard = co_await shared.get(other);
    co_await shared.append("log", heard);
  };
  int finished = 0;
  const auto count = [&](const std::exception_ptr& error) {
    CHECK(loop.get_executor().running_in_this_thread());
    if (!error) ++finished;
  };
  asio::co_spawn(loop, exchange(store, "a", "b"), count);
  asio::co_spawn(loop, exchange(store, "b", "a"), count);
  when_all(store.get("a"), store.wait("log")).async_wait(count);
  loop.run();
  CHECK(finished == 3);
  CHECK(store.get("log").wait().size() == 12);
}

TEST_CASE("destroying the loop aborts what is pending") {
  std::optional<asio::io_context> loop(std::in_place);
  const Store store = Store::serve(loop->get_executor(), "127.0.0.1", 0).wait();
  const Work pending = store.barrier("b", 2);
  const auto witness = std::make_shared<int>();
  store.wait("k").async_wait([witness](const std::exception_ptr&) { FAIL("a destroyed loop ran a handler"); });
  loop.reset();
  CHECK(witness.use_count() == 1);
  CHECK_REFUSED(aborted, "loop was destroyed", pending.wait());
  CHECK_REFUSED(aborted, "loop was destroyed", store.set("k", "v"));
}

TEST_CASE("destroying the loop is the cause given for a call that it interrupts") {
  const auto backend = std::make_shared<StuckBackend>();
  std::optional<asio::io_context> loop(std::in_place);
  const Work pending = Store(loop->get_executor(), backend, patient).set("k", "v");
  backend->is_stuck.wait(false);
  loop.reset();
  CHECK_REFUSED(aborted, "loop was destroyed", pending.wait());
}

TEST_CASE("a client waits for its server, and hears at once when that goes") {
  asio::io_context loop;
  const auto executor = loop.get_executor();
  const ReservedPort reserved;
  const int port = reserved.number();
  CHECK_REFUSED(timeout, "refused", Store::connect(executor, "127.0.0.1", port, {.timeout = 200ms}).wait());
  const Async<Store> connecting = Store::connect(executor, "127.0.0.1", port, patient);
  Store server = Store::serve(executor, " [127.0.0.1]\r", port).wait();
  const Store client = connecting.wait();
  CHECK_REFUSED(invalid_argument, fmt::format("127.0.0.1:{}", port), Store::serve(executor, "127.0.0.1", port).wait());
  CHECK_REFUSED(invalid_argument, "port=0", Store::connect(executor, "127.0.0.1", 0));
  CHECK_REFUSED(invalid_argument, "not a URL", Store::connect(executor, "tcp://127.0.0.1", port));

  client.set("large", std::string(8 << 20, 'v'));
  CHECK_REFUSED(exhausted, "one reply", client.multi_get(Texts(9, "large")).wait());

  const Work farewell = client.wait("farewell");
  const Work hopeless = client.wait("never");
  client.set("waiting", "").wait();
  std::ignore = server.get("withdrawn");  // Or else it would keep the server for ten minutes.
  server.set("farewell", "");
  server = {};
  CHECK_REFUSED(peer_lost, "wait('never')", hopeless.wait());
  farewell.wait();
}

TEST_CASE("a store's file survives a torn write, and goes with its last key") {
  asio::io_context loop;
  const Scratch scratch;
  const std::string path = scratch.path() + "/keys";
  const auto open = [&] { return Store::in_file(loop.get_executor(), path); };
  open().set("kept", "1").wait();
  open().set("torn", "2").wait();
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  CHECK_FALSE(open().check("torn").wait());
  CHECK(open().add("kept", 1).wait() == 2);
  CHECK(open().delete_key("kept").wait());
  CHECK_FALSE(std::filesystem::exists(path));

  std::ofstream(path) << "Chapter 1";
  CHECK_REFUSED(invalid_argument, "something else", open().set("k", "v").wait());
  CHECK(std::filesystem::file_size(path) == 9);
  CHECK_REFUSED(invalid_argument, "path=''", Store::in_file(loop.get_executor(), ""));
}

TEST_CASE("an outside backend needs only four calls") {
  asio::io_context loop;
  const auto backend = std::make_shared<MapBackend>();
  const Store store = Store(loop.get_executor(), backend, patient).with_prefix("job");
  const Async<std::string> late = store.get("k");
  CHECK_REFUSED(unsupported, "a map cannot add", store.add("n", 1).wait());
  backend->set("job/k", "v", {});
  CHECK(late.wait() == "v");
  CHECK_REFUSED(invalid_argument, "null", Store(loop.get_executor(), nullptr));
}

}  // namespace
}  // namespace tutti::test
