#include "processes/scenario.hpp"

#include <asio/steady_timer.hpp>
#include <cstdio>
#include <cstring>
#include <random>

namespace tutti::scenario {
namespace {

constexpr std::int64_t period = 65'521;

std::vector<std::uint8_t> pattern(int factor) {
  std::minstd_rand random(1);
  std::vector<std::uint8_t> bytes(period);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random() * factor);
  return bytes;
}

}  // namespace

void expect(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(fmt::format("expected {}", what));
}

void report(std::string_view line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

Task pause_for(std::chrono::milliseconds time) {
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(asio::use_awaitable);
}

void fill_pattern(const Tensor& bytes, int factor) {
  const std::vector<std::uint8_t> tile = pattern(factor);
  for (std::int64_t start = 0; start < bytes.numel(); start += period) {
    std::memcpy(&bytes.at<std::uint8_t>(start), tile.data(), std::min(period, bytes.numel() - start));
  }
}

bool has_pattern(const Tensor& bytes, int factor) {
  const std::vector<std::uint8_t> tile = pattern(factor);
  for (std::int64_t start = 0; start < bytes.numel(); start += period) {
    const std::int64_t length = std::min(period, bytes.numel() - start);
    if (std::memcmp(&bytes.at<std::uint8_t>(start), tile.data(), length) != 0) return false;
  }
  return true;
}

}  // namespace tutti::scenario

int main(int argc, char** argv) {
  namespace scenario = tutti::scenario;
  scenario::Scenarios all = scenario::tours();
  all.merge(scenario::faults());
  all.merge(scenario::resources());
  all.merge(scenario::across_hosts());
  if (argc == 2 && all.contains(argv[1])) return tutti::run(all[argv[1]], {.timeout = std::chrono::minutes(3)});
  fmt::print(stderr, "Usage: scenario NAME, which is one of\n");
  for (const auto& [name, program] : all) fmt::print(stderr, "  {}\n", name);
  return 2;
}
