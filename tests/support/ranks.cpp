#include "support/ranks.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <thread>

namespace tutti::test {
namespace {

asio::awaitable<void> run_rank(const std::function<asio::awaitable<void>(Group)>* program, Async<Group> joining) {
  const Group world = co_await joining;
  try {
    co_await (*program)(world);
  } catch (const std::exception& error) {
    world.abort(error.what());
    throw;
  }
  co_await world.close();
}

/// Moves this thread, and those that it starts, to the namespaces of `host`.
void enter_host(int host) {
  const std::string path = fmt::format("{}/host{}", std::getenv("TEST_HOSTS"), host);
  const int fd = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0 || ::setns(fd, CLONE_NEWNET) != 0) throw std::system_error(errno, std::generic_category(), path);
  ::close(fd);
}

/// Every process comes here for every world, in the same order, and takes part if it has a rank there.
void as_process(int size, const std::function<void(const InitOptions&)>& rank, InitOptions options) {
  static int worlds = 0;
  const std::string path = fmt::format("{}/{}", std::getenv("TEST_PROCESSES"), ++worlds);
  const std::string address = "file://" + path;
  if (size > process_count()) throw std::runtime_error(fmt::format("a world of {} needs more processes", size));
  if (options.backend == "mpi") BackendRegistry().load("mpi");  // The first time needs every process.
  const int own = std::stoi(std::getenv("RANK"));
  options.init_method = address;
  options.rank = own;
  options.device = own % std::max(cuda::support().devices, 1);
  // One that has no rank waits for the world's end, or its time to join the next would run out.
  const std::string end_marker = path + ".ended";
  const std::shared_ptr<void> mark_end(nullptr, [&](void*) { std::ofstream{end_marker}; });
  if (own < size) return rank(options);
  while (!std::filesystem::exists(end_marker)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

std::optional<int> process_count() {
  if (std::getenv("TEST_PROCESSES") == nullptr) return std::nullopt;
  return std::stoi(std::getenv("WORLD_SIZE"));
}

bool has_hosts() { return std::getenv("TEST_HOSTS") != nullptr; }

Scratch::Scratch() : path_(std::filesystem::temp_directory_path() / "tutti-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw std::system_error(errno, std::generic_category(), path_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

SharedCount::SharedCount() {
  static int made = 0;
  path_ = fmt::format("{}/count{}", process_count() ? std::getenv("TEST_PROCESSES") : scratch_.path(), ++made);
  std::ofstream(path_, std::ios::app).close();
}

void SharedCount::add() const { std::ofstream(path_, std::ios::app) << '.'; }

int SharedCount::value() const { return static_cast<int>(std::filesystem::file_size(path_)); }

void SharedCount::wait_for(int wanted) const {
  for (int tries = 0; value() < wanted; ++tries) {
    if (tries == 60'000) throw std::runtime_error(fmt::format("a count never reached {}", wanted));
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::vector<std::string> real_backends() {
  std::vector<std::string> names;
  const BackendRegistry registry;
  for (const BackendInfo& backend : registry.all()) {
    if (backend.name != "fake" && backend.name != "nccl") names.push_back(backend.name);
  }
  return names;
}

void on_threads(int size, const std::function<void(const InitOptions&)>& rank, InitOptions options) {
  options.world_size = size;
  if (options.backend.empty()) options.backend = "native";
  if (!options.timeout.limit()) options.timeout = std::chrono::minutes(1);
  if (process_count()) return as_process(size, rank, options);
  const Scratch scratch;
  const std::string address = "file://" + scratch.path();
  options.init_method = address;
  std::mutex mutex;
  std::string first_error;
  {
    std::vector<std::jthread> threads;
    for (int index = 0; index < size; ++index) {
      options.rank = index;
      threads.emplace_back([&, index, own = options] {
        try {
          if (has_hosts()) enter_host(host_of(index));
          rank(own);
        } catch (const std::exception& error) {
          const std::lock_guard lock(mutex);
          if (first_error.empty()) {
            first_error = fmt::format("rank {} of {} on {}: {}", index, size, own.backend, error.what());
          }
        }
      });
    }
  }
  if (!first_error.empty()) throw std::runtime_error(first_error);
}

void on_ranks(int size, const std::function<asio::awaitable<void>(Group)>& program, const InitOptions& options) {
  const auto rank = [&](const InitOptions& own) {
    asio::io_context loop;
    asio::co_spawn(loop, run_rank(&program, init(loop.get_executor(), own)), [](const std::exception_ptr& error) {
      if (error) std::rethrow_exception(error);
    });
    loop.run();
  };
  on_threads(size, rank, options);
}

asio::awaitable<std::optional<Error>> failure_of(Work work) {
  try {
    co_await work;
  } catch (const Error& error) {
    co_return error;
  }
  co_return std::nullopt;
}

asio::awaitable<void> pause_for(std::chrono::microseconds time) {
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(asio::use_awaitable);
}

}  // namespace tutti::test
