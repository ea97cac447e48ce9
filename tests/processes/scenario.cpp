#include "processes/scenario.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <asio/steady_timer.hpp>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>

#include "support/entries.hpp"

namespace tutti::scenario {
namespace {

constexpr std::int64_t pattern_period = 65'521;

std::vector<std::uint8_t> pattern(int factor) {
  std::minstd_rand random(1);
  std::vector<std::uint8_t> bytes(pattern_period);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random() * factor);
  return bytes;
}

}  // namespace

Task pause_for(std::chrono::milliseconds time) {
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(asio::use_awaitable);
}

Task until(const std::function<bool()>& holds, std::string_view what) {
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (!holds()) {
    expect(std::chrono::steady_clock::now() < deadline, what);
    co_await pause_for(1ms);
  }
}

Task meet(Group group, std::string name, int first_rank) {
  std::ofstream(name, std::ios::app) << '.';
  const auto have_come = [&] { return std::cmp_equal(std::filesystem::file_size(name), group.size() - first_rank); };
  const std::string what = fmt::format("every rank to come to '{}'", name);
  co_await until(have_come, what);
}

asio::awaitable<Error> error_from(Work work) {
  try {
    co_await work;
  } catch (const Error& error) {
    co_return error;
  }
  throw std::logic_error("expected the call to fail");
}

asio::awaitable<Error> expect_failure(Work work, errc code, Ranks ranks) {
  const Error error = co_await error_from(std::move(work));
  expect(error.code() == code && std::ranges::equal(error.ranks(), ranks),
         fmt::format("{} naming [{}], but got {} naming {}", make_error_code(code).message(), fmt::join(ranks, ", "),
                     error.what(), error.ranks()));
  co_return error;
}

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  expect(text != nullptr, fmt::format("{} to be set", variable));
  return std::stoi(text);
}

char state_of(const std::filesystem::path& task) {
  std::string status;
  std::getline(std::ifstream(task / "stat"), status);
  return status.empty() ? '?' : status.at(status.rfind(')') + 2);
}

ResourceUse ResourceUse::now() {
  return {.descriptors = test::entries_in("/proc/self/fd"), .threads = test::entries_in("/proc/self/task")};
}

void fill_pattern(const Tensor& bytes, int factor) {
  const std::vector<std::uint8_t> tile = pattern(factor);
  for (std::int64_t start = 0; start < bytes.numel(); start += pattern_period) {
    std::memcpy(&bytes.at<std::uint8_t>(start), tile.data(), std::min(pattern_period, bytes.numel() - start));
  }
}

bool has_pattern(const Tensor& bytes, int factor) {
  const std::vector<std::uint8_t> tile = pattern(factor);
  for (std::int64_t start = 0; start < bytes.numel(); start += pattern_period) {
    const std::int64_t length = std::min(pattern_period, bytes.numel() - start);
    if (std::memcmp(&bytes.at<std::uint8_t>(start), tile.data(), length) != 0) return false;
  }
  return true;
}

}  // namespace tutti::scenario

int main(int argc, char** argv) try {
  namespace scenario = tutti::scenario;
  scenario::Scenarios all;
  for (const auto part : {scenario::tours, scenario::across_hosts, scenario::checkpoints, scenario::faults,
                          scenario::forks, scenario::limits, scenario::network_faults, scenario::pitfalls,
                          scenario::plugins, scenario::resources, scenario::shrinking, scenario::waiting}) {
    all.merge(part());
  }
  const std::map<std::string, void (*)()> starters{{"close_standard_streams", scenario::close_standard_streams},
                                                   {"exit_with_no_loop", scenario::exit_with_no_loop},
                                                   {"killed_starting", scenario::killed_starting},
                                                   {"soak", scenario::soak}};
  const std::string chosen = argc >= 2 ? argv[1] : "";
  if (all.contains(chosen)) {
    const std::int64_t trace_calls = argc > 2 ? std::stoi(argv[2]) : tutti::InitOptions().trace_calls;
    return tutti::run(all[chosen], {.timeout = std::chrono::minutes(3), .trace_calls = trace_calls});
  }
  if (starters.contains(chosen)) {
    starters.at(chosen)();
    return 0;
  }
  fmt::print(stderr, "Usage: scenario NAME [TRACE_CALLS], where NAME is one of\n");
  for (const auto& [name, program] : all) fmt::print(stderr, "  {}\n", name);
  for (const auto& [name, program] : starters) fmt::print(stderr, "  {}\n", name);
  return 2;
} catch (const std::exception& error) {
  fmt::print(stderr, "scenario: {}\n", error.what());
  return 1;
}
