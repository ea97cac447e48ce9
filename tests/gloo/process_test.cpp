// The gloo backend in a process that forks, or is short of memory or of descriptors.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "gloo/ranks.hpp"
#include "support/scarcity.hpp"

namespace tutti::gloo_test {
namespace {

const Collective empty_call{};

std::set<int> open_descriptors() {
  std::set<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    numbers.insert(std::stoi(entry.path().filename()));
  }
  std::erase_if(numbers, [](int fd) { return ::fcntl(fd, F_GETFD) < 0; });  // The one that they were read with.
  return numbers;
}

bool is_closed_or_null(int fd) noexcept {
  struct stat status{};
  return ::fstat(fd, &status) != 0 || S_ISCHR(status.st_mode);
}

TEST_CASE("no child gets a descriptor of Gloo's, and the parent's connections go on") {
  const std::set<int> before = open_descriptors();
  Ranks ranks(3);
  ranks.run({empty_call, empty_call, empty_call});
  std::set<int> added = open_descriptors();
  std::erase_if(added, [&](int fd) { return before.contains(fd); });
  CHECK(added.size() >= 6);
  for (const int fd : added) CHECK_MESSAGE(::fcntl(fd, F_GETFD) == FD_CLOEXEC, fd);

  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) ::_exit(std::ranges::all_of(added, is_closed_or_null) ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
  ranks.run({empty_call, empty_call, empty_call});
}

/// Connects two ranks under `Scarcity`, and aborts both at the first error, as the ordered runner would. Returns false
/// if there was one, and requires that `exhausted` is then among them.
template <class Scarcity>
bool connects_despite(int amount, const BackendInfo& info) {
  Ranks ranks(2, &info);
  std::array<Outcome, 2> outcomes;
  {
    const Scarcity scarcity(amount);
    ranks.run_or_abort(empty_call, outcomes);
  }
  if (!outcomes[0] && !outcomes[1]) return true;
  const auto is_exhausted = [](const Outcome& error) { return error && error->code() == errc::exhausted; };
  const auto text = [](const Outcome& error) { return std::string(error ? error->what() : "success"); };
  REQUIRE_MESSAGE(std::ranges::any_of(outcomes, is_exhausted), text(outcomes[0]), "; ", text(outcomes[1]));
  return false;
}

TEST_CASE("each descriptor of a gloo group is refused in turn") {
  const BackendInfo info = gloo_backend::info();
  CHECK_FALSE(connects_despite<test::FewDescriptors>(0, info));
  for (int spare = 1; spare < 12; ++spare) connects_despite<test::FewDescriptors>(spare, info);
  CHECK(connects_despite<test::FewDescriptors>(12, info));
}

TEST_CASE("each allocation of a gloo group fails in turn") {
  const BackendInfo info = gloo_backend::info();
  int skipped = 0;
  for (int successes = 0; successes < 10; ++skipped) {
    CAPTURE(skipped);
    successes = connects_despite<test::FailedAllocation>(skipped, info) ? successes + 1 : 0;
  }
  CHECK(skipped > 50);
}

}  // namespace
}  // namespace tutti::gloo_test
