// Start-up through each kind of store: again and again, among outsiders, and with ranks that do not belong.
#include <tutti/tutti.hpp>

#include <asio/io_context.hpp>
#include <list>
#include <thread>

#include "base/bytes.hpp"
#include "bootstrap/message.hpp"
#include "bootstrap/root_record.hpp"
#include "cli/process.hpp"
#include "store/map_backend.hpp"
#include "support/outcome.hpp"
#include "support/ranks.hpp"
#include "support/sockets.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using net::Address;

constexpr const char* root_key = "tutti/host";

/// Joins a world, and checks a sum that no other `cycle` gives. Returns how that ended.
std::string take_part(const InitOptions& options, int cycle = 0) {
  return outcome_of([&] {
    asio::io_context loop;
    const Group world = init(loop.get_executor(), options).wait();
    std::vector<int> values{cycle, world.rank()};
    world.all_reduce(values).wait();
    CHECK(values == std::vector{cycle * world.size(), world.size() * (world.size() - 1) / 2});
    world.close().wait();
  });
}

InitOptions as_rank(int rank, int size, InitOptions options, Timeout timeout = 1min) {
  options.rank = rank;
  options.world_size = size;
  options.timeout = timeout;
  return options;
}

/// A rank on a thread of its own.
class Rank {
 public:
  explicit Rank(const InitOptions& options) : thread_([this, options] { outcome_ = take_part(options); }) {}

  std::string outcome() {
    thread_.join();
    return outcome_;
  }

 private:
  std::string outcome_;
  std::jthread thread_;
};

void run_cycles(int cycles, const InitOptions& options) {
  std::array<std::jthread, 3> ranks;
  for (int rank = 0; rank < 3; ++rank) {
    ranks[rank] = std::jthread([=] {
      for (int cycle = 0; cycle < cycles; ++cycle) {
        if (cycle % 3 == rank) std::this_thread::sleep_for(3ms);
        const std::string outcome = take_part(as_rank(rank, 3, options), cycle);
        CHECK_MESSAGE(outcome == "success", outcome);
        if (outcome != "success") return;
      }
    });
  }
}

/// The local addresses of this process's IP sockets.
std::vector<Address> own_sockets() {
  std::vector<Address> addresses;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const Descriptor copy(::dup(std::stoi(entry.path().filename())));
    if (const Address address = Address::local_of(copy); address && address.port() != 0) addresses.push_back(address);
  }
  return addresses;
}

TEST_CASE("fifty worlds in a row meet in one store, with a slow rank") {
  asio::io_context loop;
  const Scratch scratch;
  const ReservedPort port;
  run_cycles(50, {.init_method = "file://" + scratch.path()});
  run_cycles(50, {.init_method = port.url(), .transport = "tcp"});

  const Store store = Store::serve(loop.get_executor(), "127.0.0.1", 0).wait().with_prefix("job");
  run_cycles(50, {.secret = "sesame", .store = &store});
  CHECK_FALSE(store.check(root_key).wait());

  RendezvousRegistry schemes;
  schemes.add("map", [backend = std::make_shared<MapBackend>()](const RendezvousRequest& request) {
    CHECK(request.url == "MAP://anything?at all");
    return backend;
  });
  run_cycles(3, {.init_method = "MAP://anything?at all", .schemes = &schemes});
}

TEST_CASE("whatever a scheme throws fails init, and only a want of memory is exhausted") {
  const auto outcome_with = [](const auto& exception) {
    RendezvousRegistry schemes;
    schemes.add("broken", [&](const RendezvousRequest& /*request*/) -> std::shared_ptr<StoreBackend> {
      std::rethrow_exception(std::make_exception_ptr(exception));
    });
    return take_part(as_rank(0, 2, {.init_method = "broken://", .schemes = &schemes}));
  };
  CHECK_SAYS(outcome_with(Error(errc::unsupported, "no such table")), "unsupported", "no such table");
  CHECK_SAYS(outcome_with(std::runtime_error("wrong password")), "aborted", "wrong password");
  CHECK_SAYS(outcome_with(std::bad_alloc()), "exhausted");
  CHECK_SAYS(outcome_with(std::length_error("too long")), "exhausted", "too long");
  CHECK_SAYS(outcome_with(7), "aborted", "not a std::exception");
}

TEST_CASE("what a crashed attempt left in the store is never used") {
  asio::io_context loop;
  // It stands in for torchrun's agent, whose store outlives the ranks.
  const Store agent = Store::serve(loop.get_executor(), "127.0.0.1", 0, {.timeout = 1min}).wait();
  const auto attempt = [&](int rank) {
    return fmt::format(
        "env TORCHELASTIC_USE_AGENT_STORE=True MASTER_ADDR=127.0.0.1 MASTER_PORT={} RANK={} "
        "WORLD_SIZE=3 $QUICKSTART",
        agent.port(), rank);
  };
  {
    const Process killed(attempt(0));
    agent.wait(root_key).wait();
  }
  REQUIRE(agent.check(root_key).wait());
  CHECK_SAYS(take_part(as_rank(1, 3, {.interface = "lo", .store = &agent}, 200ms)), "timeout {0}");
  run_cycles(50, {.store = &agent});
}

TEST_CASE("a port that is taken is an error at once, with the address") {
  asio::io_context loop;
  const Store squatter = Store::serve(loop.get_executor(), "127.0.0.1", 0).wait();
  const std::string address = fmt::format("127.0.0.1:{}", squatter.port());
  CHECK_SAYS(take_part(as_rank(0, 2, {.init_method = "tcp://" + address})), "invalid_argument", address, "in use");
}

TEST_CASE("outsiders that close, stay silent or send junk do not stop a start-up") {
  asio::io_context loop;
  const ReservedPort port;
  const std::string url = port.url();
  const InitOptions options{.init_method = url, .interface = "lo", .secret = "sesame"};
  Rank root(as_rank(0, 2, options));

  // Rank 0 opens its own port only when asked to, in the way of a rank on another host.
  const Store store = Store::connect(loop.get_executor(), "127.0.0.1", port.number(), {.timeout = 1min}).wait();
  const std::string first_record = store.get(root_key).wait();
  store.set("tutti/port-wanted", first_record);
  REQUIRE(eventually([&] { return store.get(root_key).wait() != first_record; }));
  const auto acceptor = ByteReader(store.get(root_key).wait().substr(16)).value<Address>();
  REQUIRE(acceptor.host() == "127.0.0.1");

  std::list<Caller> silent;
  for (const int target : {port.number(), static_cast<int>(acceptor.port())}) {
    silent.emplace_back(target);
    silent.emplace_back(target).say(std::string(1, '\0'));
    std::ignore = Caller(target);
    const Caller babbler(target);
    babbler.say("GET / HTTP/1.1\r\n" + std::string(100, '\xff'));
    CHECK(babbler.is_dropped());
  }
  CHECK_SAYS(take_part(as_rank(1, 2, options)), "success");
  CHECK_SAYS(root.outcome(), "success");
  for (const Caller& outsider : silent) CHECK(outsider.is_dropped());
}

TEST_CASE("connections that know the secret, and then do not finish registering, hold up nobody") {
  const ReservedPort port;
  const std::string url = port.url();
  const InitOptions options{.init_method = url};
  Rank root(as_rank(0, 2, options));
  const Deadline limit{.deadline = Clock::now() + 1min, .cancel_fd = -1};
  const bootstrap::Job job = bootstrap::find_job(as_rank(1, 2, options), /*is_fake=*/false);
  // So many that a few seconds for each would outlast the timeout.
  std::vector<net::Stream> silent;
  for (std::size_t said = 0; said < 30; ++said) {
    silent.push_back(connect_to_root(job, limit).stream);
    const std::string start = ByteWriter().text(std::string(100, 'x')).bytes().substr(0, said);
    REQUIRE(::send(silent.back().fd(), start.data(), start.size(), MSG_NOSIGNAL) == std::ssize(start));
  }
  CHECK_SAYS(take_part(as_rank(1, 2, options)), "success");
  CHECK_SAYS(root.outcome(), "success");
  for (net::Stream& socket : silent) CHECK_FALSE(bootstrap::receive_message(socket, limit));
}

TEST_CASE("the largest world names all who never came") {
  const ReservedPort port;
  const std::string url = port.url();
  constexpr int size = bootstrap::max_world_size;
  Rank non_root(as_rank(size - 1, size, {.init_method = url}));
  const std::string outcome = take_part(as_rank(0, size, {.init_method = url}, 2s));
  CHECK_SAYS(outcome, "timeout {1, 2, ", "16382}", "and 16350 more never came");
  CHECK(non_root.outcome() == outcome);
}

TEST_CASE("ranks that do not belong together are told why") {
  const ReservedPort port;
  const std::string url = port.url();
  const InitOptions options{.init_method = url, .secret = "sesame"};
  SUBCASE("some never come") {
    CHECK_SAYS(take_part(as_rank(1, 2, options, 200ms)), "timeout {0}", url.substr(6), "refused");
    Rank non_root(as_rank(2, 4, options));
    CHECK_SAYS(take_part(as_rank(0, 4, options, 2s)), "timeout {1, 3}", url.substr(6));
    CHECK_SAYS(non_root.outcome(), "timeout {1, 3}");
  }
  SUBCASE("a rank twice") {
    for (Rank& rank :
         std::array{Rank(as_rank(0, 3, options)), Rank(as_rank(1, 3, options)), Rank(as_rank(1, 3, options))}) {
      CHECK_SAYS(rank.outcome(), "mismatch {1}", "two processes have RANK=1");
    }
  }
  SUBCASE("another world size") {
    for (Rank& rank : std::array{Rank(as_rank(0, 2, options)), Rank(as_rank(2, 3, options))}) {
      CHECK_SAYS(rank.outcome(), "mismatch {0, 2}", "WORLD_SIZE=2", "WORLD_SIZE=3");
    }
  }
  SUBCASE("another wire version") {
    Rank root(as_rank(0, 2, options));
    const Deadline limit{.deadline = Clock::now() + 1min, .cancel_fd = -1};
    const bootstrap::Job job = bootstrap::find_job(as_rank(1, 2, options), /*is_fake=*/false);
    net::Stream socket = connect_to_root(job, limit).stream;
    bootstrap::send_message(socket, ByteWriter().value(999).bytes(), {}, limit);
    CHECK(contains(bootstrap::receive_message(socket, limit).value().text, "wire version 999"));
    CHECK_SAYS(root.outcome(), "mismatch {0, 1}", "rank 1 has wire version 999, but rank 0 has wire version");
  }
  SUBCASE("another secret, which cannot end the job") {
    Rank root(as_rank(0, 2, options));
    CHECK_SAYS(take_part(as_rank(1, 2, {.init_method = url, .secret = "barley"})), "mismatch {0, 1}", "TUTTI_SECRET");
    CHECK_SAYS(take_part(as_rank(1, 2, {.init_method = url})), "mismatch {0, 1}", "TUTTI_SECRET");
    CHECK_SAYS(take_part(as_rank(1, 2, options)), "success");
    CHECK_SAYS(root.outcome(), "success");
  }
}

TEST_CASE("a local job opens no port beyond loopback") {
  const Scratch scratch;
  const ReservedPort port;
  const auto sockets_with = [](const InitOptions& options) {
    asio::io_context loop;
    const Async<Group> root = init(loop.get_executor(), as_rank(0, 2, options));
    for (int look = 0; look < 20; ++look, std::this_thread::sleep_for(1ms)) {
      for (const Address& address : own_sockets()) REQUIRE_MESSAGE(address.is_loopback(), address.text());
    }
    const Async<Group> non_root = init(loop.get_executor(), as_rank(1, 2, options));
    when_all(root, non_root).wait();
    when_all(root.wait().all_reduce(Tensor::zeros({4}, DType::f32)),
             non_root.wait().all_reduce(Tensor::zeros({4}, DType::f32)))
        .wait();
    const std::vector<Address> sockets = own_sockets();
    for (const Address& address : sockets) CHECK_MESSAGE(address.is_loopback(), address.text());
    return sockets.size() - 1;  // Less the reserved port.
  };
  for (const std::string& url : {"file://" + scratch.path(), fmt::format("tcp://localhost:{}", port.number())}) {
    CHECK(sockets_with({.init_method = url, .backend = "native"}) == 0);
    for (const std::string& backend : real_backends()) {
      CHECK(sockets_with({.init_method = url, .backend = backend, .transport = "tcp"}) > 0);
    }
  }
}

}  // namespace
}  // namespace tutti::test
