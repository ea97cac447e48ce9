#pragma once

#include <tutti/tutti.hpp>

#include <functional>
#include <string>
#include <vector>

namespace tutti::test {

/// A private folder that is removed with all that is in it.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const std::string& path() const noexcept { return path_; }

 private:
  std::string path_;
};

/// A count that the ranks of a test share, be they threads or processes. Make it before their world.
class SharedCount {
 public:
  SharedCount();

  void add() const;
  [[nodiscard]] int value() const;
  /// Blocks until the count has reached `wanted`, and throws after a minute.
  void wait_for(int wanted) const;

 private:
  Scratch scratch_;
  std::string path_;
};

/// The backends of this build that move real data on the CPU.
std::vector<std::string> real_backends();

/// Whether the test runs under hosts/on_hosts.sh. `on_threads` then puts each rank on `host_of(rank)`.
bool has_hosts();
constexpr int host_of(int rank) { return rank == 0 ? 0 : (rank < 3 ? 1 : 2); }

/// Real GPUs and MPI need a process for each rank. With TEST_PROCESSES set to a shared folder, the test is one of this
/// many under a launcher, and `on_threads` runs only its own rank.
std::optional<int> process_count();

/// Calls `rank` on a thread for each of `size` ranks, with `options` completed so that they can join one world.
/// The timeout is a minute unless set. Rethrows the first exception, with its rank.
void on_threads(int size, const std::function<void(const InitOptions&)>& rank, InitOptions options = {});

/// Runs `program` on each rank of such a world, on a loop of its own, then closes the world. A rank that throws
/// aborts it, so that the others do not wait.
void on_ranks(int size, const std::function<asio::awaitable<void>(Group)>& program, const InitOptions& options = {});

/// The error that `work` fails with, or none.
asio::awaitable<std::optional<Error>> failure_of(Work work);

asio::awaitable<void> pause_for(std::chrono::microseconds time);

}  // namespace tutti::test
