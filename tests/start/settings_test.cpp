// What `init` refuses before it meets anybody, and what it must not.
#include <tutti/testing.hpp>
#include <tutti/time_estimator.hpp>
#include <tutti/tutti.hpp>

#include <asio/io_context.hpp>
#include <cstdlib>

#include "cli/process.hpp"
#include "support/outcome.hpp"

namespace tutti::test {
namespace {

/// Sets a variable that the tests' environment does not have, while it lives.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { ::setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

TEST_CASE("a world has at most 16,384 ranks, however its size is given") {
  asio::io_context loop;
  const auto start = [&](const InitOptions& options) { return init(loop.get_executor(), options); };
  CHECK_REFUSED(invalid_argument, "world_size=16385 must be at most 16384", start({.rank = 0, .world_size = 16'385}));
  CHECK_REFUSED(invalid_argument, "at most 16384", start({.init_method = "env://?rank=0&world_size=2147483647"}));
  CHECK_REFUSED(invalid_argument, "size=1000000 must be at most 16384",
                testing::run(1'000'000, [](Group /*world*/) -> asio::awaitable<void> { co_return; }));

  const Variable rank("RANK", "0");
  const Variable size("WORLD_SIZE", "1000000");
  CHECK_REFUSED(invalid_argument, "WORLD_SIZE=1000000 must be at most 16384", start({}));
  const Group fake = start({.backend = "fake"}).wait();
  CHECK(TimeEstimator().shadow(fake, {.size = fake.size(), .bandwidth_gib_per_s = 1}).size() == 1'000'000);
  CHECK_REFUSED(invalid_argument, "at most 134217728", start({.world_size = (1 << 27) + 1, .backend = "fake"}));
}

TEST_CASE("variables that only the real world understands, or overrides, do not stop a shadow") {
  asio::io_context loop;
  RendezvousRegistry schemes;
  schemes.add("mine", [](const RendezvousRequest& /*request*/) { return nullptr; });
  const Variable address("TUTTI_INIT", "mine://anywhere");
  CHECK(init(loop.get_executor(), {.backend = "fake"}).wait().size() == 1);

  const Variable transport("TUTTI_TRANSPORT", "pigeon");
  const Group world = init(loop.get_executor(), {.transport = "auto", .schemes = &schemes}).wait();
  CHECK(TimeEstimator().shadow(world, {.size = 1, .bandwidth_gib_per_s = 1}).backend() == "fake");
}

TEST_CASE("the log says when variables make a world of one under a launcher that started more") {
  const auto log_of = [](const InitOptions& options) {
    asio::io_context loop;
    const Group world = init(loop.get_executor(), options).wait();
    std::vector<LogRecord> log;
    for (int hook = 0; hook < 2; ++hook) world.on_log([&](const LogRecord& record) { log.push_back(record); });
    loop.run();
    return log;
  };
  const Variable rank("RANK", "0");
  const Variable size("WORLD_SIZE", "1");
  CHECK(log_of({}).empty());
  const Variable started("OMPI_COMM_WORLD_SIZE", "2");
  CHECK(log_of({.world_size = 1}).empty());
  const std::vector<LogRecord> log = log_of({});
  REQUIRE(log.size() == 1);
  CHECK(log[0].level == LogLevel::warning);
  CHECK_SAYS(log[0].message, "WORLD_SIZE=1", "world of one", "Open MPI");
}

TEST_CASE("the settings of heartbeats and encryption are taken as people type them, or refused by name") {
  asio::io_context loop;
  const auto start = [&](const InitOptions& options = {}) { return init(loop.get_executor(), options).wait(); };
  for (const char* name : {"TUTTI_SILENCE_TIMEOUT", "TUTTI_HEARTBEAT_INTERVAL"}) {
    for (const char* good : {"30", " 0.5\r", ".25", "1e3", "inf", ""}) {
      const Variable variable(name, good);
      CHECK(start().size() == 1);
    }
    for (const char* bad : {"30s", "0,5", "soon", "nan", "0", "-1"}) {
      const Variable variable(name, bad);
      CHECK_REFUSED(invalid_argument, name, start());
    }
  }
  CHECK_REFUSED(invalid_argument, "silence_timeout must be at least",
                start({.silence_timeout = std::chrono::seconds(0)}));
  CHECK_REFUSED(invalid_argument, "encryption='ssl' must be none or tls", start({.secret = "s", .encryption = "ssl"}));
  const Variable encryption("TUTTI_ENCRYPTION", " TLS ");
  CHECK_REFUSED(invalid_argument, "TUTTI_ENCRYPTION='TLS' needs a secret", start());
  CHECK(start({.secret = "sesame"}).size() == 1);
  CHECK(start({.encryption = "none"}).size() == 1);
}

TEST_CASE("a folder in which no trace could be written is refused") {
  asio::io_context loop;
  const Folder folder;
  const auto start = [&](const std::string& path) { return init(loop.get_executor(), {.trace_dir = path}).wait(); };
  folder.write("file", "");
  std::filesystem::create_symlink("nowhere/at/all", folder.path() / "link");
  for (const std::string& path :
       {std::string("/proc"), std::string("/proc/new/folder"), (folder.path() / "file").string(),
        (folder.path() / "file/below").string(), (folder.path() / "link").string()}) {
    CHECK_REFUSED(invalid_argument, "trace_dir='" + path, start(path));
  }
  {
    const Variable variable("TUTTI_TRACE_DIR", "/dev/null/traces");
    CHECK_REFUSED(invalid_argument, "cannot write traces in TUTTI_TRACE_DIR='/dev/null/traces'", start(""));
  }

  const Folder empty;
  const Group world = start(empty.path() / "not/yet/");
  CHECK(std::filesystem::is_empty(empty.path()));
  CHECK(std::filesystem::exists(world.dump_trace()));
}

}  // namespace
}  // namespace tutti::test
