// Our store and PyTorch's, each as the other's server. pytorch_peer.py has the other half of each exchange.
#include <tutti/store.hpp>

#include <asio/io_context.hpp>

#include "cli/process.hpp"
#include "store/every_call.hpp"

TEST_SUITE_BEGIN("slow");

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

void converse(const Store& store) {
  CHECK(store.get("from python").wait() == "\0\xff"s);
  CHECK(store.with_prefix("job").multi_get({"b", "a"}).wait() == std::vector{"2"s, "1"s});
  CHECK(store.add("count", 2).wait() == 42);
  CHECK(store.compare_set("missing", "old", "new").wait().empty());
  CHECK(store.compare_set("leader", "", "c++").wait() == "python");
  CHECK(store.compare_set("leader", "python", "c++").wait() == "c++");
  CHECK_REFUSED(invalid_argument, "whole number", store.add("leader", 1).wait());
  CHECK_REFUSED(timeout, "'never'", store.with_timeout(500ms).get("never").wait());
  CHECK(store.delete_key("from python").wait());
  store.append("log", " and c++");
  store.set(std::string(8191, 'k'), std::string(8 << 20, 'v'));
  store.set("from c++", "\xfe\0"s);
  store.wait("checked").wait();
  store.barrier("end", 2).wait();
}

void check_success(Process& peer) {
  const Outcome outcome = peer.finish();
  CHECK_MESSAGE(outcome.status == 0, outcome.err);
}

TEST_CASE("PyTorch's client uses our server") {
  asio::io_context loop;
  const Store store = Store::serve(loop.get_executor(), "127.0.0.1", 0, {.timeout = 2min}).wait();
  Process peer(fmt::format("$PYTORCH/bin/python $PYTORCH_PEER client {}", store.port()));
  CHECK_NOTHROW(converse(store));
  check_success(peer);
}

TEST_CASE("our client uses PyTorch's server, which waits for it") {
  asio::io_context loop;
  Process peer("$PYTORCH/bin/python $PYTORCH_PEER server");
  const int port = std::stoi(peer.await_line("out"));
  const Store store =
      Store::connect(loop.get_executor(), "127.0.0.1", port, {.timeout = 2min, .is_worker = true}).wait();
  CHECK_NOTHROW(converse(store));
  store.set("goodbye", "");
  check_success(peer);
}

TEST_CASE("any version: a PyTorch job meets in our server") {
  asio::io_context loop;
  const Store store = Store::serve(loop.get_executor(), "127.0.0.1", 0).wait();
  Process first(fmt::format("$PYTORCH/bin/python $PYTORCH_PEER rank {} 0", store.port()));
  Process second(fmt::format("$PYTORCH/bin/python $PYTORCH_PEER rank {} 1", store.port()));
  check_success(first);
  check_success(second);
}

TEST_CASE("any version: our client makes every call on PyTorch's server") {
  for (const std::string_view use_libuv : {"0", "1"}) {
    asio::io_context loop;
    Process peer(fmt::format("$PYTORCH/bin/python $PYTORCH_PEER idle-server {}", use_libuv));
    const int port = std::stoi(peer.await_line("out"));
    const auto connect = [&] {
      return Store::connect(loop.get_executor(), "127.0.0.1", port, {.timeout = 2min}).wait();
    };
    check_every_call(connect(), connect());
    // Its owner may leave before it has confirmed this.
    std::ignore = outcome_of([&] { connect().set("goodbye", "").wait(); });
    check_success(peer);
  }
}

TEST_CASE("any version: PyTorch's client makes the calls that they all have on our server") {
  asio::io_context loop;
  const Store store = Store::serve(loop.get_executor(), "127.0.0.1", 0).wait();
  Process peer(fmt::format("$PYTORCH/bin/python $PYTORCH_PEER plain-client {}", store.port()));
  check_success(peer);
  CHECK(store.with_timeout(10s).multi_get({"log", "count"}).wait() == std::vector{"one, two"s, "5"s});
}

}  // namespace
}  // namespace tutti::test

TEST_SUITE_END();
