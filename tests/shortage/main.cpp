// Runs a job of three processes again and again, and each time refuses one rank the next of its allocations or
// descriptors. Every call must give the right result or `exhausted`, and no error may blame another rank.
//
//   shortage start|calls memory|memory-for-a-while|descriptors|descriptor-limit VICTIM [STRIDE [FIRST]]
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context.hpp>
#include <csignal>
#include <thread>

#include "base/assert.hpp"
#include "shortage/injector.hpp"
#include "shortage/steps.hpp"
#include "support/entries.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view told_by_program = "the program says so";

struct Trial {
  std::string_view phase;
  std::string_view kind;
  int victim;
  long request;
};

/// What the processes of one trial share.
struct SharedState {
  std::atomic<int> arrivals;
  std::atomic<bool> is_short_for_calls;
  std::atomic<bool> was_refused;
  std::atomic<bool> has_failed;
  std::atomic<bool> has_failed_to_start;
};

class Rank {
 public:
  Rank(const Trial& trial, int rank, SharedState& shared, const std::string& folder)
      : trial_(trial), rank_(rank), shared_(shared), init_method_("file://" + folder + "/rendezvous") {}

  /// Runs this rank's part of the trial. Throws if anything is wrong.
  void run() {
    asio::co_spawn(loop_, run_steps(), asio::detached);
    while (!is_done_) loop_.run_one();
    try {
      if (exception_) std::rethrow_exception(exception_);
    } catch (const Error& error) {
      judge(error, step_);
      stop_others(step_);
    } catch (const std::bad_alloc&) {
      fail(step_, "std::bad_alloc");
    }
    meet(1);
    // A want of descriptors fails only the calls that needed one.
    if (!shared_.has_failed_to_start && trial_.kind.starts_with("descriptor") && groups_.spare) {
      std::array one{1};
      groups_.spare.all_reduce(one).wait();
      if (one[0] != world_size) throw std::logic_error("another group gave a wrong sum");
    }
    meet(2);
    // It stays until it is killed, or the third rank would rightly blame it for leaving.
    while (shared_.has_failed_to_start && rank_ != trial_.victim) ::pause();
  }

 private:
  asio::awaitable<void> run_steps() {
    begin_shortage("start");
    try {
      groups_.world = co_await init(
          loop_.get_executor(), {.init_method = init_method_, .rank = rank_, .world_size = world_size, .timeout = 30s});
      end_shortage();
      begin_shortage("calls");
      // A peer that went ahead would have the victim connect to it before the shortage.
      if (rank_ == trial_.victim) shared_.is_short_for_calls = true;
      while (trial_.phase == "calls" && !shared_.is_short_for_calls) std::this_thread::sleep_for(100us);
      for (const Step& next : steps_) {
        step_ = &next;
        const Work work = next.start();
        if ((step_ - steps_.data()) % 2 == 0) work.wait();
        co_await work;
        const Exempt exempt;
        if (!next.is_right()) throw std::logic_error(fmt::format("'{}' gave a wrong result", next.name));
      }
    } catch (...) {
      exception_ = std::current_exception();
    }
    end_shortage();
    is_done_ = true;
  }

  void begin_shortage(std::string_view phase) {
    if (rank_ != trial_.victim || phase != trial_.phase) return;
    if (trial_.kind == "descriptor-limit") {
      ::getrlimit(RLIMIT_NOFILE, &usual_limit_);
      const rlimit limit{.rlim_cur = static_cast<rlim_t>(entries_in("/proc/self/fd") - 1 + trial_.request),
                         .rlim_max = usual_limit_.rlim_max};
      ::setrlimit(RLIMIT_NOFILE, &limit);
    } else {
      refuse(trial_.kind == "descriptors" ? Resource::descriptors : Resource::memory, trial_.request,
             trial_.kind == "memory-for-a-while" ? 10ms : 0ms);
    }
  }

  void end_shortage() {
    if (stop_refusing()) shared_.was_refused = true;
    if (usual_limit_.rlim_cur != 0) ::setrlimit(RLIMIT_NOFILE, &usual_limit_);
  }

  [[noreturn]] static void fail(const Step* step, std::string_view what) {
    throw std::logic_error(fmt::format("'{}' failed with {}", step == nullptr ? "init" : step->name, what));
  }

  void judge(const Error& error, const Step* step) {
    const bool is_victim = rank_ == trial_.victim;
    const bool blames_victim = error.ranks() == std::vector{trial_.victim};
    const bool is_exhausted = error.code() == errc::exhausted && (blames_victim || error.ranks().empty());
    const bool was_told = error.code() == errc::aborted && error.message().ends_with(told_by_program);
    // A rank that has failed to start may have had no way to say why.
    const bool has_lost_victim = !is_victim && error.code() == errc::peer_lost && blames_victim &&
                                 comes_to_hold([this] { return shared_.has_failed_to_start.load(); });
    if (!is_exhausted && !was_told && !has_lost_victim)
      fail(step, fmt::format("{}, blaming {}", error.what(), error.ranks()));
  }

  /// Releases the other ranks, which may be waiting in a call that this one will now never make.
  void stop_others(const Step* step) {
    shared_.has_failed = true;
    if (rank_ == trial_.victim && step == nullptr) shared_.has_failed_to_start = true;
    if (rank_ == trial_.victim && step != nullptr) {
      const auto has_failed = [](const Group& group) { return group && group.error(); };
      const auto has_told = [&] {
        return has_failed(groups_.world) || has_failed(groups_.doomed) || has_failed(groups_.scope);
      };
      if (step->reporter == Reporter::tutti && !comes_to_hold(has_told))
        fail(step, "an error that no other rank hears of");
      for (const Group* group : {&groups_.world, &groups_.doomed, &groups_.scope}) {
        if (*group) group->abort(told_by_program);
      }
    }
    if (groups_.doomed && groups_.doomed.error()) groups_.doomed.close();  // Or they would wait for it to shrink.
  }

  /// Waits for `condition`, and returns whether it holds. The loop runs meanwhile, so that what was started goes on.
  bool comes_to_hold(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (!condition()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      loop_.restart();
      if (loop_.poll() == 0) std::this_thread::sleep_for(200us);
    }
    return true;
  }

  /// A barrier that needs nothing of Tutti.
  void meet(int round) {
    ++shared_.arrivals;
    const auto have_all_come = [&] { return shared_.arrivals >= round * world_size || shared_.has_failed_to_start; };
    if (!comes_to_hold(have_all_come)) throw std::logic_error("another rank hangs");
  }

  const Trial& trial_;
  int rank_;
  SharedState& shared_;
  std::string init_method_;
  rlimit usual_limit_{};
  const Step* step_ = nullptr;  // Null during start-up.
  std::exception_ptr exception_;
  bool is_done_ = false;
  asio::io_context loop_;
  Groups groups_;
  std::vector<Step> steps_ = steps_for(rank_, groups_);
};

[[noreturn]] void run_rank(const Trial& trial, int rank, SharedState& shared, const std::string& folder) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::alarm(100);
  try {
    Rank(trial, rank, shared, folder).run();
    ::_exit(0);
  } catch (const std::exception& error) {
    stop_refusing();
    fmt::print(stderr, "rank {}: {}\n", rank, error.what());
    ::_exit(1);
  }
}

/// Returns whether every process ended well.
bool run_trial(const Trial& trial, SharedState& shared) {
  const Scratch scratch;
  std::vector<pid_t> running;
  for (int rank = 0; rank < world_size; ++rank) {
    if (running.emplace_back(::fork()) == 0) run_rank(trial, rank, shared, scratch.path());
  }
  const pid_t victim = running[trial.victim];
  bool is_well = true;
  bool is_ending = false;
  while (!running.empty()) {
    int status = 0;
    const pid_t ended = ::wait(&status);
    std::erase(running, ended);
    const bool was_killed_here = is_ending && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (status != 0 && !was_killed_here) {
      fmt::print(stderr, "a rank ended with the wait status {}\n", status);
      is_well = false;
    }
    // Ranks rightly wait for one that never came.
    is_ending |= !is_well || (ended == victim && shared.has_failed_to_start);
    if (!is_ending) continue;
    // All are stopped first, so that none sees another killed.
    for (const int signal : {SIGSTOP, SIGKILL}) {
      for (const pid_t other : running) ::kill(other, signal);
    }
  }
  return is_well;
}

int run_trials(Trial trial, long stride) {
  void* memory = ::mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int trials = 0;
  int failed_jobs = 0;
  int faults = 0;
  for (bool was_short = true; was_short && faults < 5; trial.request += stride, ++trials) {
    SharedState& shared = *new (memory) SharedState{};
    const bool is_well = run_trial(trial, shared);
    if (!is_well)
      fmt::print(stderr, "FAULT: shortage {} {} {} 1 {}\n", trial.phase, trial.kind, trial.victim, trial.request);
    faults += is_well ? 0 : 1;
    failed_jobs += shared.has_failed ? 1 : 0;
    was_short = shared.was_refused || shared.has_failed || !is_well;
  }
  fmt::print("{} jobs, of which {} ended as exhausted and {} went wrong\n", trials, failed_jobs, faults);
  return faults == 0 && trials > 1 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::test

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  tutti::assertions_are_on = true;
  const auto number = [&](int index, long otherwise) { return index < argc ? std::stol(argv[index]) : otherwise; };
  const tutti::test::Trial first{
      .phase = argv[1], .kind = argv[2], .victim = static_cast<int>(number(3, 0)), .request = number(5, 0)};
  return tutti::test::run_trials(first, number(4, 1));
}
