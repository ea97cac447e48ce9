// Ranks that reach a limit of the system's.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>
#include <fstream>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

void set_limit(int resource, rlim_t soft) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = std::min(soft, limit.rlim_max);
  expect(::setrlimit(resource, &limit) == 0, "to set a limit");
}

/// Awaits `work`, which may fail only with `exhausted`. Returns whether it failed.
asio::awaitable<bool> succeeds_or_is_exhausted(Work work, int short_rank) {
  try {
    co_await work;
  } catch (const Error& error) {
    const bool is_fair = error.ranks().empty() || error.ranks() == std::vector{short_rank};
    expect(error.code() == errc::exhausted && is_fair, fmt::format("`exhausted`, but got {}", error.what()));
    co_return true;
  }
  co_return false;
}

Task run_out_of_memory(Group world) {
  const Tensor bytes = Tensor::empty({32 << 20}, DType::u8);
  fill_pattern(bytes, world.rank() + 1);
  co_await world.barrier();
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  if (world.rank() == 1) set_limit(RLIMIT_AS, pages * ::getpagesize() + number_in("SPARE_KIB") * 1024);
  const bool has_failed = co_await succeeds_or_is_exhausted(world.all_reduce(bytes), 1);
  set_limit(RLIMIT_AS, RLIM_INFINITY);
  expect(has_failed || has_pattern(bytes, total_factor(world)), "the sum");
  co_await meet(world, "ended");
  report("done");
}

/// No two ranks have a data connection yet. The highest rank only dials, and the lowest only accepts.
Task run_out_of_descriptors(Group world) {
  const int short_rank = number_in("VICTIM");
  const Group group = co_await world.new_subgroups(world.size());
  std::vector<int> files;
  if (world.rank() == short_rank) {
    set_limit(RLIMIT_NOFILE, 256);
    for (int file = 0; (file = ::open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) files.push_back(file);
    std::filesystem::create_directory("full");
  }
  const auto is_full = [] { return std::filesystem::exists("full"); };
  co_await until(is_full, "a rank to run out of descriptors");
  std::array value{world.rank() + 1};
  co_await succeeds_or_is_exhausted(group.all_reduce(value, {.timeout = 30s}), short_rank);
  for (const int file : files) ::close(file);
  co_await meet(world, "freed");
  value[0] = world.rank() + 1;
  co_await world.all_reduce(value);
  expect(value[0] == total_factor(world), "another group to go on");
  report("done");
}

/// Tensors of many sizes come and go, ten times as much in all as a file may hold. Then more than that is alive at
/// once.
Task limit_the_file_size(Group world) {
  set_limit(RLIMIT_FSIZE, 32 << 20);
  const bool is_mapped = world.backend() == "native" && world.route(0).transport == world.route(1).transport;
  std::vector<Tensor> alive;
  for (int round = 0; round < 80; ++round) {
    if (round < 64 && alive.size() == 2) alive.erase(alive.begin() + round % 2);
    const Tensor bytes = alive.emplace_back(world.zeros({(3 + round % 3) << 20}, DType::u8));
    expect(has_pattern(bytes, 0), "zeros");
    fill_pattern(bytes, world.rank() + 1);
    const std::uint64_t sent_before = world.counters().bytes_sent;
    co_await world.all_reduce(bytes);
    expect(has_pattern(bytes, total_factor(world)), "the sum");
    expect(!is_mapped || round >= 64 || world.counters().bytes_sent - sent_before < 1024, "the tensor to be shared");
  }
  set_limit(RLIMIT_FSIZE, 100);
  try {
    world.dump_trace(".");
    expect(false, "a trace to be too long for its file");
  } catch (const Error& error) {
    expect(error.code() == errc::exhausted, error.what());
  }
  set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
  report("done");
}

Task write_to_closed_streams(Group world) {
  const Tensor bytes = world.zeros({1 << 20}, DType::u8);
  const std::string junk(1 << 16, '!');
  for (int round = 0; round < 3; ++round) {
    fill_pattern(bytes, world.rank() + 1);
    for (const int stream : {STDIN_FILENO, STDERR_FILENO}) {
      expect(::write(stream, junk.data(), junk.size()) < 0, "a closed stream to take nothing");
    }
    co_await world.all_reduce(bytes);
    expect(has_pattern(bytes, total_factor(world)), "the sum");
  }
  report("done");
}

/// The container leaves 64 MiB.
Task exceed_the_container(Group world) {
  const Tensor fits = world.zeros({16 << 20}, DType::u8);
  try {
    std::ignore = world.zeros({96 << 20}, DType::u8);
    expect(false, "the container's limit to be heeded");
  } catch (const Error& error) {
    expect(error.code() == errc::exhausted && error.message().find("container") != std::string::npos, error.what());
  }
  report("done");
  co_return;
}

}  // namespace

/// Closes the standard streams once the loop has its own descriptors, so that Tutti's are the first to be offered their
/// numbers.
void close_standard_streams() {
  asio::io_context loop;
  const asio::steady_timer opens_the_reactor(loop);
  ::close(STDIN_FILENO);
  ::close(STDERR_FILENO);
  const Group world = init(loop.get_executor()).wait();
  asio::co_spawn(loop, write_to_closed_streams(world), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  });
  loop.run();
  world.close().wait();
}

Scenarios limits() {
  return {{"run_out_of_memory", run_out_of_memory},
          {"run_out_of_descriptors", run_out_of_descriptors},
          {"limit_the_file_size", limit_the_file_size},
          {"exceed_the_container", exceed_the_container}};
}

}  // namespace tutti::scenario
