// When a poller goes on polling, on a clock that the test sets.
#include "scheduler/spinning.hpp"

#include <doctest/doctest.h>

namespace tutti::runtime {
namespace {

using namespace std::chrono_literals;

/// For each of a series of waits, 'p' if it begins by polling and 's' if it is slept through.
std::string choices_for(SpinExtension extension, std::initializer_list<Duration> waits) {
  std::string choices;
  Instant now;
  for (const Duration wait : waits) {
    choices += extension.should_poll(now) ? 'p' : 's';
    now += wait;
    extension.end_wait(now);
  }
  return choices;
}

constexpr Duration brief = 100us;
constexpr Duration lengthy = 1ms;

TEST_CASE("three short waits start the polling, and two long ones end it") {
  const SpinExtension extension(Spinning::adaptive());
  CHECK(choices_for(extension, {brief, brief, brief, brief, brief, brief, brief, lengthy, lengthy, brief}) ==
        "ssspppppps");
  CHECK(choices_for(extension, {brief, lengthy, brief, lengthy, brief, lengthy, brief, lengthy}) == "ssssssss");
}

TEST_CASE("an extension ends at its length, and the next wait has its own") {
  SpinExtension extension(Spinning::fixed(1016us));
  const Instant start(1s);
  CHECK(extension.should_poll(start));
  CHECK(extension.should_poll(start + 999us));
  CHECK_FALSE(extension.should_poll(start + 1ms));
  extension.end_wait(start + 1s);
  CHECK(extension.should_poll(start + 2s));
}

TEST_CASE("backing off stops adaptive polling, but not what the user asked for") {
  SpinExtension adaptive(Spinning::adaptive());
  SpinExtension fixed(Spinning::fixed(Duration::max()));
  adaptive.back_off();
  fixed.back_off();
  CHECK(choices_for(adaptive, {brief, brief, brief, brief, brief}) == "sssss");
  CHECK(choices_for(fixed, {1h, 1h}) == "pp");
  CHECK(choices_for(SpinExtension(Spinning::fixed(0us)), {brief, brief, brief, brief}) == "ssss");
}

}  // namespace
}  // namespace tutti::runtime
