#pragma once

// The programs that the ranks of a test job run. Each throws if it finds something wrong.

#include <tutti/tutti.hpp>

#include <map>
#include <string>

namespace tutti::scenario {

using namespace std::chrono_literals;

using Task = asio::awaitable<void>;
using Scenarios = std::map<std::string, std::function<Task(Group)>>;

Scenarios tours();
Scenarios faults();
Scenarios resources();
Scenarios across_hosts();

void expect(bool holds, std::string_view what);

/// Prints a line at once.
void report(std::string_view line);

Task pause_for(std::chrono::milliseconds time);

/// Fills a tensor of bytes with `factor` times a pattern whose period is prime, so that a misplaced block shows.
/// The sum of such tensors has the sum of their factors.
void fill_pattern(const Tensor& bytes, int factor);
bool has_pattern(const Tensor& bytes, int factor);

/// The sum of `rank + 1` over the ranks.
inline int total_factor(const Group& group) { return group.size() * (group.size() + 1) / 2; }

}  // namespace tutti::scenario
