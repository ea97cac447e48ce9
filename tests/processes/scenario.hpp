#pragma once

// The programs that the ranks of a test job run. Each throws if it finds something wrong.

#include <tutti/tutti.hpp>

#include <filesystem>
#include <map>
#include <string>

#include "support/expect.hpp"

namespace tutti::scenario {

using Clock = std::chrono::steady_clock;

using namespace std::chrono_literals;
using test::expect;
using test::report;

using Task = asio::awaitable<void>;
using Scenarios = std::map<std::string, std::function<Task(Group)>>;

Scenarios tours();
Scenarios across_hosts();
Scenarios checkpoints();
Scenarios faults();
Scenarios forks();
Scenarios limits();
Scenarios network_faults();
Scenarios pitfalls();
Scenarios plugins();
Scenarios resources();
Scenarios shrinking();
Scenarios waiting();

// These start their own worlds.
void close_standard_streams();
void exit_with_no_loop();
void killed_starting();
void soak();

Task pause_for(std::chrono::milliseconds time);

/// Throws if `holds` is still false after a minute.
Task until(const std::function<bool()>& holds, std::string_view what);

/// A barrier, of all the ranks from `first_rank` up, that uses files in the working folder and no link.
Task meet(Group group, std::string name, int first_rank = 0);

asio::awaitable<Error> error_from(Work work);
asio::awaitable<Error> expect_failure(Work work, errc code, Ranks ranks);

/// The value of an environment variable that must be set.
int number_in(const char* variable);

/// A letter such as 'S', for asleep, from the folder in /proc of a process or a thread.
char state_of(const std::filesystem::path& task);
inline bool is_stopped(int pid) { return state_of("/proc/" + std::to_string(pid)) == 'T'; }

/// The resources that this process holds.
struct ResourceUse {
  static ResourceUse now();
  [[nodiscard]] bool is_within(const ResourceUse& limit) const {
    return descriptors <= limit.descriptors && threads <= limit.threads;
  }

  std::ptrdiff_t descriptors = 0;
  std::ptrdiff_t threads = 0;
};

/// Fills a tensor of bytes with `factor` times a pattern whose period is prime, so that a misplaced block shows.
/// The sum of such tensors has the sum of their factors.
void fill_pattern(const Tensor& bytes, int factor);
bool has_pattern(const Tensor& bytes, int factor);

/// The sum of `rank + 1` over the ranks.
inline int total_factor(const Group& group) { return group.size() * (group.size() + 1) / 2; }

}  // namespace tutti::scenario
