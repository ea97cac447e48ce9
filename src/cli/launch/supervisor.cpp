#include "cli/launch/supervisor.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <system_error>

#include "base/clock.hpp"
#include "cli/launch/cores.hpp"
#include "cli/launch/spawn.hpp"
#include "elastic/messages.hpp"
#include "store/backends/file_store.hpp"

namespace tutti::cli {
namespace {

/// After a failure, how long the other ranks have to notice it and say so themselves.
constexpr std::chrono::seconds grace{1};

// Exit statuses, as a shell gives them.
constexpr int cannot_execute_status = 126;
constexpr int not_found_status = 127;

void note(const std::string& text) { write_all(STDERR_FILENO, fmt::format("tutti run: {}\n", text)); }

class Supervisor {
 public:
  Supervisor(LaunchSetup& setup, const Descriptor& requests) : setup_(setup), requests_(requests.get()) {
    const sigset_t child_ended = signal_set({SIGCHLD});
    child_signals_ = Descriptor(::signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!child_signals_) throw_errno("cannot watch for signals");
    for (int rank = 0; rank < options_.ranks; ++rank) start(rank);
  }

  /// Returns the job's status when no descendant is left, or when the rest should be killed.
  int watch() {
    while (phase_ != Phase::over) {
      std::array<pollfd, 2> watched{{{.fd = requests_, .events = POLLIN, .revents = 0},
                                     {.fd = child_signals_.get(), .events = POLLIN, .revents = 0}}};
      if (!poll_until(watched, deadline_)) {
        escalate();
      } else if (watched[0].revents != 0) {
        take_request();
      } else {
        reap();
      }
    }
    return status_;
  }

 private:
  enum class Phase : std::uint8_t {
    running,
    failing,   ///< A rank has failed. At the deadline the rest get SIGTERM.
    stopping,  ///< Every process has been signalled. At the deadline the rest are killed.
    over,
  };

  void start(int rank) {
    ranks_.emplace(spawn_rank(setup_, rank, shares_[rank], restarts_by_rank_[rank]++), rank);
    if (options_.max_restarts == 0) setup_.outputs[rank] = {};
  }

  /// Tells a restarted rank that finds no member not to wait for a start-up that can no longer happen.
  void mark_finishing() noexcept try {
    progress_.emplace(setup_.store_path()).set(elastic::progress_key, elastic::rank_has_finished, soon());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that rank's timeout then ends it.
  }

  /// Whether such a rank has found that the job is over.
  [[nodiscard]] bool has_job_ended() noexcept try {
    return progress_ && progress_->get(elastic::progress_key, soon()) == elastic::job_has_ended;
  } catch (const std::exception&) {
    return false;
  }

  static Deadline soon() noexcept { return {.deadline = Clock::now() + grace, .cancel_fd = -1}; }

  void escalate() {
    if (phase_ == Phase::failing) {
      note("stopping the other ranks");
      stop({.signal = SIGTERM});
    } else {
      note("killing the processes that have not stopped");
      phase_ = Phase::over;
    }
  }

  void stop(StopRequest request) {
    std::set<pid_t> ranks;
    for (const auto& [pid, rank] : ranks_) ranks.insert(pid);
    if (!request.from_keyboard) signal_descendants(request.signal, ranks);
    signal_descendants(SIGCONT, ranks);  // A suspended process could not act on the signal.
    if (phase_ == Phase::stopping) return;
    phase_ = Phase::stopping;
    deadline_ = Clock::now() + std::chrono::ceil<Duration>(std::chrono::duration<double>(options_.kill_after_seconds));
  }

  void take_request() {
    StopRequest request;
    const bool launcher_is_gone = ::read(requests_, &request, sizeof request) <= 0;
    const bool second_ctrl_c = request.from_keyboard && phase_ == Phase::stopping;
    if (launcher_is_gone || second_ctrl_c) {
      phase_ = Phase::over;
    } else {
      stop(request);
    }
  }

  void reap() {
    // Several SIGCHLDs merge into the earliest, so it tells which of the children that have ended was first.
    signalfd_siginfo first{};
    int wait_status = 0;
    if (::read(child_signals_.get(), &first, sizeof first) > 0 && ranks_.contains(static_cast<pid_t>(first.ssi_pid))) {
      const pid_t pid = ::waitpid(static_cast<pid_t>(first.ssi_pid), &wait_status, WNOHANG);
      if (pid > 0) ended(pid, wait_status);
    }
    pid_t pid = 0;
    while ((pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0) ended(pid, wait_status);

    if (pid < 0) {
      phase_ = Phase::over;
    } else if (ranks_.empty() && phase_ != Phase::stopping) {
      stop({.signal = SIGTERM});  // The ranks left something running.
    }
  }

  void ended(pid_t pid, int wait_status) {
    const auto rank = ranks_.extract(pid);
    if (!rank || phase_ == Phase::stopping) return;
    if (wait_status == 0) {
      if (options_.max_restarts > 0 && !progress_) mark_finishing();
      return;
    }
    if (restarts_ < options_.max_restarts && !has_job_ended()) {
      note(fmt::format("rank {} {}, and is started again ({} of {})", rank.mapped(), describe_end(wait_status),
                       ++restarts_, options_.max_restarts));
      return start(rank.mapped());
    }
    note(fmt::format("{}rank {} {}", status_ == 0 ? "" : "then ", rank.mapped(), describe_end(wait_status)));
    if (status_ != 0) return;
    status_ = WIFSIGNALED(wait_status) ? signal_status_base + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
    if (options_.keep_going) return;
    phase_ = Phase::failing;
    deadline_ = Clock::now() + grace;
  }

  LaunchSetup& setup_;
  const LaunchOptions& options_ = setup_.options;
  const std::vector<Cpus> shares_ = share_cores(options_.bind ? allowed_cores() : std::vector<Cpus>(), options_.ranks);
  std::vector<int> restarts_by_rank_ = std::vector<int>(options_.ranks);
  int restarts_ = 0;
  std::optional<stores::FileStore> progress_;  // The ranks' store, once one has finished.
  int requests_;
  Descriptor child_signals_;
  std::map<pid_t, int> ranks_;  // The ranks that are still running.
  Phase phase_ = Phase::running;
  Instant deadline_ = never;
  int status_ = 0;
};

}  // namespace

int supervise(LaunchSetup setup, const Descriptor& requests) {
  // In a process group of its own, the supervisor outlives a SIGKILL sent to the job's whole group.
  if (setup.process_group != 0) ::setpgid(0, 0);
  const sigset_t background_write = signal_set({SIGTTOU});
  ::pthread_sigmask(SIG_BLOCK, &background_write, nullptr);
  if (setup.supervisor_err) ::dup2(setup.supervisor_err.get(), STDERR_FILENO);

  int status = 0;
  try {
    adopt_orphans();
    status = Supervisor(setup, requests).watch();
  } catch (const std::system_error& error) {
    note(error.what());
    status = error.code() == std::errc::no_such_file_or_directory ? not_found_status : cannot_execute_status;
  }
  kill_descendants();
  remove_folder(setup.folder);
  return status;
}

}  // namespace tutti::cli
